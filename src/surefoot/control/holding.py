"""Decides when streamed text goes out to a reader that cannot take it back. Agent and gateway share this."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Protocol

from surefoot.core.events import (
    CallDelta,
    ReasoningDelta,
    Retraction,
    StepStarted,
    TextDelta,
    ToolFinished,
    ToolStarted,
)
from surefoot.core.streaming import Event

# An opening is held until it is this long or this old, and after that only while it may be rejected.
OPENING_LENGTH = 60
OPENING_SECONDS = 0.2
MAX_ANNOUNCEMENT_LENGTH = 300


class Outlet(Protocol):
    def say(self, delta: TextDelta | ReasoningDelta) -> None: ...

    def flush(self) -> None:
        """Send what has been said."""

    @property
    def may_reject(self) -> Callable[[str], bool]: ...

    def sent_too_early(self) -> None: ...


class Holding:
    """Holds an opening that may be rejected. Markup never gets here: reply repair holds that.

    Text that arrives in one turn of the event loop is judged once, and written once.
    """

    def __init__(self, outlet: Outlet, *, may_call: bool = True, must_call: bool = False) -> None:
        self._outlet, self._may_call, self._must_call = outlet, may_call, must_call
        self._timer: asyncio.TimerHandle | None = None
        self._turn: asyncio.Handle | None = None
        self._gap = ""  # Parts new text from text that went out in vain.
        self._questioned = ""  # Text that went out before a nudge. The model may stand by it.
        self._reset()

    def _reset(self) -> None:
        self.has_sent_text = self._is_overdue = False
        self._held: list[str] = []
        self._sent: list[str] = []
        self._retracted = ""

    def feed(self, event: object) -> None:
        if isinstance(event, TextDelta):
            self._held.append(self._unless_sent(event.text))
            self._judge_soon()
        elif isinstance(event, ReasoningDelta) and event.text:
            if self.has_sent_text or (not self._must_call and "".join(self._held).strip()):
                self._release()
            self._outlet.say(event)
            self._outlet.flush()
        elif isinstance(event, Retraction):
            self._retract(event.length)

    def abandon(self) -> None:
        """The reply will not do, and another follows."""
        self.close()
        if self.has_sent_text:
            self._gap, self._questioned = "\n\n", "".join(self._sent)
        self._reset()

    def accept(self) -> None:
        self.close()
        if not self._questioned or "".join(self._held).strip() != self._questioned.strip():
            self._release()

    def close(self) -> None:
        """No more text comes. A text that has begun to go out is not left short."""
        for handle in filter(None, (self._timer, self._turn)):
            handle.cancel()
        self._timer = self._turn = None
        if self.has_sent_text:
            self._release()

    def _judge_soon(self) -> None:
        self._turn = self._turn or asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        self._turn = None
        self._consider()
        self._outlet.flush()

    def _consider(self) -> None:
        if self.has_sent_text:
            return self._release()
        if self._must_call or not (self._held and (text := "".join(self._held)).strip()):
            return None
        if self._questioned.strip().startswith(text.strip()):
            return None
        if not self._may_call or len(text) > MAX_ANNOUNCEMENT_LENGTH:
            return self._release()
        if len(text) < OPENING_LENGTH and not self._is_overdue:
            self._timer = self._timer or asyncio.get_running_loop().call_later(OPENING_SECONDS, self._wake)
        elif not self._outlet.may_reject(text):
            self._release()
        return None

    def _wake(self) -> None:
        self._is_overdue = True
        self._judge_soon()

    def _release(self) -> None:
        if text := "".join(self._held):
            if self._questioned and text.startswith(self._questioned):
                news = text.removeprefix(self._questioned)
            else:
                news = self._gap + text
            if news:
                self._outlet.say(TextDelta(news))
            self._sent.append(text)
            self.has_sent_text, self._gap, self._questioned = True, "", ""
        self._held.clear()

    def _retract(self, length: int) -> None:
        sent = "".join(self._sent)
        text = sent + "".join(self._held)
        kept = max(0, len(text) - length)
        self._held, self._sent = [text[len(sent) : kept]], [sent[:kept]]
        self._retracted = sent[kept:] + self._retracted

    def _unless_sent(self, text: str) -> str:
        """Text that was retracted in vain may come again. If other text comes, it starts a new paragraph."""
        if not self._retracted:
            return text
        shared = min(len(text), len(self._retracted))
        if text[:shared] == self._retracted[:shared]:
            self._sent.append(text[:shared])
            self._retracted = self._retracted[shared:]
            return text[shared:]
        if self._retracted.strip():
            self._outlet.sent_too_early()
            self._gap = "\n\n"
        self._retracted = ""
        return text


class HeldEvents:
    """Passes a run's events on without any `Retraction`."""

    def __init__(self, emit: Callable[[Event], None]) -> None:
        self.may_reject: Callable[[str], bool] = lambda text: False
        self._emit = emit
        self._holding = Holding(self)
        self._length = 0  # Of the current reply's text, held or not.

    def __call__(self, event: Event) -> None:
        match event:
            case TextDelta(text):
                self._length += len(text)
                return self._holding.feed(event)
            case Retraction(length):
                self._length = max(0, self._length - length)
                return self._holding.feed(event) if self._length else self._holding.abandon()
            case ReasoningDelta():
                return self._holding.feed(event)
            case CallDelta() | ToolStarted() | ToolFinished():
                self._holding.accept()
            case StepStarted() if self._length:
                self._holding.accept()
                self._holding, self._length = Holding(self), 0
        self._emit(event)

    def __enter__(self) -> None:
        pass

    def __exit__(self, failure: object, *details: object) -> None:
        if failure:
            self._holding.close()
        else:
            self._holding.accept()

    def say(self, delta: TextDelta | ReasoningDelta) -> None:
        self._emit(delta)

    def flush(self) -> None:
        pass

    def sent_too_early(self) -> None:
        pass
