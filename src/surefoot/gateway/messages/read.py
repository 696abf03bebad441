"""Reads a Messages request."""

from __future__ import annotations

import re
from typing import Any

from surefoot.core.messages import Document, Image, Message, Part, Text, ToolCall, ToolResult
from surefoot.core.model import Request, Settings, ToolSpec
from surefoot.gateway.failures import invalid
from surefoot.gateway.inbound import JSON, Inbound, blocks, needed, objects, optional, strings
from surefoot.gateway.sealed import is_sealed, unseal

# Signs thinking that no model signed. A provider would refuse such a block, so it is never sent on.
UNSIGNED = "surefoot.unsigned"
# Claude Code opens its prompt with this. It differs in each request, and only Anthropic's API takes it out.
_BILLING = re.compile(r"\Ax-anthropic-billing-header:(?: *[\w-]+=[^;\s]*;?)*\s*")


class MessagesInbound(Inbound):
    api = "messages"
    relayed_headers = ("anthropic-beta",)
    schema_field = "output_config"

    def __init__(self, body: JSON) -> None:
        super().__init__(body)
        self.foreign += [name for name in ("mcp_servers", "container") if body.get(name)]
        for raw, where in objects(body, "messages"):
            role = needed(raw, "role", str, where)
            if role not in ("user", "assistant", "system"):
                raise invalid(f"{where}role must be user or assistant.")
            (self._assistant if role == "assistant" else self._user)(raw, where)
        system = [block["text"] for block in _without_billing(body)]
        wanted = optional(optional(body, "output_config", dict) or {}, "format", dict, "output_config.") or {}
        self._accept(
            Request(
                messages=self._messages,
                tools=self._tools(),
                instructions="\n\n".join(system),
                settings=self._settings(),
                output_schema=optional(wanted, "schema", dict, "output_config.format."),
            )
        )

    def for_model(self, body: JSON) -> JSON:
        if "claude" in str(body.get("model")).lower():
            return body
        # The chat templates of other models often refuse a system message after the start.
        messages = [
            {"role": "user", "content": raw["content"]} if raw["role"] == "system" else raw
            for raw in body["messages"]
            if raw["role"] != "system" or raw.get("content")
        ]
        body = body | {"messages": messages}
        if any(_BILLING.match(block["text"]) for block, _ in blocks(body, "system")):
            body["system"] = _without_billing(body)
        return body

    def _assistant(self, raw: JSON, place: str) -> None:
        parts: list[Part] = []
        sealed, kept = None, []
        for block, where in blocks(raw, "content", place):
            if is_sealed(block.get("data")):
                sealed = block["data"]
            elif block.get("signature") != UNSIGNED:
                kept.append(block)
            if block.get("type") == "tool_use":
                name, arguments = needed(block, "name", str, where), needed(block, "input", dict, where)
                parts.append(ToolCall(name, arguments, id=needed(block, "id", str, where)))
            elif block.get("type") not in ("thinking", "redacted_thinking"):
                parts += self._part(block, where)
        if isinstance(raw.get("content"), list):
            raw = raw | {"content": kept}
        message = Message("assistant", tuple(parts))
        self.history.append(raw)
        self._keep(unseal(message, sealed) if sealed else message, raw)

    def _user(self, raw: JSON, place: str) -> None:
        self.history.append(raw)
        names, results, parts = self._call_names(), [], []
        for block, where in blocks(raw, "content", place):
            if block.get("type") != "tool_result":
                parts += self._part(block, where)
                continue
            call_id = needed(block, "tool_use_id", str, where)
            inner = [part for item, at in blocks(block, "content", where) for part in self._part(item, at)]
            parts += [part for part in inner if not isinstance(part, Text)]  # A result holds only text.
            result = ToolResult(
                call_id=call_id,
                name=names.get(call_id, "tool"),
                content="\n".join(part.text for part in inner if isinstance(part, Text)),
                error="ToolError" if block.get("is_error") else None,
            )
            results.append(result)
        message = Message(raw["role"], _spaced(parts))
        if results:
            self._messages += [Message("tool", tuple(results)), *([message] if parts else [])]
        else:
            self._keep(message, raw)

    def _part(self, block: JSON, where: str) -> list[Part]:
        if block.get("type") == "text":
            return [Text(needed(block, "text", str, where))]
        if block.get("type") in ("image", "document"):
            kind = Image if block["type"] == "image" else Document
            source, inside = needed(block, "source", dict, where), f"{where}source."
            title = optional(block, "title", str, where)
            named: dict[str, Any] = {"name": title} if title and kind is Document else {}
            if source.get("type") == "url":
                return [kind(url=needed(source, "url", str, inside), **named)]
            if source.get("type") == "text":
                return [Text(needed(source, "data", str, inside))]
            if source.get("type") == "base64":
                named["media_type"] = needed(source, "media_type", str, inside)
                return self._media(kind, needed(source, "data", str, inside), where, **named)
        self.foreign.append(where.rstrip("."))
        return []

    def _tools(self) -> list[ToolSpec]:
        tools = []
        for tool, where in objects(self.body, "tools"):
            if tool.get("type") in (None, "custom"):
                name, schema = needed(tool, "name", str, where), needed(tool, "input_schema", dict, where)
                tools.append(ToolSpec(name, optional(tool, "description", str, where) or "", schema))
            else:  # One of Anthropic's own, whose schema only the model knows.
                self.foreign.append(where.rstrip("."))
                if own := optional(tool, "name", str, where):
                    tools.append(ToolSpec(own))
        return tools

    def _settings(self) -> Settings:
        body = self.body
        choice = optional(body, "tool_choice", dict) or {}
        mode = optional(choice, "type", str, "tool_choice.")
        if mode not in (None, "auto", "none", "any", "tool"):
            raise invalid("tool_choice.type must be auto, none, any or tool.")
        if mode == "tool":
            mode = needed(choice, "name", str, "tool_choice.")
        return Settings(
            temperature=optional(body, "temperature", float),
            top_p=optional(body, "top_p", float),
            max_tokens=optional(body, "max_tokens", int),
            stop=strings(body, "stop_sequences"),
            tool_choice="required" if choice.get("type") == "any" else mode,
            parallel_tool_calls=False if choice.get("disable_parallel_tool_use") else None,
        )


def _without_billing(body: JSON) -> list[JSON]:
    """The blocks of the system prompt."""
    return [
        block | {"text": text}
        for block, where in blocks(body, "system")
        if (text := _BILLING.sub("", needed(block, "text", str, where)))
    ]


def _spaced(parts: list[Part]) -> tuple[Part, ...]:
    """Blocks of text are separate paragraphs, while neighbouring parts are joined as they are."""
    return tuple(
        Text(f"\n\n{part.text}")
        if index and isinstance(part, Text) and isinstance(parts[index - 1], Text)
        else part
        for index, part in enumerate(parts)
    )
