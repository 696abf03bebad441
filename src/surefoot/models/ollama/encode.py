"""Requests, as Ollama's /api/chat wants them."""

from __future__ import annotations

from typing import Any

from surefoot.core.errors import BadRequestError
from surefoot.core.messages import Document, Image, Message, Text
from surefoot.core.model import Profile, Request
from surefoot.models import schemas
from surefoot.models.history import paired
from surefoot.models.wire import base64_data, dumps, merge, present, result_text, splice, user_content

_LEVELS = {"none": "low", "minimal": "low", "xhigh": "high", "max": "high"}


def encode_request(
    request: Request, *, profile: Profile, origin: str, streaming: bool, context: int, can_think: bool
) -> bytes:
    settings, instructions = request.settings, request.instructions
    options = {
        "num_ctx": context,
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "num_predict": settings.max_tokens,
        "stop": settings.stop or None,
        "seed": settings.seed,
    }
    fields: dict[str, Any] = {
        "model": profile.name,
        "stream": streaming,
        "options": present(options),
        # By default Ollama forgets the start of a conversation that does not fit, and answers anyway.
        "truncate": False,
        "shift": False,
    }
    if can_think and (effort := settings.reasoning_effort):
        fields["think"] = _LEVELS.get(effort, effort) if "gpt-oss" in profile.name else effort != "none"
    if schemas.may_call(request):
        # There is no tool_choice. Offering one tool is the nearest thing to naming it.
        tools = [tool for tool in request.tools if tool.name == settings.tool_choice] or request.tools
        fields["tools"] = schemas.functions(tools)
    if (schema := request.output_schema) is not None:
        if "tools" in fields or not profile.constrained_decoding:
            instructions = schemas.with_schema(instructions, schema)  # A format leaves no way to call.
        else:
            fields["format"] = schema
    _check_attachments(request)

    def encode(message: Message) -> bytes:
        return b",".join(map(dumps, _messages(message, is_own=message.origin == origin)))

    key = f"ollama {origin}"
    system = dumps({"role": "system", "content": instructions}) if instructions else b""
    history = [message.cached(key, encode) for message in paired(request.messages)]
    return splice(merge(fields, settings.extra), "messages", [system, *history])


def _check_attachments(request: Request) -> None:
    """Only the latest message is refused, so that a conversation begun elsewhere can go on here."""
    for message in request.messages[-1:]:
        if any(map(_is_unreadable, user_content(message.parts))):
            raise BadRequestError(
                "Ollama reads no PDFs and fetches no URLs. Send a document's text, or an image's bytes."
            )


def _is_unreadable(part: Text | Image | Document) -> bool:
    return isinstance(part, Document) or (isinstance(part, Image) and part.data is None)


def _messages(message: Message, *, is_own: bool) -> list[dict[str, Any]]:
    if message.role == "tool":
        return [{"role": "tool", "tool_name": r.name, "content": result_text(r)} for r in message.results]
    if message.role == "assistant":
        calls = [{"function": {"name": call.name, "arguments": call.arguments}} for call in message.calls]
        extras = {"tool_calls": calls or None, "thinking": (is_own and message.reasoning) or None}
        is_empty = not (calls or message.text.strip())
        return [] if is_empty else [{"role": "assistant", "content": message.text, **present(extras)}]
    parts = user_content(message.parts)
    text = "".join(part.text for part in parts if isinstance(part, Text))
    text += "\n[An attachment is left out: you cannot read it.]" * sum(map(_is_unreadable, parts))
    images = [base64_data(part) for part in parts if isinstance(part, Image) and part.data is not None]
    return [present({"role": message.role, "content": text, "images": images or None})] if parts else []
