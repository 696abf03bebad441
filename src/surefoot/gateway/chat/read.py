"""Reads a Chat Completions request."""

from __future__ import annotations

from itertools import groupby
from typing import Any

from surefoot.core.messages import Document, Image, Message, Part, Text, ToolResult
from surefoot.core.model import TOOL_CHOICE_MODES, Request, Settings, ToolSpec
from surefoot.gateway.failures import invalid
from surefoot.gateway.inbound import JSON, Inbound, blocks, needed, objects, optional, strings
from surefoot.gateway.sealed import is_sealed, unseal
from surefoot.models.wire import argument_text, read_call


class ChatInbound(Inbound):
    api = "chat"
    relayed_headers = ("openai-beta",)
    schema_field = "response_format"

    def __init__(self, body: JSON) -> None:
        super().__init__(body)
        if optional(body, "n", int) not in (None, 1):
            raise invalid(
                "The gateway checks one reply for each request, so n must be 1. Send more requests."
            )
        self.foreign += [name for name in ("functions", "audio", "web_search_options") if body.get(name)]
        optional(body, "stream_options", dict)
        self._instructions: list[str] = []
        for is_tool, run in groupby(objects(body, "messages"), lambda item: item[0].get("role") == "tool"):
            if is_tool:
                self._results(list(run))
            else:
                for raw, where in run:
                    self._message(raw, where)
        self._accept(
            Request(
                messages=self._messages,
                tools=self._tools(),
                instructions="\n\n".join(self._instructions),
                settings=self._settings(),
                output_schema=self._schema(),
            )
        )

    def _message(self, raw: JSON, where: str) -> None:
        role, parts = needed(raw, "role", str, where), self._content(raw, where)
        if role in ("system", "developer"):
            message = Message("system", tuple(parts))
            if not self.history:
                self.preamble.append(raw)
                self._instructions.append(_text(parts))
                return
        elif role == "assistant":
            message = Message("assistant", (*parts, *self._calls(raw, where)))
            for detail, _ in objects(raw, "reasoning_details", where):
                if is_sealed(detail.get("data")):
                    message = unseal(message, detail["data"])
                    raw = {name: value for name, value in raw.items() if name != "reasoning_details"}
        else:
            message = Message("user", tuple(parts))
            if role != "user":
                self.foreign.append(f"{where}role")
        self.history.append(raw)
        self._keep(message, raw)

    def _results(self, run: list[tuple[JSON, str]]) -> None:
        names, results, media = self._call_names(), [], []
        for raw, where in run:
            call_id, parts = needed(raw, "tool_call_id", str, where), self._content(raw, where)
            results.append(ToolResult(call_id=call_id, name=names.get(call_id, "tool"), content=_text(parts)))
            media += [part for part in parts if not isinstance(part, Text)]
            self.history.append(raw)
        self._messages.append(Message("tool", tuple(results)))
        if media:
            self._messages.append(Message("user", tuple(media), origin="harness"))

    def _content(self, raw: JSON, place: str) -> list[Part]:
        parts: list[Part] = []
        for block, where in blocks(raw, "content", place):
            kind = block.get("type")
            if kind in ("text", "refusal"):
                parts.append(Text(needed(block, kind, str, where)))
            elif kind == "image_url":
                image = block if isinstance(block.get(kind), str) else needed(block, kind, dict, where)
                url = image.get(kind) or needed(image, "url", str, f"{where}image_url.")
                parts += self._from_url(Image, str(url), where)
            elif kind == "file" and (file := needed(block, kind, dict, where)).get("file_data"):
                name = optional(file, "filename", str, where) or "document.pdf"
                parts += self._from_url(Document, needed(file, "file_data", str, where), where, name=name)
            else:
                self.foreign.append(where.rstrip("."))
        return parts

    def _from_url(self, kind: type[Image | Document], url: str, where: str, **named: Any) -> list[Part]:
        if not url.startswith("data:"):
            return [Image(url=url)] if kind is Image else self._media(kind, url, where, **named)
        header, _, data = url.partition(",")
        if not header.endswith(";base64"):
            return [kind(url=url, **named)]
        return self._media(kind, data, where, media_type=header[5:].partition(";")[0], **named)

    def _calls(self, raw: JSON, place: str) -> list[Part]:
        calls: list[Part] = []
        for call, where in objects(raw, "tool_calls", place):
            if call.get("type") not in (None, "function"):
                self.foreign.append(where.rstrip("."))
                continue
            function = needed(call, "function", dict, where)
            name, arguments = needed(function, "name", str, f"{where}function."), function.get("arguments")
            calls.append(read_call(name, argument_text(arguments), call_id=needed(call, "id", str, where)))
        return calls

    def _tools(self) -> list[ToolSpec]:
        tools = []
        for tool, where in objects(self.body, "tools"):
            if tool.get("type") not in (None, "function"):
                self.foreign.append(where.rstrip("."))
                continue
            function, where = needed(tool, "function", dict, where), f"{where}function."
            description = optional(function, "description", str, where) or ""
            schema = optional(function, "parameters", dict, where) or {"type": "object", "properties": {}}
            tools.append(ToolSpec(needed(function, "name", str, where), description, schema))
        return tools

    def _settings(self) -> Settings:
        body = self.body
        return Settings(
            temperature=optional(body, "temperature", float),
            top_p=optional(body, "top_p", float),
            max_tokens=optional(body, "max_completion_tokens", int) or optional(body, "max_tokens", int),
            stop=strings(body, "stop"),
            seed=optional(body, "seed", int),
            reasoning_effort=optional(body, "reasoning_effort", str),
            tool_choice=self._tool_choice(),
            parallel_tool_calls=optional(body, "parallel_tool_calls", bool),
        )

    def _tool_choice(self) -> str | None:
        choice = self.body.get("tool_choice")
        if choice is None or choice in TOOL_CHOICE_MODES:
            return choice
        if isinstance(choice, dict) and choice.get("type") == "function":
            return needed(
                needed(choice, "function", dict, "tool_choice."), "name", str, "tool_choice.function."
            )
        self.foreign.append("tool_choice")
        return None

    def _schema(self) -> JSON | None:
        wanted = optional(self.body, "response_format", dict) or {}
        if wanted.get("type") not in ("json_schema", "json_object"):
            return None
        described = optional(wanted, "json_schema", dict, "response_format.") or {}
        return optional(described, "schema", dict, "response_format.json_schema.") or {"type": "object"}


def _text(parts: list[Part]) -> str:
    return "\n".join(part.text for part in parts if isinstance(part, Text))
