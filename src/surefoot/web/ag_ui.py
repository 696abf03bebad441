"""AG-UI 1.0. An approval is an interrupt, and its answer an entry of `resume`."""

from __future__ import annotations

import json
from collections.abc import Sequence

from ag_ui import core as ag
from ag_ui.encoder import EventEncoder

from surefoot.core.batch import show_call
from surefoot.core.messages import Part, Text, ToolCall, new_id
from surefoot.core.result import ApprovalRequest, Decision, Status
from surefoot.web.protocol import Kind, Outcome, Protocol, Refusal, attachment, parse, prompt_of, sendable

_ANSWER = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
    "additionalProperties": False,
}


class AgUi(Protocol):
    methods = ("POST",)

    def __init__(self, body: bytes | None) -> None:
        super().__init__(body)
        self._input = parse(ag.RunAgentInput, body or b"")
        self._encoder = EventEncoder()
        self._turn = self._message = self._reasoning = ""
        self._thoughts: set[str] = set()
        said = [one for one in self._input.messages if one.role not in ("system", "developer")]
        if self._input.resume:
            self.asked.decisions = [_decision(entry) for entry in self._input.resume]
            for message in said:
                if isinstance(message, ag.AssistantMessage):
                    self.asked.calls.update(call.id for call in message.tool_calls or ())
                elif isinstance(message, ag.ToolMessage):
                    self.asked.results.add(message.tool_call_id)
        elif said and isinstance(last := said[-1], ag.UserMessage):
            parts = [Text(last.content)] if isinstance(last.content, str) else map(_content, last.content)
            self.asked.prompt, self.asked.prompt_id = prompt_of(list(parts)), last.id

    def chat_id(self, path: str) -> str:
        return self._input.thread_id

    def begin(self, turn: str) -> None:
        given, self._turn, self._message = self._input, turn, new_id(turn)
        self._send(
            ag.RunStartedEvent(
                thread_id=given.thread_id, run_id=given.run_id, protocol_version=ag.PROTOCOL_VERSION
            )
        )
        if self.asked.decisions:
            return
        # A client adds to the messages that it has, so those that are told again have to go first.
        # It keeps reasoning through a snapshot, so that is not told again.
        self._thoughts = {one.id for one in given.messages if one.role == "reasoning"}
        kept = [one for one in given.messages if not one.id.startswith(turn) or one.id in self._thoughts]
        if len(kept) < len(given.messages):
            self._send(ag.MessagesSnapshotEvent(messages=kept))

    def step(self, number: int) -> None:
        self._message, self._reasoning = new_id(self._turn), f"{self._turn}_reasoning_{number}"

    def open(self, kind: Kind) -> None:
        if kind == "text":
            self._send(ag.TextMessageStartEvent(message_id=self._message, role="assistant"))
        else:
            self._think(ag.ReasoningStartEvent(message_id=self._reasoning))
            self._think(ag.ReasoningMessageStartEvent(message_id=self._reasoning))

    def say(self, kind: Kind, text: str) -> None:
        if kind == "text":
            self._send(ag.TextMessageContentEvent(message_id=self._message, delta=sendable(text)))
        else:
            self._think(ag.ReasoningMessageContentEvent(message_id=self._reasoning, delta=sendable(text)))

    def close(self, kind: Kind) -> None:
        if kind == "text":
            self._send(ag.TextMessageEndEvent(message_id=self._message))
        else:
            self._think(ag.ReasoningMessageEndEvent(message_id=self._reasoning))
            self._think(ag.ReasoningEndEvent(message_id=self._reasoning))

    def call(self, call: ToolCall) -> None:
        name, arguments = sendable(call.name), json.dumps(sendable(call.arguments), ensure_ascii=False)
        self._send(
            ag.ToolCallStartEvent(tool_call_id=call.id, tool_call_name=name, parent_message_id=self._message)
        )
        self._send(ag.ToolCallArgsEvent(tool_call_id=call.id, delta=arguments))
        self._send(ag.ToolCallEndEvent(tool_call_id=call.id))

    def result(self, call_id: str, content: str, outcome: Outcome) -> None:
        self._send(
            ag.ToolCallResultEvent(
                message_id=f"{self._turn}_result_{call_id}",
                tool_call_id=call_id,
                content=sendable(content),
                role="tool",
                metadata={"outcome": outcome},
            )
        )

    def finish(self, status: Status | None, approvals: Sequence[ApprovalRequest]) -> None:
        interrupts = [
            ag.Interrupt(
                id=request.id,
                reason="tool_call",
                tool_call_id=request.id,
                message=sendable(f"Allow {show_call(request.call)}? {request.reason}".strip()),
                response_schema=_ANSWER,
                metadata=sendable({"reason": request.reason, "preview": request.preview}),
            )
            for request in approvals
        ]
        self._send(
            ag.RunFinishedEvent(
                thread_id=self._input.thread_id,
                run_id=self._input.run_id,
                result={"status": str(status)} if status and not interrupts else None,
                outcome=ag.RunFinishedInterruptOutcome(interrupts=interrupts) if interrupts else None,
            )
        )

    def fail(self, message: str) -> None:
        self._send(ag.RunErrorEvent(message=message))

    def _think(self, event: ag.BaseEvent) -> None:
        if self._reasoning not in self._thoughts:
            self._send(event)

    def _send(self, event: ag.BaseEvent) -> None:
        self._written.append(self._encoder.encode(event))


def _content(part: ag.ContentPart) -> Part:
    if isinstance(part, ag.TextPart):
        return Text(part.text)
    source = part.source
    return attachment(source.mime_type or "", source.value if isinstance(source, ag.DataSource) else None)


def _decision(entry: ag.ResumeEntry) -> Decision:
    if entry.status == "cancelled":
        return Decision(id=entry.interrupt_id, approved=False)
    # Other keys are refused: to ignore edited arguments would run a call that nobody agreed to.
    match {"reason": ""} | entry.payload if isinstance(entry.payload, dict) else None:
        case {"approved": bool(approved), "reason": str(reason), **others} if not others:
            return Decision(id=entry.interrupt_id, approved=approved, reason=reason)
    raise Refusal(400, 'The payload of an answer has "approved" as true or false, and at most a "reason".')
