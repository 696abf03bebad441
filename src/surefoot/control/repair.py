"""Reply repair, as a model around a model: prompted tools, calls recovered from text, markup removed."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing
from dataclasses import replace

from surefoot.control.coaching import is_small, review
from surefoot.control.markup import Sanitizer
from surefoot.control.markup.output import Delta
from surefoot.control.markup.sanitizer import SanitizerStream
from surefoot.control.mending import mend, without_leftover_space
from surefoot.control.prompted import with_prompted_tools
from surefoot.core.errors import ToolCallingUnsupported
from surefoot.core.events import Intervention, Retraction, TextDelta
from surefoot.core.model import Model, ModelEvent, ModelWrapper, Profile, Request, Response


class Repair(ModelWrapper):
    """Makes any model look like one with native tools and clean replies. It never asks again.

    With `hold`, text that may yet prove to be a call is held back rather than retracted.
    """

    def __init__(self, model: Model, *, hold: bool = False) -> None:
        super().__init__(model)
        self._hold = hold

    @property
    def profile(self) -> Profile:
        profile = self.model.profile
        return profile if profile.native_tools else replace(profile, native_tools=True)

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        await self.load()
        for is_prompted in (False, True) if self.model.profile.native_tools else (True,):
            sent = request
            if is_prompted:
                sent = with_prompted_tools(request, self.model.profile)
                if request.tools and _opens_a_turn(request):
                    yield Intervention(
                        "prompted_tools", "no native tools, so they are described in the prompt"
                    )
            text = _CleanText(request, self.model.profile, hold=self._hold, is_prompted=is_prompted)
            try:
                async with aclosing(self.model.stream(sent)) as events:
                    async for event in events:
                        for repaired in text.feed(event):
                            yield repaired
                return
            except ToolCallingUnsupported:
                if is_prompted:
                    raise


def _opens_a_turn(request: Request) -> bool:
    return any(last.role == "user" and last.origin is None for last in request.messages[-1:])


class _Unchanged:
    """Passes text on until the first removal: in a reply that proves to be JSON, that is taken back."""

    def __init__(self) -> None:
        self._unsent: str | None = ""

    def filter(self, chunk: str, events: list[Delta]) -> list[Delta]:
        if self._unsent is None:
            return []
        self._unsent += chunk
        for index, event in enumerate(events):
            if not (isinstance(event, TextDelta) and self._unsent.startswith(event.text)):
                self._unsent = None
                return events[:index]
            self._unsent = self._unsent[len(event.text) :]
        return events


class _CleanText:
    """Sanitizes one reply as it streams, and makes what went out equal to the mended reply's text."""

    def __init__(self, request: Request, profile: Profile, *, hold: bool, is_prompted: bool) -> None:
        self._request = request
        self._is_coached = is_prompted and is_small(profile)
        self._options = {"in_reasoning": profile.opens_reasoning, "hold": hold}
        self._stream: SanitizerStream | None = None  # Until there is text: most replies are only calls.
        self._raw: list[str] = []
        self._shown: list[str] = []
        self._blank = ""  # Leading white space, which is dropped if it only follows markup.
        self._json: _Unchanged | None = None

    def feed(self, event: ModelEvent) -> Iterable[ModelEvent]:
        if isinstance(event, TextDelta):
            self._raw.append(event.text)
            if self._stream is None:
                self._stream = Sanitizer(tools=self._request.tools).stream(**self._options)
                self._json = _Unchanged() if self._options["hold"] and event.text.startswith("{") else None
            events = self._stream.feed(event.text)
            if self._json:
                events = self._json.filter(event.text, events)
            if self._shown and len(events) == 1 and isinstance(clean := events[0], TextDelta):
                self._shown.append(clean.text)
                return events
            return self._pass(events)
        if isinstance(event, Retraction):
            return self._restart(event.length)
        if isinstance(event, Response):
            return self._end(event)
        return (event,)

    def _pass(self, events: Iterable[ModelEvent]) -> Iterator[ModelEvent]:
        for event in events:
            if isinstance(event, Retraction):
                shown = "".join(self._shown)
                yield from self._become(shown[: max(0, len(shown) - event.length)])
            elif not isinstance(event, TextDelta):
                yield event
            elif self._shown:
                self._shown.append(event.text)
                yield event
            elif event.text.strip():
                text, self._blank = self._blank + event.text, ""
                yield from self._become(without_leftover_space(text, "".join(self._raw)))
            else:
                self._blank += event.text

    def _restart(self, retracted: int) -> Iterator[ModelEvent]:
        raw = "".join(self._raw)
        self._raw, self._stream = [], None
        yield from self._become("")
        yield from self.feed(TextDelta(raw[: len(raw) - retracted]))

    def _end(self, response: Response) -> Iterator[ModelEvent]:
        mended, interventions = mend(self._request, response)
        if self._is_coached:
            mended, notes = review(self._request, mended)
            interventions += notes
        held = self._stream.finish() if self._stream else []
        yield from (event for event in held if not isinstance(event, TextDelta | Retraction))
        yield from self._become(mended.text)
        yield from interventions
        yield mended

    def _become(self, text: str) -> Iterator[ModelEvent]:
        shown = "".join(self._shown)
        kept = len(shown) if text.startswith(shown) else len(text) if shown.startswith(text) else 0
        if kept < len(shown):
            yield Retraction(len(shown) - kept)
        if kept < len(text):
            yield TextDelta(text[kept:])
        self._shown, self._blank = [text] if text else [], ""
