"""A server's tools as it lists them, and the names and specs that they get here."""

from __future__ import annotations

import copy
import hashlib
import itertools
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from surefoot.core.model import ToolSpec
from surefoot.core.tools import Tool
from surefoot.harness.mcp.schemas import check, salvage


def mend(listed: list[Any]) -> list[dict[str, Any]]:
    """Keep what is used, in a form that the SDK accepts: it refuses a whole page for one odd tool."""
    return [_mended(one) for one in listed if isinstance(one, dict) and isinstance(one.get("name"), str)]


def _mended(listed: dict[str, Any]) -> dict[str, Any]:
    schema, hints, description = (listed.get(key) for key in ("inputSchema", "annotations", "description"))
    hints = hints if isinstance(hints, dict) else {}
    return {
        "name": listed["name"],
        "description": description if isinstance(description, str) else "",
        "inputSchema": schema | {"type": "object"} if _has_shape(schema) else salvage(schema),  # type: ignore[operator]
        "annotations": {hint: hints.get(hint) is True for hint in ("readOnlyHint", "idempotentHint")},
    }


def _has_shape(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    properties, required = schema.get("properties", {}), schema.get("required", [])
    return (
        isinstance(properties, dict)
        and all(isinstance(item, dict | bool) for item in properties.values())
        and isinstance(required, list)
        and all(isinstance(item, str) for item in [*required, schema.get("$schema", "")])
    )


def names_for(wanted: str) -> Iterator[str]:
    """Names that providers take, best first."""
    legal = re.sub(r"[^A-Za-z0-9_-]+", "_", wanted)
    legal = legal if re.match("[A-Za-z_]", legal) else f"_{legal}"
    if len(legal) <= 64:
        yield legal
    short = legal if len(legal) <= 57 else f"{legal[:20]}_{legal[-36:]}"
    for attempt in itertools.count():
        yield f"{short}_{hashlib.sha256(ascii((wanted, attempt)).encode()).hexdigest()[:6]}"


def make_tool(
    listed: Mapping[str, Any], function: Callable[..., Any], *, trusted: bool, timeout: float | None
) -> Tool:
    schema, hints = listed["inputSchema"], listed["annotations"]

    def checked_by(parameters: Mapping[str, Any]) -> Tool:
        return Tool(
            function,
            spec=ToolSpec("unnamed", listed["description"], parameters),
            approval=not trusted,
            read_only=trusted and hints["readOnlyHint"],
            idempotent=trusted and hints["idempotentHint"],
            timeout=timeout,
        )

    try:
        check(schema, schema)
        return checked_by(schema)
    except Exception as error:  # Whatever is wrong with it, the server checks its own arguments.
        logging.getLogger("surefoot").debug("MCP tool %r has an odd schema: %s", listed["name"], error)
    made = checked_by({})
    made.spec = replace(made.spec, parameters=salvage(schema))
    return made


def named(tool: Tool, name: str) -> Tool:
    renamed = copy.copy(tool)
    renamed.spec = replace(tool.spec, name=name)
    return renamed
