"""Decides when streamed text goes out. HTTP cannot take it back."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from surefoot.core.events import ReasoningDelta, Retraction, TextDelta
from surefoot.core.model import ModelEvent, Request, Response
from surefoot.gateway.asking import Tally, must_call
from surefoot.gateway.outbox import Outbox
from surefoot.gateway.writer import Writer
from surefoot.models.schemas import may_call

# An opening is held until it is this long or this old, and after that only while it may be rejected.
OPENING_LENGTH = 60
OPENING_SECONDS = 0.2
MAX_ANNOUNCEMENT_LENGTH = 300


class Holding:
    """Holds an opening that may be rejected. Markup never gets here: reply repair holds that.

    Text that arrives in one turn of the event loop is judged once, and written once.
    """

    def __init__(
        self,
        request: Request,
        writer: Writer,
        outbox: Outbox,
        *,
        may_reject: Callable[[str], bool],
        tally: Tally,
    ) -> None:
        self._writer, self._outbox, self._may_reject, self._tally = writer, outbox, may_reject, tally
        self._may_call, self._must_call = may_call(request), must_call(request)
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

    async def feed(self, event: ModelEvent) -> None:
        if isinstance(event, TextDelta):
            self._held.append(self._unless_sent(event.text))
            self._turn = self._turn or asyncio.get_running_loop().call_soon(self._flush)
        elif isinstance(event, ReasoningDelta) and event.text:
            if self.has_sent_text or (not self._must_call and "".join(self._held).strip()):
                self._release()
            self._writer.say("reasoning", event.text)
            self._outbox.put(self._writer.drain())
        elif isinstance(event, Retraction):
            self._retract(event.length)
        await self._outbox.wait_for_room()

    def abandon(self) -> None:
        self.close()
        if self.has_sent_text:
            self._gap, self._questioned = "\n\n", "".join(self._sent)
        self._reset()
        self._writer.abandon()

    def finish(self, response: Response) -> None:
        self.close()
        if not self._questioned or "".join(self._held).strip() != self._questioned.strip():
            self._release()
        self._writer.finish(response)

    def close(self) -> None:
        """No more text comes. A text that has begun to go out is not left short."""
        for handle in filter(None, (self._timer, self._turn)):
            handle.cancel()
        self._timer = self._turn = None
        if self.has_sent_text:
            self._release()

    def _flush(self) -> None:
        self._turn = None
        self._consider()
        self._outbox.put(self._writer.drain())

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
        elif not self._may_reject(text):
            self._release()
        return None

    def _wake(self) -> None:
        self._is_overdue = True
        self._turn = self._turn or asyncio.get_running_loop().call_soon(self._flush)

    def _release(self) -> None:
        if text := "".join(self._held):
            if self._gap:
                self._writer.say("text", self._gap)
            self._writer.say("text", text)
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
            self._tally.note("sent_too_early", "text had gone out that proved not to be the answer")
            self._gap = "\n\n"
        self._retracted = ""
        return text
