"""Decides what a browser is told of a run, whatever its protocol."""

from __future__ import annotations

from dataclasses import replace

from surefoot.core import records
from surefoot.core.conversation import Conversation
from surefoot.core.events import CallDelta, ReasoningDelta, StepStarted, TextDelta, ToolFinished, ToolStarted
from surefoot.core.messages import ToolCall, ToolResult
from surefoot.core.result import Result, Status
from surefoot.core.streaming import Event
from surefoot.web.protocol import Kind, Protocol

_DENIED, _FAILED = "The call was refused.", "The call failed."


class Teller:
    """A call is shown once it starts or needs approval: until then, hardening may rename or drop it."""

    def __init__(self, protocol: Protocol, *, may_approve: bool) -> None:
        self._protocol, self._may_approve = protocol, may_approve
        self._calls, self._results = set(protocol.asked.calls), set(protocol.asked.results)
        self._open: Kind | None = None
        self._number = 0
        self._is_step_due = not protocol.asked.decisions  # An approved call goes on in its own step.
        self._is_after_calls = bool(protocol.asked.decisions)
        # The last text of a run that fails quotes errors, and only the event after it tells which it is.
        self._last_text = ""

    def tell(self, event: Event) -> None:
        if isinstance(event, Result):
            return self._finish(event)
        if not isinstance(
            event, StepStarted | TextDelta | ReasoningDelta | CallDelta | ToolStarted | ToolFinished
        ):
            return None
        self._release()
        match event:
            case StepStarted(number):
                self._close()
                self._number, self._is_step_due = number, True
            case TextDelta(text):
                self._last_text = text
            case ReasoningDelta(text):
                self._say("reasoning", text)
            case ToolStarted(call):
                self._show(call)
            case ToolFinished(call, result):
                self._show(call)
                self._settle(result)
        return None

    def catch_up(self, log: Conversation) -> None:
        """Settle the shown calls that no event will, such as those that an earlier click has run."""
        for entry in log.entries[log.turn.position :]:
            if entry.kind == "result" and entry.data["call_id"] in self._calls:
                self._settle(records.load_part(entry.data))
        for key, decision in log.turn.decisions.items():
            if "/" in key and key in self._calls:  # A sub-agent's, whose results stay in its own log.
                error = None if decision.approved else "Denied"
                self._settle(ToolResult(call_id=key, name="", content="Approved.", error=error))

    def fail(self, message: str) -> None:
        self._close()
        self._protocol.fail(message)

    def _finish(self, result: Result) -> None:
        if result.status not in (Status.PARTIAL, Status.NEEDS_HELP):
            self._release()
        gap = "\n\n" if self._open == "text" else ""  # For pages that join a message's texts.
        self._close()
        approvals = result.approvals if self._may_approve else []
        # The AI SDK sends answers only once all calls of the last step are settled, as a waiting one is not.
        self._is_step_due |= any("/" in request.id and request.id not in self._calls for request in approvals)
        for request in approvals:
            self._show(replace(request.call, id=request.id))
        if result.status is not Status.ANSWERED and not approvals:
            self._is_step_due = True
            self._say("text", gap + result.public_text)
            self._close()
        self._protocol.finish(result.status, approvals)

    def _release(self) -> None:
        text, self._last_text = self._last_text, ""
        self._say("text", text)

    def _say(self, kind: Kind, text: str) -> None:
        if not text:
            return
        if self._open != kind:
            self._is_step_due |= self._is_after_calls
            self._make_way()
            self._protocol.open(kind)
            self._open = kind
        self._protocol.say(kind, text)

    def _show(self, call: ToolCall) -> None:
        if call.id not in self._calls:
            self._calls.add(call.id)
            self._make_way()
            self._protocol.call(call)
            self._is_after_calls = True

    def _settle(self, result: ToolResult) -> None:
        if result.call_id in self._results:
            return
        self._results.add(result.call_id)
        self._close()
        if result.error is None:
            self._protocol.result(result.call_id, result.content, "done")
        elif result.error == "Denied":
            self._protocol.result(result.call_id, _DENIED, "denied")
        else:  # Its content is an exception's message.
            self._protocol.result(result.call_id, _FAILED, "failed")

    def _make_way(self) -> None:
        self._close()
        if self._is_step_due:
            self._is_step_due = self._is_after_calls = False
            self._protocol.step(self._number)

    def _close(self) -> None:
        if self._open:
            self._protocol.close(self._open)
            self._open = None
