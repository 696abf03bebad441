"""OpenAI Responses, as a server speaks it: reads a request, and writes or streams the reply.

The kinds of tool that a Responses client runs become the plain functions that every model can call.
"""

from __future__ import annotations

import re
import time
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

from surefoot.core.messages import Document, Image, Message, Part, Text, ToolCall, ToolResult, new_id
from surefoot.core.model import TOOL_CHOICE_MODES, Request, Response, Settings, ToolSpec, Usage
from surefoot.gateway.chat import ChatWriter
from surefoot.gateway.failures import Refusal, invalid
from surefoot.gateway.protocol import (
    JSON,
    Inbound,
    Kind,
    Piece,
    Writer,
    blocks,
    is_sealed,
    needed,
    objects,
    optional,
    seal,
    unseal,
)
from surefoot.models.wire import argument_text, dumps, read_call, wire_id

CALLS = ("function_call", "custom_tool_call", "tool_search_call")
SEARCH = "tool_search"

_SHORT = re.compile(r".{,64}", re.DOTALL)  # Providers refuse longer names.
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}

Run = list[tuple[JSON, str]]

_RESULTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
_STATELESS = "The gateway stores nothing, so it cannot look up {}. Send {}."
_WHOLE = "the whole conversation in input, with store set to false"

_CUT_SHORT = {"length": "max_output_tokens", "repetition": "max_output_tokens", "filtered": "content_filter"}
# The names of the events for a part and for its text.
_EVENTS = {
    "text": ("content_part", "output_text"),
    "reasoning": ("reasoning_summary_part", "reasoning_summary_text"),
}


@dataclass(frozen=True, slots=True)
class Tool:
    kind: str
    identity: JSON  # The name, and the namespace if there is one, as the client knows them.
    spec: ToolSpec


class Toolbox:
    """A request's tools, by the name that the model sees."""

    def __init__(self) -> None:
        self.tools: dict[str, Tool] = {}

    def add(self, holder: JSON, place: str = "", namespace: str | None = None) -> list[JSON]:
        """Takes in the holder's `tools`, and returns those that the model will be offered."""
        offered = []
        for tool, where in objects(holder, "tools", place):
            kind = needed(tool, "type", str, where)
            is_own_search = kind == SEARCH and tool.get("execution") == "client"
            if kind == "namespace" and namespace is None:
                self.add(tool, where, needed(tool, "name", str, where))
            elif kind in ("function", "custom") or is_own_search:
                self._define(kind, {"name": SEARCH} | tool if is_own_search else tool, where, namespace)
            elif kind == SEARCH or kind.startswith("web_search"):
                continue  # Deferred tools are all offered, and Codex asks for web search unbidden.
            else:
                raise invalid(
                    f"{where.rstrip('.')} is one of OpenAI's built-in tools, which the gateway does not "
                    "have. Leave it out, or offer it as a function tool."
                )
            offered.append(tool)
        return offered

    def _define(self, kind: str, tool: JSON, where: str, namespace: str | None) -> None:
        identity = {"name": needed(tool, "name", str, where)}
        if namespace:
            identity["namespace"] = namespace
        name, description = _flat_name(identity, where), optional(tool, "description", str, where) or ""
        if name in self.tools and self.tools[name].identity != identity:
            raise invalid(f"{where}name clashes with a tool in another namespace. Rename one of them.")
        if kind == "custom":
            description += '\n\nPut the whole raw text in the string argument "input".'
            grammar = optional(tool, "format", dict, where) or {}
            if definition := optional(grammar, "definition", str, f"{where}format."):
                description += f" It must match this {grammar.get('syntax')} grammar:\n{definition}"
            spec = ToolSpec(name, description.lstrip(), _FREE_TEXT)
        elif schema := optional(tool, "parameters", dict, where):
            spec = ToolSpec(name, description, schema)
        else:
            spec = ToolSpec(name, description)
        self.tools[name] = Tool(kind, identity, spec)

    def choose(self, choice: object) -> tuple[list[ToolSpec], str | None]:
        """The tools to offer under this `tool_choice`, and the choice as a setting."""
        specs = [tool.spec for tool in self.tools.values()]
        if choice is None or (isinstance(choice, str) and choice in TOOL_CHOICE_MODES):
            return specs, choice
        if isinstance(choice, dict) and choice.get("type") in ("function", "custom"):
            return specs, _flat_name(choice, "tool_choice.")
        if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
            listed = objects(choice, "tools", "tool_choice.")
            names = {_flat_name(tool, where) for tool, where in listed if "name" in tool}
            mode = optional(choice, "mode", str, "tool_choice.")
            return [spec for spec in specs if spec.name in names], mode
        raise invalid(
            "tool_choice must be auto, none, required, allowed_tools, or a function or custom tool. "
            "The gateway has none of OpenAI's built-in tools."
        )


