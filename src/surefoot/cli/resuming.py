"""Writes the command that takes a conversation up again, ready to paste into a shell."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from surefoot.cli.credentials import KEY
from surefoot.cli.folders import working_directory
from surefoot.cli.options import AgentOptions
from surefoot.cli.storage import data_folder

_DEFAULTS = AgentOptions()


def resume_command(name: str, options: AgentOptions, session: str, *more: str) -> str:
    """It leaves out --mode, which is stored, and may have changed since."""
    words = ["cd", quoted(str(working_directory())), "&&"]
    if os.environ.get("SUREFOOT_DATA_DIR"):
        words.append(f"SUREFOOT_DATA_DIR={quoted(str(data_folder()))}")
    if not options.sends_key and os.environ.get(KEY):
        words.append(f"{KEY}=")
    words += [
        *map(quoted, program()),
        name,
        *_flags(options),
        *_rights(options.given),
        *map(quoted, ("--session", session, *more)),
    ]
    return " ".join(words)


def program() -> list[str]:
    started = os.path.abspath(sys.argv[0])
    if os.path.basename(started) != "surefoot":
        # -P, or the working directory's files would come before the libraries.
        return [sys.executable, "-P", "-m", "surefoot"]
    return ["surefoot" if shutil.which("surefoot") == started else started]


def _flags(options: AgentOptions) -> Iterator[str]:
    yield f"--model {quoted(options.model)}"
    for flag, variable, url in (
        ("--base-url", "SUREFOOT_BASE_URL", options.base_url),
        ("--search", "SUREFOOT_SEARCH", options.search),
        ("--store", "SUREFOOT_STORE", options.store),
    ):
        if url and may_hold_secret(url):
            yield f'{flag} "${{{variable}:?set it to the URL, which holds a secret}}"'
        elif url:
            yield f"{flag} {quoted(url)}"
    yield from (f"--tools {quoted(spec)}" for spec in options.tools or ())
    yield from (f"--mcp {quoted(str(file))}" for file in options.mcp or ())
    if options.escalate_to:
        yield f"--escalate-to {quoted(options.escalate_to)}"
    if options.profile:
        yield f"--profile {quoted(str(options.profile))}"
    if options.all_tools:
        yield "--all-tools"
    if options.max_steps != _DEFAULTS.max_steps:
        yield f"--max-steps {options.max_steps}"
    for name in ("timeout", "first_event_timeout", "idle_timeout", "command_timeout"):
        if (seconds := getattr(options, name)) != getattr(_DEFAULTS, name):
            yield f"--{name.replace('_', '-')} {seconds:g}"


def _rights(given: Mapping[str, Any]) -> Iterator[str]:
    """Only those from flags, so that a right which the settings take back does not live on."""
    for name in ("allow", "sandbox_read", "sandbox_write"):
        yield from (f"--{name.replace('_', '-')} {quoted(value)}" for value in given.get(name, ()))
    for name in ("yes", "sandbox_network", "trust_project"):
        if given.get(name):
            yield f"--{name.replace('_', '-')}"
    if "sandbox" in given:
        yield "--sandbox" if given["sandbox"] else "--no-sandbox"


def may_hold_secret(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return True
    names = [name for name, _ in parse_qsl(parts.query, keep_blank_values=True)]
    return "@" in parts.netloc or any(not re.fullmatch("api-version|sslmode", name) for name in names)


def quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
