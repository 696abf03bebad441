"""The shape of each kind of entry, for checking an export before it is stored."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from surefoot.core import records
from surefoot.core.conversation import Conversation
from surefoot.core.inspection import DAMAGE, Sent
from surefoot.core.recording import Record
from surefoot.core.result import Status
from surefoot.core.store import Entry

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

Schema = dict[str, Any]
_TEXT, _NUMBER, _FLAG, _OBJECT = ({"type": name} for name in ("string", "number", "boolean", "object"))
_INDEX = {"type": "integer", "minimum": 0}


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


def check(entry: Entry, log: Conversation) -> None:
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
