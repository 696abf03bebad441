"""Refusals and their remedies, so that no conversation is refused for good.

A `Remedy` is one row: the words of a server's refusal, and how to mend a request so that it passes. A model's
table is its class's `_remedies`, and a provider's module puts its own rows in front of the shared ones:

    class Acme(HTTPModel):
        _remedies = (Remedy("no_seed", r"seed.*unsupported", body=without("seed")), *SHARED)

When a server refuses a request, `HTTPModel` takes the first row that matches the refusal and changes what is
sent, and sends the request again. Once part of a reply is shown, it does so only for the model's own broken
call. If that request is refused too, it takes the next row, so rows for one refusal go from mild to drastic.
With no row left, the error is raised. Once a request has passed, the rows that it took stay in force for that
model object. A pattern may therefore be wide: a row that changes nothing is passed over, and one that does
not help is forgotten.

Rows in force apply in the table's order, to the request and never to the log. A model that knows a rule
beforehand starts with the row's name in `_learnt`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, TypeAlias

from surefoot.core.messages import Document, Image, Message, Text
from surefoot.core.model import Request, Response
from surefoot.models import schemas
from surefoot.models.failures import BROKEN_CALL
from surefoot.models.history import without_origins
from surefoot.models.wire import dumps, read_call, wire_id

JSON: TypeAlias = dict[str, Any]

# Put in front of a pattern, this asks that the refusal also says somewhere that a thing is not taken.
REFUSED = (
    r"^(?=.*(unsupported|not support|n't support|unavailable|not permitted|not allowed|unknown|unrecognized"
    r"|extra|deprecated|incompatible)).*"
)

_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")
_ALTERNATE = (
    r"alternat(e|ing)|(successive|consecutive|multiple) .{0,30}(messages|roles|turns)|after role"
    r"|(start|begin) with a user|first message must|no user query|immediately after a user turn"
)
_REPLY_LIMIT = (
    r"^(?=.*max(imum)?.?(completion.|output.?)?tokens)"
    r".*(too large|at most|range|less than|maximum (allowed|value)|exceeds|<=|invalid max)"
)
# Google's placeholder, for a call that Gemini did not sign.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_LEFT_OUT = Text("\n[An attachment is left out: the server refused it.]\n")
_WRITE_AGAIN = (
    "Your last tool call could not be parsed, so it did not run. Write it again in the exact format, "
    "with complete and correctly escaped arguments. If they are long, do the work in smaller calls."
)


@dataclass(frozen=True, slots=True)
class Remedy:
    """`refusal` is searched for in the error's message, ignoring case. A row has any of the other fields.

    `request` returns a changed `Request`, before it is encoded.
    `body` edits the JSON in place after that. Only this reaches all of a body that the gateway relays. There
    it meets whatever the client wrote; a mend that trips over a strange shape is passed over.
    `headers` are sent too. A value joins one that is there already, after a comma.
    `reply` undoes a mend in the response, such as a renaming. It gets the request as it was before any mend.
    `profile` has the fields of the model's profile that change once the row is learnt.
    `lasts=False` is for a fault of one request, which says nothing about the next.
    """

    name: str
    refusal: str
    _: KW_ONLY
    request: Callable[[Request], Request] | None = None
    body: Callable[[JSON], None] | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    reply: Callable[[Request, Response], Response] | None = None
    profile: Mapping[str, Any] = field(default_factory=dict)
    lasts: bool = True

    def answers(self, refusal: str) -> bool:
        return bool(re.search(self.refusal, refusal, re.IGNORECASE))


def mended_body(request: Request, rows: Sequence[Remedy], encode: Callable[[Request], bytes]) -> bytes:
    for row in rows:
        request = row.request(request) if row.request else request
    encoded = encode(request)
    if not (mends := [row.body for row in rows if row.body]):
        return encoded
    body = json.loads(encoded)
    for mend in mends:
        try:
            mend(body)
        except (AttributeError, LookupError, TypeError):
            continue  # A client's own JSON, which the server will say more about than we could.
    return dumps(body)


def mended_headers(headers: Mapping[str, str], rows: Sequence[Remedy]) -> dict[str, str]:
    joined = dict(headers)
    for name, value in (header for row in rows for header in row.headers.items()):
        if value not in (own := joined.get(name, "")):
            joined[name] = f"{own},{value}" if own else value
    return joined


# ---- Mends for any API ----


def without(*names: str) -> Callable[[JSON], None]:
    """A mend that leaves out fields of the body."""

    def mend(body: JSON) -> None:
        for name in names:
            body.pop(name, None)

    return mend


def schema_in_prompt(request: Request) -> Request:
    if request.output_schema is None:
        return request
    instructions = schemas.with_schema(request.instructions, request.output_schema)
    return replace(request, instructions=instructions, output_schema=None)


def _without_reasoning(request: Request) -> Request:
    return replace(request, messages=without_origins(request.messages))


def _ask_for_the_call_again(request: Request) -> Request:
    return replace(request, messages=[*request.messages, Message.harness(_WRITE_AGAIN)])


def _without_old_attachments(request: Request) -> Request:
    """Those of the user's latest message stay, so that the user hears of the fault once."""
    messages = list(request.messages)
    asked = [index for index, message in enumerate(messages) if message.role == "user" and not message.origin]
    for index in asked[:-1]:
        if any(isinstance(part, Image | Document) for part in messages[index].parts):
            parts = [_LEFT_OUT if isinstance(p, Image | Document) else p for p in messages[index].parts]
            messages[index] = replace(messages[index], parts=tuple(parts))
    return replace(request, messages=messages)