def call_from(item: JSON, where: str) -> ToolCall:
    """An earlier call, whose tool need not be on offer any more."""
    call_id = needed(item, "call_id", str, where)
    name = SEARCH if item["type"] == "tool_search_call" else _flat_name(item, where)
    if item["type"] == "custom_tool_call":
        return ToolCall(name, {"input": needed(item, "input", str, where)}, id=call_id)
    return read_call(name, argument_text(item.get("arguments")), call_id=call_id)


def _flat_name(holder: JSON, where: str) -> str:
    name, namespace = needed(holder, "name", str, where), optional(holder, "namespace", str, where)
    if namespace in (None, "", "functions"):  # That one is the default namespace.
        return name
    flat = f"{namespace}__{name}"
    return flat if _SHORT.fullmatch(flat) else f"{wire_id(flat, _SHORT)}_{flat[-54:]}"


class ResponsesInbound(Inbound):
    api = "translated"  # No model speaks this, so the client's JSON is never sent on as it is.
    relayed_headers = ()
    schema_field = "text"

    def __init__(self, body: JSON) -> None:
        _refuse_state(body)
        given = body.get("input")
        if not (given and isinstance(given, str | list)):
            raise invalid("input must be a string or a list of items, and not empty.")
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        super().__init__(body | {"messages": items})
        self.toolbox = Toolbox()
        self.offered = self.toolbox.add(body)
        self._instructions = [optional(body, "instructions", str) or ""]
        readers = {"assistant": self._reply, "tool": self._results, "other": self._others}
        for side, run in groupby(objects({"input": items}, "input"), lambda pair: _side(pair[0])):
            readers[side](list(run))
        tools, choice = self.toolbox.choose(body.get("tool_choice"))
        instructions = "\n\n".join(filter(None, self._instructions))
        self._accept(
            Request(
                messages=self._messages,
                tools=tools,
                instructions=instructions,
                settings=self._settings(choice),
                output_schema=self._schema(),
            )
        )

    def _others(self, run: Run) -> None:
        for item, where in run:
            kind = optional(item, "type", str, where)
            if kind == "additional_tools":
                self.toolbox.add(item, where)
            elif kind == "item_reference" or (kind is None and "id" in item and "role" not in item):
                raise invalid(_STATELESS.format(f"the item that {where}id names", _WHOLE))
            elif kind in (None, "message"):
                self._message(item, where)
            else:
                raise _untranslatable(where)

    def _message(self, item: JSON, where: str) -> None:
        role, parts = needed(item, "role", str, where), self._content(item, "content", where)
        if role == "user":
            self._messages.append(Message("user", _paragraphs(parts)))
        elif role not in ("system", "developer"):
            raise invalid(f"{where}role must be user, assistant, system or developer.")
        elif self._messages:  # Many chat templates refuse a system message anywhere but first.
            self._messages.append(Message("user", _paragraphs(parts), origin="harness"))
        else:
            self._instructions += [part.text for part in parts if isinstance(part, Text)]

    def _reply(self, run: Run) -> None:
        """The items of one reply are one message."""
        parts: list[Part] = []
        sealed = None
        for item, where in run:
            if item.get("type") in CALLS:
                parts.append(call_from(item, where))
            elif item.get("type") in (None, "message"):
                parts += self._content(item, "content", where)
            elif is_sealed(item.get("encrypted_content")):
                sealed = item["encrypted_content"]
        if parts:
            message = Message("assistant", _paragraphs(parts))
            self._messages.append(unseal(message, sealed) if sealed else message)

    def _results(self, run: Run) -> None:
        names, results, media = self._call_names(), [], []
        for item, where in run:
            call_id, parts = needed(item, "call_id", str, where), self._content(item, "output", where)
            if item["type"] == "tool_search_output":
                known = len(tools := self.toolbox.tools)
                self.toolbox.add(item, where)
                found = ", ".join(sorted(islice(reversed(tools), len(tools) - known)))
                parts = [Text(f"You can now call: {found}." if found else "No further tools were found.")]
            text = "\n".join(part.text for part in parts if isinstance(part, Text))
            results.append(ToolResult(call_id=call_id, name=names.get(call_id, "tool"), content=text))
            media += [part for part in parts if not isinstance(part, Text)]
        self._messages.append(Message("tool", tuple(results)))
        if media:
            self._messages.append(Message("user", tuple(media), origin="harness"))

    def _content(self, item: JSON, name: str, place: str) -> list[Part]:
        parts: list[Part] = []
        for block, where in blocks(item, name, place):
            kind = block.get("type")
            if kind in ("text", "input_text", "output_text", "refusal"):
                parts.append(Text(needed(block, "refusal" if kind == "refusal" else "text", str, where)))
            elif block.get("file_id"):
                raise invalid(_STATELESS.format(f"{where}file_id", "the file's data or URL"))
            elif kind == "input_image":
                parts += self._file(Image, needed(block, "image_url", str, where), where)
            elif kind == "input_file":
                source = optional(block, "file_url", str, where) or needed(block, "file_data", str, where)
                filename = optional(block, "filename", str, where) or "document.pdf"
                parts += self._file(Document, source, where, name=filename)
            else:
                raise _untranslatable(where)
        return parts

    def _file(self, kind: type[Image | Document], source: str, where: str, **named: Any) -> list[Part]:
        """`source` is a URL, a data URL or bare base64."""
        header, is_encoded, data = source.partition(";base64,")
        if is_encoded and header.startswith("data:"):
            return self._media(kind, data, where, media_type=header[5:].partition(";")[0], **named)
        return [kind(url=source, **named)] if ":" in source else self._media(kind, source, where, **named)

    def _settings(self, choice: str | None) -> Settings:
        body = self.body
        if (limit := optional(body, "max_output_tokens", int)) is not None and limit < 1:
            raise invalid("max_output_tokens must be 1 or more.")
        return Settings(
            temperature=optional(body, "temperature", float),
            top_p=optional(body, "top_p", float),
            max_tokens=limit,
            reasoning_effort=optional(optional(body, "reasoning", dict) or {}, "effort", str, "reasoning."),
            tool_choice=choice,
            parallel_tool_calls=optional(body, "parallel_tool_calls", bool),
        )

    def _schema(self) -> JSON | None:
        wanted = optional(optional(self.body, "text", dict) or {}, "format", dict, "text.") or {}
        if wanted.get("type") == "json_schema":
            return needed(wanted, "schema", dict, "text.format.")
        return {"type": "object"} if wanted.get("type") == "json_object" else None


