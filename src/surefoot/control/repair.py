"""Reply repair, as a model around a model: prompted tools, calls recovered from text, markup removed."""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace

from surefoot.control.coaching import Coached
from surefoot.control.decision import LONGEST_CONFIRMATION, RUNAWAY, questioned_text
from surefoot.control.markup import Delta, Sanitizer, SanitizerStream, tags_in
from surefoot.control.mending import RECOVERED, Background, mend, rebuilt, without_leftover_space
from surefoot.control.progress import Following
from surefoot.control.prompted import add_as_prose, prompted_notice, with_prompted_tools
from surefoot.core.errors import ToolCallingUnsupported
from surefoot.core.events import Intervention, ReasoningDelta, Retraction, TextDelta
from surefoot.core.messages import Message, ToolCall
from surefoot.core.model import Model, ModelEvent, ModelWrapper, Profile, Request, Response
from surefoot.core.tools import Tool

Traits = Callable[[], Mapping[str, Tool]]

_LONGEST_PERIOD = 4000
_STRETCH = 1000  # Characters between two looks for repetition.
_RUNAWAY_LENGTH = 12_000  # Characters that only repeat. A task may ask for that, so a second try gets more.
_SECOND_TRY = 8
# Kept as they stream. Rarer call markup is put back once the reply is whole.
_CALL_TAGS = ("tool_call", "tool_calls", "tool_use", "function", "function_call", "function_calls", "invoke")


def hardened(
    model: Model,
    *,
    tools: Traits = dict,
    sanitize: bool = True,
    hold: bool = False,
    keeps_calls: bool = False,
    streams: bool = True,
    check_arguments: bool = True,
) -> Model:
    """The model as one run, or one request to the gateway, uses it. `tools` gives the tools' traits."""
    coached = Coached(model, tools, check_arguments=check_arguments)
    return Repair(
        coached, tools=tools, sanitize=sanitize, hold=hold, keeps_calls=keeps_calls, streams=streams
    )


class Repair(ModelWrapper):
    """Makes any model look like one with native tools and clean replies. It never asks again.

    With `hold`, text that may yet prove to be a call is held back rather than retracted. With `keeps_calls`,
    call markup stays in the text, for a caller that offers no tools and reads calls itself. Without
    `streams`, the text comes only at the end, which spares sanitizing it piece by piece.
    """

    def __init__(
        self,
        model: Model,
        *,
        tools: Traits = dict,
        sanitize: bool = True,
        hold: bool = False,
        keeps_calls: bool = False,
        streams: bool = True,
    ) -> None:
        super().__init__(model)
        self._tools, self._sanitize, self._hold, self._keeps_calls = tools, sanitize, hold, keeps_calls
        self._streams = streams
        self._history = Following(_History)

    @property
    def profile(self) -> Profile:
        profile = self.model.profile
        return profile if profile.native_tools else replace(profile, native_tools=True)

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        await self.load()
        for is_prompted in (False, True) if self.model.profile.native_tools else (True,):
            sent, history = request, self._history.of(request.messages)
            if is_prompted:
                sent = with_prompted_tools(request, self.model.profile, history.prose())
                if notice := prompted_notice(request):
                    yield notice
            background = Background(
                tools=self._tools(),
                has_native_calls=history.has_native_calls and not is_prompted,
                kept_tags=history.tags(request.instructions),
                results_naming=history.results_naming,
                sanitize=self._sanitize,
                keeps_calls=self._keeps_calls,
            )
            offered = _with_unlisted(request, background.tools)
            reply = _Reply(offered, background, self.model.profile, hold=self._hold, streams=self._streams)
            try:
                async with aclosing(self.model.stream(sent)) as events:
                    async for event in events:
                        for repaired in reply.feed(event):
                            yield repaired
                        if reply.has_hung_up:
                            break
                return
            except ToolCallingUnsupported:
                if is_prompted:
                    raise


class _History:
    """What repair needs from the messages so far. Each is looked at once, and only if it is needed."""

    def __init__(self) -> None:
        self.has_native_calls = False
        self._tags: frozenset[str] = frozenset()
        self._instructions: tuple[str, frozenset[str]] = "", frozenset()
        self._prose: list[Message] = []
        self._not_yet_prose: list[Message] = []
        self._results: list[str] = []
        self._naming: dict[str, tuple[int, list[str]]] = {}

    def read(self, message: Message) -> None:
        self._not_yet_prose.append(message)
        self._results += [result.content for result in message.results]
        if message.role == "assistant":
            self.has_native_calls |= any(not call.id.startswith(RECOVERED) for call in message.calls)
        elif message.origin is None:
            self._tags |= tags_in(message.text)

    def tags(self, instructions: str) -> frozenset[str]:
        if instructions != self._instructions[0]:
            self._instructions = instructions, tags_in(instructions)
        return self._tags | self._instructions[1]

    def prose(self) -> list[Message]:
        for message in self._not_yet_prose:
            add_as_prose(self._prose, message)
        self._not_yet_prose.clear()
        return self._prose

    def results_naming(self, calls: Sequence[ToolCall]) -> list[str]:
        """The results that could have planted one of these calls, by its name or in escapes."""
        found = []
        for name in {call.name for call in calls}:
            searched, results = self._naming.get(name, (0, []))
            sign = re.compile(rf"{re.escape(name)}\b|\\u00|\\_|execute>", re.IGNORECASE)
            results += filter(sign.search, self._results[searched:])
            self._naming[name] = len(self._results), results
            found += results
        return found


