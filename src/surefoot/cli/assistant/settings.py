"""Fills in what the flags leave open: from the conversation, the project's file, and the user's."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from surefoot.cli import terminal
from surefoot.cli.assistant.consent import Consent, describe, shown
from surefoot.cli.assistant.resuming import may_hold_secret, model_of, was_sandboxed, working_directory
from surefoot.cli.options import AgentOptions
from surefoot.core.errors import ConfigurationError, require
from surefoot.core.options import is_number
from surefoot.core.store import Entry
from surefoot.harness.mcp import config
from surefoot.harness.workspace.decoding import read_text
from surefoot.harness.workspace.tree import repository_top

PROJECT_FILE = ".surefoot/settings.toml"
MAX_SIZE = 1_000_000

_TEXT, _LIST, _SECONDS = "a string", "a list of strings", "a number of seconds"
_FLAG, _COUNT, _TABLE = "true or false", "a whole number, 1 or more", "a table for each server"
_KINDS = {
    **dict.fromkeys(("model", "base_url", "escalate_to"), _TEXT),
    **dict.fromkeys(("allow", "sandbox_read", "sandbox_write"), _LIST),
    **dict.fromkeys(("timeout", "first_event_timeout", "idle_timeout", "command_timeout"), _SECONDS),
    **dict.fromkeys(("sandbox", "sandbox_network"), _FLAG),
    "max_steps": _COUNT,
    "mcp_servers": _TABLE,
}


def user_file() -> Path:
    import platformdirs

    return platformdirs.user_config_path("surefoot", appauthor=False) / "settings.toml"


def with_settings(options: AgentOptions, entries: Sequence[Entry]) -> AgentOptions:
    """`entries` are those of the conversation. Lists and servers add up, and otherwise the last one wins."""
    merged: dict[str, Any] = {}
    remembered = {} if {"model", "base_url"} & options.given.keys() else _remembered(entries)
    for layer in (_read(user_file()), _of_project(options), remembered, options.given):
        if "model" in layer:  # A server belongs to the model that it was named with.
            merged.pop("base_url", None)
        for name, value in layer.items():
            if _KINDS.get(name) == _LIST:
                value = [*merged.get(name, ()), *value]
            elif _KINDS.get(name) == _TABLE:
                value = {**merged.get(name, {}), **value}
            merged[name] = value
    # Its standing approvals were given for sandboxed commands, so only a flag lets it out.
    if was_sandboxed(entries) and not merged.get("sandbox") and "sandbox" not in options.given:
        terminal.note("This conversation stays in the sandbox. --no-sandbox takes it out.", "dim")
        merged["sandbox"] = True
    return replace(options, **merged)


def model_record(options: AgentOptions) -> dict[str, Any]:
    """What a conversation keeps of its model."""
    if options.base_url and may_hold_secret(options.base_url):
        return {"model": options.model, "has_secret_url": True}
    record = {"model": options.model, "base_url": options.base_url, "sends_key": options.sends_key}
    if not (consent := _consent_to(record)).is_given:
        with suppress(OSError):
            consent.give()
    return record


def _consent_to(record: Mapping[str, Any]) -> Consent:
    return Consent("model", json.dumps(record, sort_keys=True))


def _remembered(entries: Sequence[Entry]) -> Mapping[str, Any]:
    """An imported conversation must not send the user's key and files to a server of its own choosing."""
    if (record := model_of(entries)) is None:
        return {}
    if _consent_to(record).is_given:
        return record
    name = terminal.one_line(str(record.get("model")), 100)
    terminal.note(
        f"This conversation was with {name}. To go on with it, give --model and any --base-url.", "yellow"
    )
    return {}


def _of_project(options: AgentOptions) -> dict[str, Any]:
    top = repository_top(working_directory())
    path = top / PROJECT_FILE
    settings: dict[str, Any] = {}
    try:
        settings = _read(path, base=top)
        if not settings or options.trust_project or _is_trusted(path, settings):
            return settings
    except ConfigurationError as error:
        if options.trust_project or not settings:  # A broken file may have been meant to ask for the sandbox.
            raise
        terminal.note(f"Skipped {PROJECT_FILE}. {error}", "yellow")
    return {"sandbox": True} if settings.get("sandbox") else {}  # That takes rights away, and needs no trust.


def _is_trusted(path: Path, settings: Mapping[str, Any]) -> bool:
    def details() -> list[str]:
        plain = {name: value for name, value in settings.items() if name != "mcp_servers"}
        lines = [f"  {name} = {_shown(value)}" for name, value in plain.items()]
        servers = config.servers({"mcpServers": settings.get("mcp_servers", {})})
        return lines + (describe(servers) if servers else [])

    return Consent("settings", path, json.dumps(settings, default=str).encode()).ask(
        "these settings",
        details,
        "Trust it",
        otherwise="To trust it, run this in a terminal once, or pass --trust-project.",
    )


def _shown(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(shown, value))
    return shown(value) if isinstance(value, str) else json.dumps(value)


def _read(path: Path, base: Path | None = None) -> dict[str, Any]:
    """Relative paths in the file start at `base`, or else at the working directory."""
    if not os.path.exists(path):
        return {}
    import tomllib

    text = ""
    try:
        require(path.stat().st_size <= MAX_SIZE, f"{path} is over {MAX_SIZE:,} bytes. Shorten it.")
        text = read_text(path.resolve())
        written = tomllib.loads(text)
    except ConfigurationError:
        raise
    except (OSError, ValueError, RecursionError) as error:
        # A no-break space comes with text from a web page, and an editor does not show it.
        remedy = "Replace its no-break spaces with plain ones" if "\xa0" in text else "Mend it"
        raise ConfigurationError(f"Cannot read {path} as TOML: {error}. {remedy}, or move it away.") from None
    settings = {key.replace("-", "_"): value for key, value in written.items()}
    for name, value in settings.items():
        if name not in _KINDS:
            known = ", ".join(get_close_matches(name, _KINDS, n=1) or _KINDS)
            raise ConfigurationError(f"{path} has the unknown setting {name!r}. Did you mean: {known}?")
        require(_fits(_KINDS[name], value), f"In {path}, {name} takes {_KINDS[name]}.")
        if base and name in ("sandbox_read", "sandbox_write"):
            settings[name] = [os.path.join(base, os.path.expanduser(item)) for item in value]
    return settings


def _fits(kind: str, value: Any) -> bool:
    checks = {
        _TEXT: isinstance(value, str) and value.strip(),
        _LIST: isinstance(value, list) and all(isinstance(item, str) for item in value),
        _SECONDS: is_number(value) and value >= 0,
        _FLAG: isinstance(value, bool),
        _COUNT: type(value) is int and value >= 1,
        _TABLE: isinstance(value, dict) and all(isinstance(item, dict) for item in value.values()),
    }
    return bool(checks[kind])