def _refuse_state(body: JSON) -> None:
    if body.get("previous_response_id"):
        raise Refusal(400, "previous_response_not_found", _STATELESS.format("previous_response_id", _WHOLE))
    if body.get("conversation"):
        raise invalid(_STATELESS.format("conversation", _WHOLE))
    if body.get("prompt"):
        raise invalid(_STATELESS.format("prompt", "its text as instructions"))
    if body.get("background"):
        raise invalid("The gateway stores nothing, so it cannot answer in the background. Stream instead.")


def _side(item: JSON) -> str:
    kind = item.get("type")
    if kind in _RESULTS:
        return "tool"
    # The traces of a hosted search, in a conversation that began elsewhere, are passed over.
    is_reply = kind in (*CALLS, "reasoning", "web_search_call") or item.get("role") == "assistant"
    return "assistant" if is_reply else "other"


def _paragraphs(parts: list[Part]) -> tuple[Part, ...]:
    spaced: list[Part] = []
    for part in parts:
        follows_text = spaced and isinstance(spaced[-1], Text)
        spaced.append(Text(f"\n\n{part.text}") if follows_text and isinstance(part, Text) else part)
    return tuple(spaced)


def _untranslatable(where: str) -> Refusal:
    return invalid(f"The gateway cannot translate the type of {where.rstrip('.')}. Leave it out.")


