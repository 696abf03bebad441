"""Anthropic's Messages API: requests, the remedies for refused ones, the model, and its replies."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

from surefoot.core.errors import BadRequestError
from surefoot.core.events import CallDelta, ReasoningDelta, TextDelta
from surefoot.core.messages import (
    Document,
    Image,
    Message,
    Opaque,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from surefoot.core.model import (
    FinishReason,
    ModelEvent,
    Profile,
    ProfileOption,
    Request,
    Response,
    Settings,
    ToolSpec,
    Usage,
)
from surefoot.models import schemas
from surefoot.models.failures import provider_error
from surefoot.models.history import merged_text, paired
from surefoot.models.http_model import HTTPModel, Outgoing, profile_for
from surefoot.models.keys import ApiKey, key_from_environment
from surefoot.models.remedies import JSON, REFUSED, SHARED, Remedy, schema_in_prompt
from surefoot.models.transport import host_of
from surefoot.models.wire import (
    DONE,
    Decoder,
    argument_text,
    base64_data,
    dumps,
    merge,
    read_call,
    result_text,
    splice,
    user_content,
    wire_id,
)

_ID = re.compile(r"[\w-]{1,64}", re.ASCII)
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_000, "xhigh": 24_000, "max": 24_000}
_SEARCH = {"type": "web_search_20250305", "name": "web_search"}
_NAME = re.compile(r"claude-(?:([a-z]+)-)?(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)")
_KEY = re.compile(r"[\w.-]{1,64}", re.ASCII)
_MAX_UNIONS, _MAX_OPTIONAL = 16, 24  # Of an output schema's fields.

ANTHROPIC_URL = "https://api.anthropic.com"
MAX_CONTINUATIONS = 5

_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_EARLY_ENDS: dict[str, FinishReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "schema_enforcement_failed": "length",
    "refusal": "filtered",
}
_STREAMED_FIELDS = ("text", "thinking", "signature", "partial_json")


@dataclass(frozen=True, slots=True, kw_only=True)
class Generation:
    """What a generation of Claude takes. The defaults are for another maker's model behind this API."""

    max_tokens: int = 8192
    schemas: bool = False
    adaptive_thinking: bool = False
    xhigh: bool = False
    thinks_unasked: bool = False
    sampling: bool = True
    forced_calls: bool = True


def generation_of(model: str) -> Generation:
    if not (match := _NAME.search(model)):
        return Generation()
    version, is_haiku = (int(match[2]), int(match[3] or 0)), match[1] == "haiku"
    if version >= (4, 5):
        max_tokens = 32_000
    elif version >= (3, 5):
        max_tokens = 8192
    else:
        max_tokens = 4096
    return Generation(
        max_tokens=max_tokens,
        schemas=version >= (4, 5),
        adaptive_thinking=version >= (4, 6),
        xhigh=version >= (4, 7),
        thinks_unasked=version >= (5, 0),
        sampling=version < (4, 7),
        forced_calls=version < (5, 1) or is_haiku,
    )


