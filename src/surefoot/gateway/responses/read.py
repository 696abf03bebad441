"""Reads a Responses request."""

from __future__ import annotations

from itertools import groupby, islice
from typing import Any

from surefoot.core.messages import Document, Image, Message, Part, Text, ToolResult
from surefoot.core.model import Request, Settings
from surefoot.gateway.failures import Refusal, invalid
from surefoot.gateway.inbound import JSON, Inbound, blocks, needed, objects, optional
from surefoot.gateway.responses.tools import CALLS, Toolbox, call_from
from surefoot.gateway.sealed import is_sealed, unseal

Run = list[tuple[JSON, str]]

_RESULTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
_STATELESS = "The gateway stores nothing, so it cannot look up {}. Send {}."
_WHOLE = "the whole conversation in input, with store set to false"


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