class ResponsesWriter(Writer):
    """A reply has at most one message, since some clients take only the last one for the answer."""

    def __init__(self, inbound: Inbound, model: str) -> None:
        assert isinstance(inbound, ResponsesInbound)
        super().__init__(inbound, model)
        self._tools, body = inbound.toolbox.tools, inbound.body
        self._head: JSON = {
            "id": new_id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "error": None,
            "incomplete_details": None,
            "store": False,
            "tools": inbound.offered,
            "tool_choice": body.get("tool_choice") or "auto",
            "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
            **{name: body.get(name) for name in ("metadata", "temperature", "top_p", "max_output_tokens")},
        }
        self._sequence = 0
        self._output: list[JSON] = []  # The items that are done.
        self._open: Kind | None = None
        self._item: JSON = {}
        self._said: list[str] = []
        self._afterthoughts: list[str] = []  # Reasoning that came once the message had begun.

    def _observe(self, value: JSON) -> None:
        """Nothing is relayed."""

    def _replay(self, piece: Piece) -> None:
        self._write(piece.kind, piece.text)

    def _write(self, kind: Kind, text: str) -> None:
        if kind == "reasoning" and self._open == "text":
            self._afterthoughts.append(text)
            return
        if self._open != kind:
            self._close()
            self._open_item(kind)
        self._said.append(text)
        self._text_event(kind, "delta", delta=text)

    def _open_item(self, kind: Kind) -> None:
        if kind == "text":
            message = {"id": new_id("msg"), "type": "message", "role": "assistant", "content": []}
            self._add(message | {"status": "in_progress"})
        else:
            self._add(_reasoning())
        self._open, self._said = kind, []
        self._event(f"response.{_EVENTS[kind][0]}.added", **self._place(kind), part=_part(kind, ""))

    def _close(self, status: str = "completed", **fields: str) -> None:
        if not (kind := self._open):
            return
        part = _part(kind, "".join(self._said))
        self._text_event(kind, "done", text=part["text"])
        self._event(f"response.{_EVENTS[kind][0]}.done", **self._place(kind), part=part)
        content: JSON = {"content": [part], "status": status} if kind == "text" else {"summary": [part]}
        self._done(self._item | content | fields)
        self._open = None

    def _text_event(self, kind: Kind, stage: str, **fields: object) -> None:
        if kind == "text":
            fields["logprobs"] = []
        self._event(f"response.{_EVENTS[kind][1]}.{stage}", **self._place(kind), **fields)

    def _place(self, kind: Kind | None = None) -> JSON:
        place = {"item_id": self._item["id"], "output_index": len(self._output)}
        if kind:
            place["content_index" if kind == "text" else "summary_index"] = 0
        return place

    def _add(self, item: JSON) -> None:
        self._item = item
        self._event("response.output_item.added", output_index=len(self._output), item=item)

    def _done(self, item: JSON) -> None:
        self._event("response.output_item.done", output_index=len(self._output), item=item)
        self._output.append(item)

    def _event(self, kind: str, **fields: object) -> None:
        if not self._inbound.is_stream:
            return
        if not self._sequence and kind != "response.created":
            for opening in ("response.created", "response.in_progress"):
                self._event(opening, response=self._response("in_progress", usage=None))
        event = {"type": kind, "sequence_number": self._sequence, **fields}
        self._out.append(b"event: %s\ndata: %s\n\n" % (kind.encode(), dumps(event)))
        self._sequence += 1

    def _response(self, status: str, **fields: object) -> JSON:
        usage = self._total or self._usage_of(Usage())
        return (
            self._head
            | {"model": self._model, "status": status, "output": self._output, "usage": usage}
            | fields
        )

    def finish(self, response: Response) -> None:
        ended = self._end(response, seal(response.message))
        self._event(f"response.{ended['status']}", response=ended)

    def whole(self, response: Response) -> JSON:
        self.say("reasoning", response.message.reasoning)
        self._end_reasoning(seal(response.message))
        self.say("text", response.text)
        return self._end(response, None)

    def _end(self, response: Response, sealed: str | None) -> JSON:
        reason = None if response.calls else _CUT_SHORT.get(response.finish_reason)
        status = "incomplete" if reason else "completed"
        if self._open == "text":
            self._close(status)
            self.say("reasoning", "".join(self._afterthoughts))
        self._end_reasoning(sealed)
        for call in response.calls:
            self._call(call)
        return self._response(status, incomplete_details={"reason": reason} if reason else None)

    def _end_reasoning(self, sealed: str | None) -> None:
        if not sealed:
            self._close()
        elif self._open:
            self._close(encrypted_content=sealed)
        else:
            self._add(_reasoning() | {"encrypted_content": sealed})
            self._done(self._item)

    def _call(self, call: ToolCall) -> None:
        tool = self._tools.get(call.name)
        kind, identity = (tool.kind, tool.identity) if tool else ("function", {"name": call.name})
        item: JSON = {"call_id": call.id, "status": "in_progress"}
        if kind == "tool_search":
            item |= {"id": new_id("tsc"), "type": "tool_search_call", "execution": "client"}
            self._add(item | {"arguments": call.arguments})
            self._done(self._item | {"status": "completed"})
            return
        if kind == "custom":
            item |= {"id": new_id("ctc"), "type": "custom_tool_call", **identity}
            field, value = "input", argument_text(call.arguments.get("input"))
        else:
            item |= {"id": new_id("fc"), "type": "function_call", **identity}
            field, value = "arguments", dumps(call.arguments).decode()
        self._add(item | {field: ""})
        self._event(f"response.{item['type']}_{field}.delta", **self._place(), delta=value)
        self._event(f"response.{item['type']}_{field}.done", **self._place(), **{field: value})
        self._done(item | {field: value, "status": "completed"})

    def _usage_of(self, usage: Usage) -> JSON:
        cache = {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens}
        return {
            "input_tokens": usage.input_tokens,
            "input_tokens_details": cache,
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.total_tokens,
        }

    @staticmethod
    def error(refusal: Refusal) -> JSON:
        return ChatWriter.error(refusal)

    def fail(self, refusal: Refusal) -> None:
        # The SDK raises only at an event with an `error` object. A failed response has few codes.
        self._event("error", code=refusal.code, message=str(refusal), param=None, **self.error(refusal))
        code = "invalid_prompt" if refusal.status < 500 else "server_error"
        error = {"code": "rate_limit_exceeded" if refusal.status == 429 else code, "message": str(refusal)}
        self._event("response.failed", response=self._response("failed", error=error))


def _reasoning() -> JSON:
    return {"id": new_id("rs"), "type": "reasoning", "summary": []}


def _part(kind: Kind, text: str) -> JSON:
    if kind == "text":
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    return {"type": "summary_text", "text": text}
