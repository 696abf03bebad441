"""Reads a JSON Lines file of tasks, and gives each a session that is the same on every reading."""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from surefoot.core.errors import ConfigurationError, require
from surefoot.harness.workspace.decoding import BinaryFileError, exact_encoding

MAX_BYTES = 100 * 2**20
_SHAPE = 'Write one task a line, like {"prompt": "Refund order 17"}.'


@dataclass(frozen=True, slots=True)
class Task:
    line: int
    session: str
    prompt: str


def read_tasks(path: Path) -> list[Task]:
    """All of them, or an error for the first bad line."""
    tasks: dict[str, Task] = {}
    seen: Counter[str] = Counter()
    stem = "".join(filter(str.isprintable, path.stem))[:60]
    for number, line in enumerate(re.split(r"\r\n?|\n", _text(path)), 1):
        if not (line := line.strip().lstrip("\ufeff")):  # Files that were joined have a mark each.
            continue
        try:
            fields = _fields(line)
            session = _session(fields, stem, seen)
            if session in tasks:
                raise ValueError(f"line {tasks[session].line} has the same id or session. Change one.")
        except ValueError as problem:
            raise ConfigurationError(f"{path}, line {number}: {problem} Nothing was started.") from None
        tasks[session] = Task(number, session, fields["prompt"])
    require(tasks, f"{path} has no tasks. {_SHAPE}")
    return list(tasks.values())


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        require(len(data) <= MAX_BYTES, f"{path} is over {MAX_BYTES >> 20} MB. Split it.")
        return data.decode(exact_encoding(data), "replace")
    except BinaryFileError:
        raise ConfigurationError(f"{path} is not text. {_SHAPE}") from None
    except OSError as error:
        raise ConfigurationError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _fields(line: str) -> dict[str, Any]:
    if line.startswith("["):
        raise ValueError(f"it begins a JSON array. {_SHAPE}")
    try:
        value = json.loads(line)
    except (ValueError, RecursionError) as error:
        detail = f" ({error.msg}, column {error.colno})" if isinstance(error, json.JSONDecodeError) else ""
        raise ValueError(f"it is not JSON{detail}. {_SHAPE}") from None
    fields = {"prompt": value} if isinstance(value, str) else value
    prompt = fields.get("prompt", fields.get("task")) if isinstance(fields, dict) else None
    if not (isinstance(prompt, str) and prompt.strip()):
        raise ValueError(f'it has no "prompt" with text. {_SHAPE}')
    return {**fields, "prompt": prompt}


def _session(fields: dict[str, Any], stem: str, seen: Counter[str]) -> str:
    if (session := fields.get("session")) is None:
        if (name := fields.get("id")) is None:
            # Not the line's number, so that lines may be added and moved.
            digest = hashlib.sha256(fields["prompt"].encode(errors="surrogatepass")).hexdigest()[:16]
            seen[digest] += 1
            name = digest if seen[digest] == 1 else f"{digest}-{seen[digest]}"
        elif isinstance(name, float) and name.is_integer() and abs(name) < 2**53:
            name = int(name)  # As pandas writes a column that has gaps.
        session = f"{stem}-{name}" if type(name) in (str, int) and name != "" else None
    if not (isinstance(session, str) and 0 < len(session) <= 256 and session.isprintable()):
        raise ValueError("its id or session is no name. Use 1 to 190 printable characters.")
    return session