def _past_calls(body: JSON) -> Iterator[JSON]:
    """The objects that hold the name and arguments of the history's calls, in any of the APIs."""
    for item in body.get("messages") or body["input"]:
        yield from (call["function"] for call in item.get("tool_calls") or () if "function" in call)
        blocks = item["content"] if isinstance(item.get("content"), list) else [item]
        yield from (block for block in blocks if block.get("type") in ("tool_use", "function_call"))


def _legal_names(body: JSON) -> None:
    """A name that the model made up. An offered tool keeps its name, or its calls would not be known."""
    tools = [tool.get("function", tool) for tool in body.get("tools") or ()]
    is_offered = body.get("tool_choice") != {"type": "none"}  # Anthropic has past calls' tools declared.
    offered = {tool.get("name") for tool in tools if is_offered}
    results = [message for message in body.get("messages", ()) if message.get("role") == "tool"]
    for named in (*_past_calls(body), *results, *tools):
        if (name := named.get("name")) is not None and name not in offered and not _NAME.fullmatch(name):
            legal = re.sub(r"[^\w-]", "_", name[:54], flags=re.ASCII)
            named["name"] = f"{legal}_{wire_id(name, _MISTRAL_ID)}"  # Two names must not become one.


def _readable_arguments(body: JSON) -> None:
    for call in _past_calls(body):
        if isinstance(raw := call.get("arguments"), str):
            arguments = read_call("", raw).arguments
            try:
                is_readable = json.loads(raw) == arguments
            except (ValueError, RecursionError):
                is_readable = False
            call["arguments"] = raw if is_readable else dumps(arguments).decode()


def _limited(most: int) -> Remedy:
    def mend(body: JSON) -> None:
        for name in ("max_tokens", "max_completion_tokens", "max_output_tokens"):
            if (body.get(name) or 0) > most:
                body[name] = most
        if body.get("thinking", {}).get("budget_tokens", 0) >= most:  # It has to leave room for the reply.
            body["thinking"]["budget_tokens"] = most // 2

    return Remedy(f"at_most_{most}_tokens", _REPLY_LIMIT, body=mend)