def encode_request(
    request: Request, *, model: str, origin: str, streaming: bool, generation: Generation
) -> bytes:
    settings, messages = request.settings, paired(request.messages)
    leading = list(takewhile(lambda message: message.role == "system", messages))
    messages = messages[len(leading) :]
    instructions = "\n\n".join(filter(None, [request.instructions, *(m.text for m in leading)]))
    fields: dict[str, Any] = {
        "model": model,
        "max_tokens": settings.max_tokens or generation.max_tokens,
        "stream": streaming or None,
        "stop_sequences": settings.stop or None,
        "cache_control": {"type": "ephemeral"},
        **_thinking(settings, generation),
    }
    if (schema := request.output_schema) is not None:
        if generation.schemas and (closed := schemas.strict(schema, "anthropic")) and _is_simple(closed):
            fields.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": closed}
        else:
            instructions = schemas.with_schema(instructions, schema)

    thinking = merge(fields, settings.extra).get("thinking")
    has_budget = isinstance(thinking, Mapping) and thinking.get("type") == "enabled"
    if generation.sampling and (not thinking or thinking == {"type": "disabled"}):
        # Claude takes one of the two.
        fields |= (
            {"top_p": settings.top_p}
            if settings.temperature is None
            else {"temperature": settings.temperature}
        )
    fields |= _tools(request, messages, may_force=generation.forced_calls and not has_budget, eager=streaming)
    if instructions.strip():
        fields["system"] = [{"type": "text", "text": instructions}]
    fields = merge(fields, settings.extra)
    if has_budget and _continues_without_thinking(messages, origin):
        del fields["thinking"]

    def encode(message: Message) -> bytes:
        encoded = encode_message(message, is_own=message.origin == origin)
        return dumps(encoded) if encoded else b""

    key = f"anthropic {origin}"
    history = [message.cached(key, encode) for message in messages]
    if marker := fields.pop("cache_control", None):
        _set_breakpoints(fields, history, marker)
    return splice(fields, "messages", history)


def _subschemas(schema: Any) -> Iterator[JSON]:
    """A schema and all that it holds. Each may be edited before the next is taken."""
    waiting = [schema]
    while waiting:
        if isinstance(node := waiting.pop(), list):
            waiting += node
        elif isinstance(node, dict):
            yield node
            for keyword, value in node.items():
                if keyword in ("properties", "patternProperties", "$defs", "definitions"):
                    waiting += value.values() if isinstance(value, dict) else ()
                elif keyword not in ("const", "default", "enum", "examples"):
                    waiting.append(value)


def _is_simple(schema: JSON) -> bool:
    unions = optional = 0
    for node in _subschemas(schema):
        unions += "anyOf" in node or isinstance(node.get("type"), list)
        optional += len(set(node.get("properties", ())).difference(node.get("required", ())))
    return unions <= _MAX_UNIONS and optional <= _MAX_OPTIONAL


