"""The kinds of tool that a Responses client runs, as the plain functions that every model can call."""

from __future__ import annotations

import re
from dataclasses import dataclass

from surefoot.core.messages import ToolCall
from surefoot.core.model import TOOL_CHOICE_MODES, ToolSpec
from surefoot.gateway.failures import invalid
from surefoot.gateway.inbound import JSON, needed, objects, optional
from surefoot.models.wire import argument_text, read_call, wire_id

CALLS = ("function_call", "custom_tool_call", "tool_search_call")
SEARCH = "tool_search"

_SHORT = re.compile(r".{,64}", re.DOTALL)  # Providers refuse longer names.
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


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