# Coding agents ask any model for 32,000 tokens or more. These are at or just under common limits.
_REPLY_LIMITS = (64_000, 32_000, 16_000, 8000, 4000)
SHARED = (
    *map(_limited, _REPLY_LIMITS),
    Remedy(
        "stale_reasoning",
        r"signature.{0,40}thinking|thinking.{0,80}(signature|cannot be modified|different conversation)"
        r"|thought.signature|encrypted content.{0,120}could not be|required (following|'reasoning') item",
        request=_without_reasoning,
        lasts=False,
    ),
    Remedy(
        "no_temperature", rf"{REFUSED}temperature|temperature.{{0,20}}\bonly\b", body=without("temperature")
    ),
    Remedy("no_top_p", rf"{REFUSED}top_p|top_p.{{0,20}}\bonly\b", body=without("top_p")),
    Remedy("legal_names", r"name|function|tool.?(use|call)", body=_legal_names),
    Remedy(
        "readable_arguments", rf"arguments|{BROKEN_CALL}|expecting|unterminated", body=_readable_arguments
    ),
    Remedy(
        "old_attachments",
        r"image|\bpdf\b|multimodal|\bvision\b",
        request=_without_old_attachments,
        lasts=False,
    ),
    Remedy("broken_call", BROKEN_CALL, request=_ask_for_the_call_again, lasts=False),
)


# ---- Mends for Chat Completions and Ollama, behind which stands a chat template ----


def _replies(body: JSON) -> list[JSON]:
    return [message for message in body["messages"] if message["role"] == "assistant"]


def _blocks(content: Any) -> list[Any]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _joined(first: JSON, second: JSON) -> JSON:
    contents = first.get("content") or "", second.get("content") or ""
    is_text = all(isinstance(content, str) for content in contents)
    content = "\n\n".join(filter(None, contents)) if is_text else _blocks(contents[0]) + _blocks(contents[1])
    images = [*first.get("images", ()), *second.get("images", ())]
    return first | second | {"content": content} | ({"images": images} if images else {})


def _one_system_message(body: JSON) -> None:
    """Those at the start become one, and later ones become the user's."""
    messages: list[JSON] = []
    for message in body["messages"]:
        if message["role"] not in ("system", "developer"):
            messages.append(message)
        elif messages and messages[-1]["role"] == "system":
            messages[-1] = _joined(messages[-1], message | {"role": "system"})
        else:
            messages.append(message | {"role": "user" if messages else "system"})
    body["messages"] = messages


def _alternating(body: JSON) -> None:
    """The user begins, and the two take turns. Calls and their results do not count as the model's turn."""
    _one_system_message(body)
    messages: list[JSON] = []
    for message in body["messages"]:
        role, before = message["role"], messages[-1]["role"] if messages else "system"
        if role == before and role in ("user", "assistant") and not messages[-1].get("tool_calls"):
            message = _joined(messages.pop(), message)
        elif (before, role) == ("tool", "user"):
            messages.append({"role": "assistant", "content": "Noted."})
        elif (before, role) == ("system", "assistant"):
            messages.append({"role": "user", "content": "Begin."})
        messages.append(message)
    body["messages"] = messages


def _no_system_role(body: JSON) -> None:
    for message in body["messages"]:
        if message["role"] in ("system", "developer"):
            message["role"] = "user"
    _alternating(body)


def _calls_as_text(body: JSON) -> None:
    """For a template that knows only the user and the model."""
    messages: list[JSON] = []
    for message in body["messages"]:
        if message["role"] == "tool":
            message = _joined({"content": "Tool result:"}, {"role": "user", "content": message["content"]})
        for call in message.pop("tool_calls", None) or ():
            name, arguments = call["function"]["name"], call["function"].get("arguments") or {}
            arguments = read_call(name, arguments).arguments if isinstance(arguments, str) else arguments
            written = dumps({"name": name, "arguments": arguments}).decode()
            message = _joined(message, {"content": f"<tool_call>{written}</tool_call>"})
        messages.append(message)
    body["messages"] = messages
    _alternating(body)


def _mistral_rules(body: JSON) -> None:
    for message in body["messages"]:
        for holder, key in [(message, "tool_call_id"), *((c, "id") for c in message.get("tool_calls") or ())]:
            if holder.get(key):
                holder[key] = wire_id(holder[key], _MISTRAL_ID)
    _alternating(body)