def _thinking(settings: Settings, generation: Generation) -> dict[str, Any]:
    effort = settings.reasoning_effort
    if effort is None or (effort == "none" and not generation.thinks_unasked):
        return {}
    if generation.adaptive_thinking:
        # Not every model that thinks unasked can be told not to.
        level = "low" if effort in ("none", "minimal") else effort
        level = "high" if level == "xhigh" and not generation.xhigh else level
        return {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": level}}
    if effort not in _BUDGETS:
        raise BadRequestError(f"Unknown reasoning_effort {effort!r}. Use none, {', '.join(_BUDGETS)}.")
    limit = settings.max_tokens or min(32_000, _BUDGETS[effort] + generation.max_tokens)
    budget = min(_BUDGETS[effort], limit * 3 // 4)
    if budget < _BUDGETS["minimal"]:
        return {}
    return {"thinking": {"type": "enabled", "budget_tokens": budget}, "max_tokens": limit}


def _continues_without_thinking(messages: Sequence[Message], origin: str) -> bool:
    """Thinking on a budget cannot start in the middle of a round of calls, as after a change of model."""
    opener = None
    for message in reversed(messages):
        if message.role == "assistant":
            if not message.cached("has calls", lambda own: bool(own.calls)):
                break
            opener = message
    if opener is None:
        return False
    encoded = encode_message(opener, is_own=opener.origin == origin)
    return not (encoded and encoded["content"][0]["type"].endswith("thinking"))


def _tools(request: Request, messages: Sequence[Message], *, may_force: bool, eager: bool) -> dict[str, Any]:
    specs, name = request.tools, request.settings.tool_choice or "auto"
    if not specs and not request.hosted_search:
        # Calls in the history are refused unless their tools are declared.
        called = dict.fromkeys(call.name for message in messages for call in message.calls)
        specs, name = [ToolSpec(tool) for tool in called], "none"
    tools: list[dict[str, Any]] = [
        {"name": tool.name, "description": tool.description, "input_schema": schemas.parameters(tool)}
        for tool in specs
    ]
    if eager:  # Otherwise a long argument is held back until it is whole, and the stream looks dead.
        tools = [tool | {"eager_input_streaming": True} for tool in tools]
    if request.hosted_search and all(tool.name != _SEARCH["name"] for tool in specs):
        tools.append(_SEARCH)
    choice: dict[str, Any] = {"type": "none" if name == "none" else "auto"}
    if may_force and name not in ("auto", "none"):
        choice = {"type": "any"} if name == "required" else {"type": "tool", "name": name}
    if request.settings.parallel_tool_calls is False and name != "none":
        choice["disable_parallel_tool_use"] = True
    return {"tools": tools, "tool_choice": choice} if tools else {}


def _set_breakpoints(fields: dict[str, Any], history: list[bytes], marker: Mapping[str, Any]) -> None:
    """Caches the tools and instructions, the whole history, and the history as the last request left it."""
    for name in ("system", "tools"):
        if fields.get(name) and isinstance(fields[name], list):
            fields[name] = [*fields[name][:-1], {**fields[name][-1], "cache_control": marker}]
            break
    ending, marked, ends_a_turn = b',"cache_control":%s}]}' % dumps(marker), 0, True
    for index in reversed(range(len(history))):
        if history[index].startswith(b'{"role":"assistant"'):
            ends_a_turn = True
        elif history[index] and ends_a_turn:
            history[index] = history[index].removesuffix(b"}]}") + ending
            marked, ends_a_turn = marked + 1, False
            if marked == 2:
                break


def encode_message(message: Message, *, is_own: bool) -> dict[str, Any] | None:
    """`is_own` says that the model that is to read the message also wrote it."""
    if message.role == "assistant":
        role = "assistant"
        blocks = [block for part in merged_text(message.parts) if (block := _output(part, is_own=is_own))]
        while blocks and blocks[-1]["type"].endswith("thinking"):
            blocks.pop()  # A message may not end in thinking.
    elif message.role == "tool":
        role, blocks = "user", [_result(result) for result in message.results]
    else:
        role, blocks = "user", [_input(part) for part in merged_text(user_content(message.parts))]
    return {"role": role, "content": blocks} if blocks else None


def _output(part: Part, *, is_own: bool) -> Mapping[str, Any] | None:
    if isinstance(part, Text):
        return _input(part)
    if isinstance(part, ToolCall):
        return {"type": "tool_use", "id": wire_id(part.id, _ID), "name": part.name, "input": part.arguments}
    if is_own and isinstance(part, Reasoning) and "signature" in (data := part.provider_data or {}):
        return {"type": "thinking", "thinking": part.text, "signature": data["signature"]}
    return part.data if is_own and isinstance(part, Opaque) and "type" in part.data else None


def _result(result: ToolResult) -> Mapping[str, Any]:
    block = {
        "type": "tool_result",
        "tool_use_id": wire_id(result.call_id, _ID),
        "content": result_text(result),
    }
    return block | {"is_error": True} if result.error else block


def _input(part: Part) -> Mapping[str, Any]:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    assert isinstance(part, Image | Document)
    source = {"type": "url", "url": part.url}
    if part.url is None:
        source = {"type": "base64", "media_type": part.media_type, "data": base64_data(part)}
    if isinstance(part, Image):
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, "title": part.name}


# ---- Remedies ----


def _aliases(schema: Any) -> dict[str, str]:
    """A legal name for each property key that is refused. The digest keeps two keys from becoming one."""
    keys = (key for node in _subschemas(schema) for key in node.get("properties") or ())
    return {
        key: f"{re.sub(r'[^A-Za-z0-9_.-]', '_', key[:54])}_{wire_id(key, _KEY)}"
        for key in keys
        if not _KEY.fullmatch(key)
    }


def _renamed(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {names.get(key, key): _renamed(item, names) for key, item in value.items()}
    return [_renamed(item, names) for item in value] if isinstance(value, list) else value


def _legal_keys(body: JSON) -> None:
    aliases = {tool.get("name"): _aliases(tool.get("input_schema")) for tool in body["tools"]}
    for tool in body["tools"]:
        names = aliases[tool.get("name")]
        for node in _subschemas(tool["input_schema"]) if names else ():
            if "properties" in node:
                node["properties"] = {names.get(key, key): item for key, item in node["properties"].items()}
            if isinstance(node.get("required"), list):
                node["required"] = [names.get(key, key) for key in node["required"]]
    for message in body["messages"]:  # The model copies the keys of its own past calls.
        for block in message["content"] if isinstance(message["content"], list) else ():
            if block["type"] == "tool_use" and (names := aliases.get(block["name"], {})):
                block["input"] = _renamed(block["input"], names)


def _original_keys(request: Request, response: Response) -> Response:
    """Works on the arguments' text, so that a call that needs repair has the right keys too."""
    specs = {tool.name: tool for tool in request.tools}

    def restored(part: Part) -> Part:
        if not isinstance(part, ToolCall) or part.name not in specs or part.problem == "cut_off":
            return part
        raw = part.raw_arguments
        for key, alias in _aliases(schemas.parameters(specs[part.name])).items():
            raw = dumps(key).decode().join(re.split(rf'"{re.escape(alias)}"(?=\s*:)', raw))
        return part if raw == part.raw_arguments else read_call(part.name, raw, call_id=part.id)

    message = replace(response.message, parts=tuple(map(restored, response.message.parts)))
    return replace(response, message=message)


def _drop_stale_thinking(body: JSON) -> None:
    """Thinking is signed with all that came before it, which a compaction or a new tool changes."""
    thinking = body.setdefault("thinking", {"type": "adaptive"})
    if thinking["type"] != "disabled":
        thinking.setdefault("block_binding", {"prefix_mismatch_behavior": "drop_block"})


def _no_block_binding(body: JSON) -> None:
    body["thinking"].pop("block_binding", None)


def _buffered_arguments(body: JSON) -> None:
    for tool in body["tools"]:
        tool.pop("eager_input_streaming", None)


def _no_xhigh(body: JSON) -> None:
    if body["output_config"]["effort"] == "xhigh":
        body["output_config"]["effort"] = "high"


MESSAGES = (
    Remedy("buffered_arguments", r"eager_input_streaming|invalid beta flag", body=_buffered_arguments),
    Remedy("legal_keys", r"property keys? (should|must) match", body=_legal_keys, reply=_original_keys),
    Remedy("drop_stale_thinking", r"different conversation|prefix_mismatch", body=_drop_stale_thinking),
    Remedy(
        "no_block_binding",
        r"block_binding: extra inputs|unexpected value.*thinking-binding|invalid beta flag",
        body=_no_block_binding,
    ),
    Remedy(
        "no_web_search",
        r"^(?=.*(not (enabled|allowed|available|support)|disabled|disallowed)).*web.?search",
        request=lambda request: replace(request, hosted_search=False),
        profile={"hosted_search": False},
    ),
    Remedy("no_xhigh", r"xhigh|effort", body=_no_xhigh),
    Remedy(
        "complex_schema",
        r"grammar is too large|schema is too complex|too many (optional parameters|parameters with union)",
        request=schema_in_prompt,
        lasts=False,
    ),
    Remedy(
        "schema_in_prompt",
        rf"{REFUSED}output(_config)?.format",
        request=schema_in_prompt,
        profile={"constrained_decoding": False},
    ),
    *SHARED,
)


class Anthropic(HTTPModel):
    """`base_url` has no version, as in https://api.anthropic.com. With one, the key is optional."""

    _path = "/v1/messages"
    _api = "messages"
    _remedies: Sequence[Remedy] = MESSAGES

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: ApiKey | None = None,
        streaming: bool = True,
        headers: Mapping[str, str] | None = None,
        proxy: str | None = None,
        profile: ProfileOption = None,
    ) -> None:
        base_url = base_url or os.environ.get("ANTHROPIC_BASE_URL") or ANTHROPIC_URL
        self._is_token = False
        if api_key is None:
            token = key_from_environment("ANTHROPIC_AUTH_TOKEN", required=False)
            is_required = not token and host_of(base_url) == host_of(ANTHROPIC_URL)
            key = key_from_environment("ANTHROPIC_API_KEY", required=is_required)
            api_key, self._is_token = key or token, not key
        self._generation = generation_of(name)
        default = Profile(
            provider="anthropic",
            constrained_decoding=self._generation.schemas,
            hosted_search=name.startswith("claude-"),
        )
        super().__init__(
            profile=profile_for(name, default, profile),
            base_url=base_url,
            api_key=api_key,
            streaming=streaming,
            headers=headers,
            proxy=proxy,
        )

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        """The server pauses a long run of searches. Sending the reply back lets it go on."""
        so_far: Response | None = None
        for _ in range(1 + MAX_CONTINUATIONS):
            decoder = self._decoder()
            sent = replace(request, messages=[*request.messages, so_far.message]) if so_far else request
            async with aclosing(self._call(sent, decoder)) as events:
                async for event in events:
                    if isinstance(event, Response):
                        so_far = _continued(so_far, event) if so_far else event
                    else:
                        yield event
            # A client of this same API goes on by itself.
            if not decoder.is_paused or (request.relay and request.relay.speaks(self._api)):
                break
        assert so_far is not None
        if decoder.is_paused:
            so_far = replace(so_far, finish_reason="length")
        if so_far.finish_reason in ("length", "filtered"):
            so_far = replace(so_far, message=_without_open_searches(so_far.message))
        yield so_far

    def _auth_headers(self, key: str) -> dict[str, str]:
        credential = {"x-api-key": key} if key and not self._is_token else super()._auth_headers(key)
        return credential | {"anthropic-version": "2023-06-01"}

    async def _outgoing(self, url: str, headers: dict[str, str], body: bytes) -> Outgoing:
        """The beta goes exactly when its field does, as a proxy may refuse either."""
        betas = headers.get("anthropic-beta", "")
        if b'"block_binding":{' in body and "thinking-binding-controls" not in betas:
            headers = headers | {"anthropic-beta": f"{betas},{_BINDING_BETA}".lstrip(",")}
        return url, headers, body

    def _encode(self, request: Request) -> bytes:
        return encode_request(
            request,
            model=self.profile.name,
            origin=self._origin,
            streaming=self.streaming,
            generation=replace(self._generation, schemas=self.profile.constrained_decoding),
        )

    def _decoder(self) -> MessagesDecoder:
        return MessagesDecoder(self._origin)


def _continued(first: Response, rest: Response) -> Response:
    message = replace(rest.message, parts=first.message.parts + rest.message.parts)
    usage = first.usage + rest.usage if first.usage and rest.usage else first.usage or rest.usage
    return replace(rest, message=message, usage=usage)


@dataclass(slots=True)
class _Block:
    start: dict[str, Any]
    pieces: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def whole(self, name: str) -> str:
        return "".join(self.pieces[name])


class MessagesDecoder(Decoder):
    is_paused = False

    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._blocks: dict[object, _Block] = {}
        self._counts: dict[str, Any] = {}

    def feed(self, value: Any) -> list[ModelEvent]:
        kind = "message_stop" if value is DONE else value.get("type")
        if kind == "content_block_delta":
            return self._add(self._blocks[value["index"]], value["delta"])
        if kind == "content_block_start":
            return self._open(value["index"], value["content_block"])
        if kind == "message_start":
            return self._message(value["message"])
        if kind == "message_delta":
            self._count(value.get("usage"))
            return self._stop(value["delta"])
        if kind == "message_stop":
            self.has_ended = self.is_closed = True
        elif kind == "error" or value.get("error"):
            raise provider_error(value)
        elif kind in ("message", None) and "content" in value:
            self.has_ended = True
            return self._message(value) + self._stop(value)
        return []

    def _message(self, message: dict[str, Any]) -> list[ModelEvent]:
        self._model = message.get("model") or ""
        self._count(message.get("usage"))
        blocks = enumerate(message.get("content") or ())
        return [event for index, block in blocks for event in self._open(index, block)]

    def _open(self, index: object, start: dict[str, Any]) -> list[ModelEvent]:
        block = self._blocks[index] = _Block(start)
        if start["type"] == "tool_use":
            return [CallDelta(start["name"], "", start.get("id") or "")]
        return self._add(block, start) if start["type"] in ("text", "thinking") else []

    def _add(self, block: _Block, delta: dict[str, Any]) -> list[ModelEvent]:
        events: list[ModelEvent] = []
        for name in _STREAMED_FIELDS:
            if piece := delta.get(name):
                block.pieces[name].append(piece)
                if name == "text":
                    events.append(TextDelta(piece))
                elif name == "thinking":
                    events.append(ReasoningDelta(piece))
                elif block.start["type"] == "tool_use":
                    events.append(CallDelta(block.start["name"], piece, block.start.get("id") or ""))
        return events

    def _stop(self, ending: dict[str, Any]) -> list[ModelEvent]:
        if not (reason := ending.get("stop_reason")):
            return []
        self.has_ended, self.is_paused, self._early_end = (
            True,
            reason == "pause_turn",
            _EARLY_ENDS.get(reason),
        )
        explanation = (ending.get("stop_details") or {}).get("explanation")
        if reason == "refusal" and explanation and not self._blocks:
            return self._open("refusal", {"type": "text", "text": explanation})
        return []

    def _count(self, usage: dict[str, Any] | None) -> None:
        if not usage:
            return
        counts = self._counts = self._counts | {name: value for name, value in usage.items() if value}
        read, written = counts.get("cache_read_input_tokens", 0), counts.get("cache_creation_input_tokens", 0)
        self._usage = Usage(
            input_tokens=int(counts.get("input_tokens", 0) + read + written),
            output_tokens=int(counts.get("output_tokens", 0)),
            cached_tokens=int(read),
            cache_write_tokens=int(written),
            reasoning_tokens=int(counts.get("output_tokens_details", {}).get("thinking_tokens") or 0),
        )

    def _parts(self) -> list[Part]:
        return [part for block in self._blocks.values() if (part := _part(block)) != Text("")]


def _part(block: _Block) -> Part:
    start = block.start
    if start["type"] == "text":
        return Text(block.whole("text"))
    if start["type"] == "thinking":
        signature = block.whole("signature")
        return Reasoning(
            block.whole("thinking"), provider_data={"signature": signature} if signature else None
        )
    raw = block.whole("partial_json")
    if start["type"] == "tool_use":
        return read_call(
            start["name"], raw or argument_text(start.get("input")), call_id=start.get("id") or ""
        )
    return Opaque(start | {"input": read_call("", raw).arguments} if raw else start)


def _without_open_searches(message: Message) -> Message:
    """A server tool's call that never got its result would be refused in every later request."""
    blocks = [part.data for part in message.parts if isinstance(part, Opaque)]
    answered = {block.get("tool_use_id") for block in blocks}
    unanswered = [b for b in blocks if b["type"] == "server_tool_use" and b.get("id") not in answered]
    kept = tuple(part for part in message.parts if not (isinstance(part, Opaque) and part.data in unanswered))
    return replace(message, parts=kept)