class _Repetition:
    """Notices text whose last `length` characters are one passage over and over."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._tail = self._fresh = ""
        self.is_endless = False

    def add(self, text: str) -> None:
        self._fresh += text
        if len(self._fresh) >= _STRETCH:
            tail = self._tail = (self._tail + self._fresh)[-self._length :]
            self._fresh = ""
            period = tail.find(tail[:_LONGEST_PERIOD], 1, 2 * _LONGEST_PERIOD)
            self.is_endless = len(tail) == self._length and period > 0 and tail[period:] == tail[:-period]


def _before_repetition(text: str) -> str:
    """The text, up to the end of the first copy of the passage that it ends by repeating."""
    for period in range(1, min(_LONGEST_PERIOD, len(text) // 3) + 1):
        passage = text[-period:]
        if text.endswith(passage * max(3, 40 // period)):
            end = len(text)
            while text.endswith(passage, 0, end - period):
                end -= period
            return text[:end]
    return text


def _with_unlisted(request: Request, tools: Mapping[str, Tool]) -> Request:
    """Tool search lists only some tools, but the model may call any that it knows of."""
    if not 0 < len(request.tools) < len(tools):
        return request
    listed = {spec.name for spec in request.tools}
    return replace(
        request, tools=(*request.tools, *(t.spec for name, t in tools.items() if name not in listed))
    )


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


class _Reply:
    """Sanitizes one reply as it streams, and makes what went out equal to the mended reply's text."""

    def __init__(
        self, request: Request, background: Background, profile: Profile, *, hold: bool, streams: bool
    ) -> None:
        self.has_hung_up, self._streams = False, streams
        self._request, self._background, self._profile, self._hold = request, background, profile, hold
        self._stream: SanitizerStream | None = None  # Until there is text: most replies are only calls.
        self._raw: list[str] = []
        self._shown: list[str] = []
        self._opening = ""  # White space that may only follow markup, or what may be a "DONE" to a nudge.
        self._least_opening = LONGEST_CONFIRMATION if questioned_text(request.messages) else 0
        self._has_reasoned = False
        self._json: _Unchanged | None = None
        is_second_try = any(RUNAWAY in message.text for message in request.messages[-2:])
        self._repetition = _Repetition(_RUNAWAY_LENGTH * (_SECOND_TRY if is_second_try else 1))

    def feed(self, event: ModelEvent) -> Iterable[ModelEvent]:
        if isinstance(event, TextDelta | ReasoningDelta):
            if self._repetition.is_endless:  # Judged only when more comes: a reply that ends is no runaway.
                self.has_hung_up = True
                message = Message.assistant("".join(self._raw))
                return self._end(Response(message=message, finish_reason="repetition"))
            self._repetition.add(event.text)
            if isinstance(event, TextDelta):
                return self._text(event)
            self._has_reasoned = True
        elif isinstance(event, Retraction):
            return self._restart(event.length)
        elif isinstance(event, Response):
            return self._end(event)
        return (event,)

    def _text(self, event: TextDelta) -> Iterable[ModelEvent]:
        self._raw.append(event.text)
        if not self._streams:
            return ()
        if not self._background.sanitize:
            return self._pass([event])
        if self._stream is None:
            keep = (*self._background.kept_tags, *(_CALL_TAGS if self._background.keeps_calls else ()))
            sanitizer = Sanitizer(tools=self._request.tools, keep=keep)
            self._stream = sanitizer.stream(in_reasoning=self._profile.opens_reasoning, hold=self._hold)
            self._json = _Unchanged() if self._hold and event.text.startswith("{") else None
        events = self._stream.feed(event.text)
        if self._json:
            events = self._json.filter(event.text, events)
        if self._shown and len(events) == 1 and isinstance(clean := events[0], TextDelta):
            self._shown.append(clean.text)
            return events
        return self._pass(events)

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
            else:
                self._opening += event.text
                if event.text.strip() and len(self._opening) > self._least_opening:
                    raw = "".join(self._raw)
                    text = without_leftover_space(self._opening, raw, has_reasoned=self._has_reasoned)
                    yield from self._become(text)

    def _restart(self, retracted: int) -> Iterator[ModelEvent]:
        raw = "".join(self._raw)
        self._raw, self._stream = [], None
        yield from self._become("")
        yield from self.feed(TextDelta(raw[: len(raw) - retracted]))

    def _end(self, response: Response) -> Iterator[ModelEvent]:
        is_runaway = response.finish_reason == "repetition"
        if response.finish_reason == "length":
            is_runaway = len(response.text) - len(_before_repetition(response.text)) >= _STRETCH
        if is_runaway:
            # Nothing in it is trusted to be a call, and the history is spared the copies.
            message = Message("assistant", (), origin=response.message.origin)
            start = Sanitizer().sanitize(_before_repetition(response.text)).content.strip()
            mended = rebuilt(replace(response, message=message, finish_reason="length"), start, [])
            interventions = [Intervention("runaway_reply", "the reply repeated itself without end")]
        else:
            mended, interventions = mend(self._request, response, self._background)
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
        self._shown, self._opening = [text] if text else [], ""
