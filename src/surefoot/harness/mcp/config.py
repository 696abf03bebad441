"""Reads `mcpServers` JSON as people save it. Only `expand` looks at the environment."""

from __future__ import annotations

import json
import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from surefoot.core.errors import ConfigurationError, MissingRequirement, require
from surefoot.harness.workspace.decoding import as_text

MAX_BYTES = 1_000_000
_EXAMPLE = '{"mcpServers": {"NAME": {"command": "PROGRAM", "args": []}}}'
# Strings and comments may run to the end unclosed, which keeps the scan linear.
_STRING = r'"(?:[^"\\]|\\.?)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_FENCE = re.compile(rf"({_STRING})|^```\w*+", re.MULTILINE)  # Pasted from a README.
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[}}\]])", re.DOTALL)
_VARIABLE = re.compile(r"\$\{(?:env:(?!-))?([A-Za-z_]\w*+|input:[\w.-]*+)(?::-([^{}]*+))?\}", re.ASCII)
_TRANSPORTS = {"stdio": "command", "http": "url", "streamablehttp": "url", "sse": "url"}
_UNSUPPORTED = ("ws", "websocket")
_ALIASES = {
    "serverUrl": "url",
    "httpUrl": "url",
    "includeTools": "include",
    "excludeTools": "exclude",
    "disabledTools": "exclude",
}
_EXPANDED = ("command", "args", "env", "cwd", "url", "headers")


@contextmanager
def blaming(where: str) -> Iterator[None]:
    try:
        yield
    except MissingRequirement:
        raise
    except ConfigurationError as error:
        raise ConfigurationError(f"Cannot use {where}: {error}") from None


def read(path: str | os.PathLike[str]) -> bytes:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigurationError(f"{error.strerror}. Give the path of a JSON file.") from None
    require(len(data) <= MAX_BYTES, f"It is larger than {MAX_BYTES:,} bytes. Keep only the servers in it.")
    return data


def decode(data: bytes) -> Any:
    try:
        text = as_text(data).lstrip("\ufeff")
    except ValueError:
        raise ConfigurationError("It is not text. Save it as UTF-8.") from None
    require(text.strip(), f"It is empty. Write {_EXAMPLE}.")
    # Blanks take their place, so that errors point at the right spot.
    for pattern in (_COMMENT, _FENCE, _LAST_COMMA):
        text = pattern.sub(lambda match: match[1] or re.sub(".", " ", match[0]), text)
    try:
        return json.loads(text, object_pairs_hook=_unique, parse_float=str, parse_int=str)
    except json.JSONDecodeError as error:
        advice = " Write each \\ of a path as \\\\." if "escape" in error.msg else ""
        raise ConfigurationError(
            f"It is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}.{advice}"
        ) from None
    except RecursionError:
        raise ConfigurationError(f"It is nested too deeply. Write {_EXAMPLE}.") from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        require(found.setdefault(key, value) == value, f"It gives {key!r} twice. Remove or rename one.")
    return found


def listed(content: Any) -> dict[str, Any]:
    """Every entry by name, as it is written."""
    tops = [content, content.get("mcp")] if isinstance(content, Mapping) else []
    groups = [
        top[k] for top in tops if isinstance(top, Mapping) for k in ("mcpServers", "servers") if k in top
    ]
    if not groups and tops and any(map(_is_server, content.values())):
        # The file holds only servers, but for the likes of "$schema".
        groups = [{name: entry for name, entry in content.items() if isinstance(entry, Mapping)}]
    require(
        groups and all(isinstance(group, Mapping) for group in groups),
        f'It has no "mcpServers" object. Write {_EXAMPLE}.',
    )
    return _unique([pair for group in groups for pair in group.items()])


def _is_server(entry: Any) -> bool:
    return isinstance(entry, Mapping) and any(_ALIASES.get(key, key) in ("command", "url") for key in entry)


