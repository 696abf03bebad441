"""Conversations as JSON Lines: a header, then one line for each entry and each inbox item.

The shape of each entry is checked before an export is stored.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from surefoot.core import records
from surefoot.core.conversation import Conversation
from surefoot.core.errors import StoreError, require
from surefoot.core.inspection import DAMAGE, Sent
from surefoot.core.recording import Record
from surefoot.core.result import Status
from surefoot.core.store import ENTRY_VERSION, Entry, Store
from surefoot.stores.codec import dump_entry, load_entry
from surefoot.stores.family import Snapshot, read_family, write_family

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

FORMAT = "surefoot-conversation"
VERSION = 1
_LINE_END = re.compile(r"\r*\n|\r")  # Not splitlines(), which also splits at what a JSON string may hold.

Schema = dict[str, Any]
_TEXT, _NUMBER, _FLAG, _OBJECT = ({"type": name} for name in ("string", "number", "boolean", "object"))
_INDEX = {"type": "integer", "minimum": 0}


async def export_session(store: Store, session: str) -> str:
    """A conversation, its waiting inbox items and its sub-agents' conversations, as ASCII JSON Lines."""
    lines: list[dict[str, Any]] = []
    for suffix, member in (await read_family(store, session)).items():
        where = {"sub": suffix} if suffix else {}
        lines += [where | dump_entry(entry) for entry in member.entries]
        lines += [where | {"inbox": True} | dump_entry(item) for item in member.inbox]
    header = {"format": FORMAT, "version": VERSION, "session": session, "entries": len(lines)}
    return "".join(json.dumps(line) + "\n" for line in (header, *lines))


async def import_session(store: Store, export: str | bytes, *, session: str | None = None) -> str:
    """Store an export under its own name, or as `session`, and return that name.

    It is checked in full before anything is written, and never replaces a conversation.
    """
    require(isinstance(export, str | bytes), "import_session() takes an export's content: path.read_bytes().")
    lines = _lines(export)
    if not lines:
        raise StoreError("The export is empty. Nothing was imported.")
    with _blaming(lines[0][0]):
        name, count = _header(json.loads(lines[0][1]))
    family = {"": Snapshot()}
    logs: dict[str, Conversation] = {}
    for number, line in lines[1:]:
        with _blaming(number):
            fields = json.loads(line)
            entry, suffix = load_entry(fields), fields.get("sub", "")
            if entry.version > ENTRY_VERSION:
                raise ValueError("a newer Surefoot wrote it, so upgrade")
            if not (isinstance(suffix, str) and suffix[:1] in ("", "/")):
                raise ValueError('"sub" must begin with a slash')
            if suffix not in logs:
                logs[suffix], family[suffix] = Conversation(store, name + suffix), Snapshot()
            _check_shape(entry, logs[suffix])
            (family[suffix].inbox if fields.get("inbox") else family[suffix].entries).append(entry)
    if count != len(lines) - 1 or "" not in logs:
        raise StoreError(
            f"The export should hold {count} entries, but has {len(lines) - 1} up to line {lines[-1][0]}. "
            "It was cut off or edited: export it again. Nothing was imported."
        )
    name = name if session is None else session
    await write_family(store, name, family)
    return name


