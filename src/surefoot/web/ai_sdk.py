"""The Vercel AI SDK's UI message stream, in the words that its versions 6 and 7 share."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from surefoot.core.errors import require
from surefoot.core.messages import Part, Text, ToolCall
from surefoot.core.result import ApprovalRequest, Decision, Status
from surefoot.web.protocol import Kind, Outcome, Protocol, Refusal, attachment, parse, prompt_of, sendable


class _Shape(BaseModel):
    model_config = ConfigDict(strict=True, alias_generator=to_camel)


class _Approval(_Shape):
    id: str
    approved: bool | None = None
    reason: str | None = None


class _Part(_Shape):
    type: str
    text: str = ""
    media_type: str = ""
    filename: str | None = None
    url: str = ""
    tool_call_id: str | None = None
    state: str = ""
    approval: _Approval | None = None


class _Message(_Shape):
    id: str
    role: str
    parts: list[_Part]


class _Body(_Shape):
    id: str
    messages: list[_Message]
    message_id: str | None = None


class AiSdk(Protocol):
    methods = ("POST", "GET")
    headers: ClassVar[Mapping[str, str]] = {"x-vercel-ai-ui-message-stream": "v1"}

    def __init__(self, body: bytes | None) -> None:
        super().__init__(body)
        self._chat: str | None = None
        self._blocks = 0
        self._is_in_step = False
        if body is not None:
            self._read(parse(_Body, body))

    def _read(self, body: _Body) -> None:
        self._chat = body.id
        # The answer to an approval names its message, which need not be the last.
        named = [one for one in body.messages if one.id == body.message_id and one.role == "assistant"]
        for message in (named or body.messages)[-1:]:
            if message.role == "user":
                parts = [_content(part) for part in message.parts if part.type in ("text", "file")]
                self.asked.prompt, self.asked.prompt_id = prompt_of(parts), message.id
            elif message.role == "assistant":
                self._read_answers(message.parts)
        if not (self.asked.prompt or self.asked.decisions):
            raise Refusal(400, "The last message must be the user's, or answer an approval.")

    def _read_answers(self, parts: Sequence[_Part]) -> None:
        calls = {part.tool_call_id: part for part in parts if part.tool_call_id is not None}
        self.asked.calls = set(calls)
        self.asked.results = {key for key, part in calls.items() if part.state.startswith("output-")}
        self.asked.decisions = [_decision(part) for part in parts if part.state == "approval-responded"]

    def chat_id(self, path: str) -> str:
        if self._chat is not None:
            return self._chat
        *before, last = path.split("/")
        require(
            last == "stream", 'Give the GET route a path that ends in "/{chat}/stream", or session= a name.'
        )
        return before[-1]

    def begin(self, turn: str) -> None:
        # By this id, a replay replaces the message that the browser has. Answers go on in that message.
        self._send("start", messageId=None if self.asked.decisions else turn)

    def step(self, number: int) -> None:
        self._end_step()
        self._send("start-step")
        self._is_in_step = True

    def open(self, kind: Kind) -> None:
        self._blocks += 1
        self._send(f"{kind}-start", id=str(self._blocks))

    def say(self, kind: Kind, text: str) -> None:
        self._send(f"{kind}-delta", id=str(self._blocks), delta=text)

    def close(self, kind: Kind) -> None:
        self._send(f"{kind}-end", id=str(self._blocks))

    def call(self, call: ToolCall) -> None:
        # Without providerExecuted, the SDK would offer the call to the page's own onToolCall.
        self._send(
            "tool-input-available",
            toolCallId=call.id,
            toolName=call.name,
            input=call.arguments,
            providerExecuted=True,
        )

    def result(self, call_id: str, content: str, outcome: Outcome) -> None:
        if outcome == "done":
            self._send("tool-output-available", toolCallId=call_id, output=_value(content))
        elif outcome == "denied" and any(d.id == call_id and not d.approved for d in self.asked.decisions):
            self._send("tool-output-denied", toolCallId=call_id)  # Valid only beside the browser's own no.
        else:
            self._send("tool-output-error", toolCallId=call_id, errorText=content)

    def finish(self, status: Status | None, approvals: Sequence[ApprovalRequest]) -> None:
        for request in approvals:
            about = {"reason": request.reason, "preview": request.preview}
            self._send(
                "tool-approval-request",
                approvalId=request.id,
                toolCallId=request.id,
                approvalDescriptor=about,
            )
        self._end_step()
        if approvals:
            reason = "tool-calls"
        elif status is Status.ANSWERED:
            reason = "stop"
        else:
            reason = "other"
        self._send("finish", finishReason=reason, messageMetadata={"status": status})
        self._write("[DONE]")

    def fail(self, message: str) -> None:
        self._send("error", errorText=message)
        self._write("[DONE]")

    def _end_step(self) -> None:
        if self._is_in_step:
            self._send("finish-step")

    def _send(self, kind: str, **fields: Any) -> None:
        chunk = {"type": kind} | {name: value for name, value in fields.items() if value is not None}
        self._write(json.dumps(sendable(chunk), separators=(",", ":")))


def _content(part: _Part) -> Part:
    if part.type == "text":
        return Text(part.text)
    head, _, encoded = part.url.partition(",")
    is_inline = head.startswith("data:") and head.endswith(";base64")
    return attachment(part.media_type, encoded if is_inline else None, part.filename)


def _decision(part: _Part) -> Decision:
    if part.approval is None or part.approval.approved is None:
        raise Refusal(400, "The answer to an approval needs its id, and approved as true or false.")
    return Decision(id=part.approval.id, approved=part.approval.approved, reason=part.approval.reason or "")


def _value(content: str) -> Any:
    """A tool's dict or list as it returned it. Other text stays text, so that "17" is not made a number."""
    if content.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(content)
    return content