def _no_null_content(body: JSON) -> None:
    for message in body["messages"]:
        if message.get("content") is None:
            message["content"] = ""


def _reasoning_required(body: JSON) -> None:
    for message in _replies(body):
        message["reasoning_content"] = message.get("reasoning_content") or ""


def _reasoning_refused(body: JSON) -> None:
    for message in _replies(body):
        without("reasoning", "reasoning_content", "reasoning_details")(message)
        if isinstance(content := message.get("content"), list):
            message["content"] = [block for block in content if block.get("type") != "thinking"] or ""


def _signed_calls(body: JSON) -> None:
    for message in _replies(body):
        if calls := message.get("tool_calls"):
            calls[0].setdefault("extra_content", _UNSIGNED)


def _max_completion_tokens(body: JSON) -> None:
    if "max_tokens" in body:
        body.setdefault("max_completion_tokens", body.pop("max_tokens"))


def _forced_without_thinking(body: JSON) -> None:
    """DeepSeek thinks unasked. Thinking that was asked for stays, and then the call cannot be forced."""
    if body.get("tool_choice") not in (None, "auto", "none") and body.get("reasoning_effort") in (
        None,
        "none",
    ):
        body.setdefault("thinking", {"type": "disabled"})


def _unforced(body: JSON) -> None:
    """Offering one tool is the nearest thing to naming it."""
    if isinstance(choice := body.get("tool_choice"), dict):
        name = choice["function"]["name"]
        body["tools"] = [tool for tool in body["tools"] if tool["function"]["name"] == name] or body["tools"]
    if choice not in (None, "auto", "none"):
        del body["tool_choice"]


TEMPLATES = (
    Remedy(
        "one_system_message",
        r"system (message|prompt|role)|role 'system'|developer",
        body=_one_system_message,
    ),
    Remedy("alternating_roles", _ALTERNATE, body=_alternating),
    Remedy(
        "calls_as_text",
        r"roles must alternate user/assistant|only user and assistant roles",
        body=_calls_as_text,
    ),
    Remedy(
        "no_system_role",
        r"(system (role|messages?)|developer instruction) (is |are )?not (supported|enabled)"
        r"|only user and assistant",
        body=_no_system_role,
    ),
)
CHAT = (
    Remedy("max_completion_tokens", r"use 'max_completion_tokens'", body=_max_completion_tokens),
    Remedy("no_stream_options", rf"{REFUSED}stream_options", body=without("stream_options")),
    Remedy(
        "schema_in_prompt",
        rf"{REFUSED}(response.format|json_schema)",
        request=schema_in_prompt,
        profile={"constrained_decoding": False},
    ),
    Remedy("no_cache_control", rf"{REFUSED}cache_control|no endpoints found", body=without("cache_control")),
    Remedy(
        "forced_without_thinking",
        r"thinking mode does not support this tool_choice",
        body=_forced_without_thinking,
    ),
    Remedy("unforced_calls", rf"{REFUSED}tool.choice|tool.choice.*thinking", body=_unforced),
    Remedy("signed_calls", r"missing a thought.signature", body=_signed_calls),
    Remedy("mistral_rules", r"role 'user' after role 'tool'|tool.?call.?id.*\b9\b", body=_mistral_rules),
    *TEMPLATES,
    Remedy(
        "reasoning_required",
        r"reasoning_content.*(passed back|missing)|missing.*reasoning_content",
        body=_reasoning_required,
    ),
    Remedy(
        "reasoning_refused",
        rf"^(?=.*(messages|property|input)){REFUSED}\b(reasoning(_content|_details)?|thinking)\b",
        body=_reasoning_refused,
    ),
    *SHARED,
    Remedy(
        "no_null_content",
        r"\bcontent\b(?!.(filter|policy|management|moderation))|\b(null|nil|nonetype)\b"
        r"|valid string|jinja|template",
        body=_no_null_content,
    ),
)