def _lines(export: str | bytes) -> list[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    try:
        # JSON fixes its encodings, and this is how json.loads reads bytes. PowerShell's ">" writes UTF-16.
        text = export.decode(json.detect_encoding(export)) if isinstance(export, bytes) else export
    except UnicodeDecodeError as error:
        number = len(_LINE_END.split(error.object[: error.start].decode(error.encoding, "replace")))
        problem = f"it is not {error.encoding.upper()} text, so save the file as UTF-8"
        raise _bad_line(number, problem) from error
    lines = (line.lstrip("\ufeff").strip() for line in _LINE_END.split(text))
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def _header(fields: Any) -> tuple[str, int]:
    match fields:
        case {"format": str(name), "version": int(version)} if name == FORMAT and version > VERSION:
            raise ValueError(f"a newer Surefoot wrote it (version {version}), so upgrade")
        case {"format": str(name), "version": 1, "session": str(session), "entries": int(count)} if (
            name == FORMAT
        ):
            return session, count
    raise ValueError("this is not the header that `surefoot sessions export` writes")


@contextmanager
def _blaming(number: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        problem = str(error)
        if isinstance(error, json.JSONDecodeError):
            problem = f"each line must be one JSON object (column {error.colno}: {error.msg})"
        elif isinstance(error, RecursionError):
            problem = "it is nested too deeply"
        raise _bad_line(number, problem) from error


def _bad_line(number: int, problem: str) -> StoreError:
    return StoreError(f"Line {number} of the export: {problem}. Nothing was imported.")


def _object(required: str = "", /, **properties: Schema) -> Schema:
    return {"type": "object", "required": required.split(), "properties": properties}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _or_null(schema: Schema) -> Schema:
    return schema | {"type": [schema["type"], "null"]}


@cache
def _validators() -> dict[str, Validator]:
    from jsonschema import Draft202012Validator

    texts = dict.fromkeys(("text", "name", "id", "call_id", "content", "raw_arguments", "media_type"), _TEXT)
    part = _object("type", **texts, arguments=_OBJECT, error=_or_null(_TEXT), error_bases=_list(_TEXT))
    role = {"enum": ["system", "user", "assistant", "tool"]}
    message = _object("role parts", role=role, origin=_or_null(_TEXT), parts=_list(part))
    usage = _OBJECT | {"additionalProperties": _NUMBER}
    charge = {"model": _TEXT, "provider": _TEXT, "usage": _or_null(usage), "cost": _or_null(_NUMBER)}
    intervention = _object("kind", kind=_TEXT)
    error = _object("type message fields", type=_TEXT, message=_TEXT, fields=_OBJECT)
    reply = {"message": message, "finish_reason": _TEXT}
    help = _object("title tried problem suggestions", tried=_list(_TEXT), suggestions=_list(_TEXT))
    schemas = {
        "message": message,
        "reply": _object(**reply, **charge, interventions=_list(intervention), seconds=_NUMBER),
        "start": _object(call_id=_TEXT),
        "result": {"allOf": [part, _object(type={"const": "result"})]},
        "approval": _object(
            id=_TEXT, call=part, reason=_TEXT, preview=_TEXT, blocks=_TEXT, path=_list(_TEXT)
        ),
        "decision": _object(id=_TEXT, approved=_FLAG, name=_TEXT, arguments=_OBJECT),
        "intervention": intervention,
        records.NESTED: _object("kind path", kind=_TEXT, path=_list(_TEXT)),
        "lease": {"dependentRequired": {"id": ["machine", "process"], "machine": ["id"], "process": ["id"]}}
        | _object(id=_TEXT, machine=_TEXT, process=_INDEX | {"maximum": 2**31 - 1}),
        "usage": usage,
        "charges": _object(calls=_list(_object(**charge))),
        "end": _object(
            "status text help error",
            status={"enum": list(map(str, Status))},
            text=_TEXT,
            help=_or_null(help),
            error=_or_null(error),
        ),
        "failure": _object("error", error=error, text=_TEXT),
        "run": _object("agent model metadata", agent=_TEXT, model=_TEXT, metadata=_OBJECT, options=_OBJECT),
        "call": _object(
            values={"type": "array"},
            setup=_OBJECT,
            messages=_object(
                "keep add tail",
                keep=_INDEX,
                tail=_INDEX,
                add=_list({"anyOf": [_list(_INDEX), message, _object("same text", same=_INDEX, text=_TEXT)]}),
            ),
            reply=_object("message finish_reason", **reply),
            error=error,
            interventions=_list(intervention),
        ),
    }
    return {kind: Draft202012Validator(schema) for kind, schema in schemas.items()}


def _check_shape(entry: Entry, log: Conversation) -> None:
    """Add an entry to `log`, or raise a `ValueError` that says what is wrong with it."""
    validator = _validators().get(entry.kind)
    if problem := validator and next(validator.iter_errors(entry.data), None):
        where = problem.json_path.replace("$", "data", 1)
        raise ValueError(f"this is no valid {entry.kind!r} entry ({where}: {problem.message[-100:]})")
    try:
        if entry.kind == "call":
            _check_references(entry, log)
        else:
            log.append(entry)
    except DAMAGE as error:
        is_misplaced = isinstance(error.__cause__, AssertionError)
        cause = "no reply with calls precedes it" if is_misplaced else repr(error.__cause__ or error)
        raise ValueError(f"this is no valid {entry.kind!r} entry ({cause})") from error


def _check_references(entry: Entry, log: Conversation) -> None:
    for item in entry.data.get("messages", {}).get("add", ()):
        if isinstance(item, list) and max(item) > len(log.messages):
            raise LookupError("it refers to a message that is not there")
    if "reply" in entry.data:
        records.load_message(entry.data["reply"]["message"])
    log.append(entry)
    record = log.view(Record)
    if "setup" in entry.data:
        sent = Sent(record.values, record.setup, (), (), slice(0))
        _ = sent.request, sent.profile, sent.toolbox