def servers(content: Any) -> dict[str, dict[str, Any]]:
    """The options for `MCPServer` of each server that is switched on, with variables left as they are."""
    found = {}
    for name, entry in listed(content).items():
        require(isinstance(entry, Mapping), f"Server {name!r} must be an object. Write {_EXAMPLE}.")
        entry = {_ALIASES.get(key, key): value for key, value in entry.items() if value is not None}
        for flag in ("disabled", "enabled", "trusted"):
            require(
                isinstance(entry.get(flag, False), bool),
                f'"{flag}" of server {name!r} must be true or false, without quotes.',
            )
        if entry.get("disabled") or not entry.get("enabled", True):
            continue
        if _transport(entry) in _UNSUPPORTED:
            logging.getLogger("surefoot").warning(
                "Skipped the MCP server %r, which speaks WebSocket. Give its HTTP address.", name
            )
        else:
            found[name] = _options(name, entry)
    return found


def _transport(entry: Mapping[str, Any]) -> str:
    return re.sub(r"[-_\s]", "", str(entry.get("type") or entry.get("transport") or "").lower())


def _options(name: str, entry: Mapping[str, Any]) -> dict[str, Any]:
    given = [key for key in ("command", "url") if key in entry]
    require(len(given) == 1, f'Server {name!r} needs either a "command" or a "url".')
    if kind := _transport(entry):
        needs = _TRANSPORTS.get(kind)
        require(
            needs,
            f'Server {name!r} has the type {kind!r}. Use "stdio", "http" or "sse", or set "disabled": true.',
        )
        require(needs in given, f'Server {name!r} has the type {kind!r}, so it needs a "{needs}".')
    require("envFile" not in entry, f'Server {name!r} has an "envFile", which is not read. Use "env".')
    options = {key: entry[key] for key in ("trusted", "include", "exclude", "prefix") if key in entry}
    if kind == "sse":
        options["sse"] = True
    if entry.get("oauth") is False:  # A file may forbid a sign-in, but not force a browser open.
        options["oauth"] = False
    for key in _EXPANDED:
        if key in entry:
            options[key] = _texts(
                entry[key], {"args": list, "env": Mapping, "headers": Mapping}.get(key, str)
            )
            require(
                options[key] is not None, f'"{key}" of server {name!r} must be {_FORMS.get(key, "a string")}.'
            )
    return options


_FORMS = {"args": "a list of strings", "env": "an object of strings", "headers": "an object of strings"}


def _texts(value: Any, kind: type) -> Any:
    """The value with its numbers and booleans as text, or `None` if it has another shape."""
    if kind is list and isinstance(value, list | tuple):
        items = [_texts(item, str) for item in value]
        return None if None in items else items
    if kind is Mapping and isinstance(value, Mapping):
        pairs = {key: _texts(item, str) for key, item in value.items()}
        return None if None in pairs.values() else pairs
    if kind is str and isinstance(value, str | int | float):
        return value if isinstance(value, str) else json.dumps(value)
    return None


def variables(options: Mapping[str, Any]) -> list[str]:
    """The names of the variables that `expand` would read."""
    found: list[str] = []
    _map(options, lambda text: found.extend(match[1] for match in _VARIABLE.finditer(text)))
    return list(dict.fromkeys(found))


def expand(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    def value_of(match: re.Match[str]) -> str:
        variable, default = match.groups()
        require(
            not variable.startswith("input:"),
            f"Server {name!r} uses {match[0]}, which only an editor can fill in. Use ${{VARIABLE}} instead.",
        )
        places = {"workspaceFolder": Path.cwd, "userHome": Path.home}
        value = str(places[variable]()) if variable in places else os.environ.get(variable)
        require(
            value is not None or default is not None,
            f"Server {name!r} needs the variable {variable}. Set it, or write ${{{variable}:-DEFAULT}}.",
        )
        return value or default or ""

    expanded = _map(options, lambda text: _VARIABLE.sub(value_of, text))
    return expanded | {
        key: os.path.expanduser(expanded[key]) for key in ("command", "cwd") if key in expanded
    }


def _map(options: Mapping[str, Any], change: Any) -> dict[str, Any]:
    def changed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: change(item) for key, item in value.items()}
        return [change(item) for item in value] if isinstance(value, list) else change(value)

    return {key: changed(value) if key in _EXPANDED else value for key, value in options.items()}
