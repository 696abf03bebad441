"""The JSON form of what the log holds. Stored conversations depend on it, so it may only grow."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from itertools import pairwise
from typing import Any

from surefoot.core.errors import StoreError, SurefootError, UnsupportedAnswer
from surefoot.core.events import Intervention, SubagentIntervention
from surefoot.core.messages import (
    Document,
    Image,
    Message,
    Opaque,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from surefoot.core.model import Profile, Response, Usage
from surefoot.core.money import Charge
from surefoot.core.result import ApprovalRequest, Evidence
from surefoot.core.store import Entry

NESTED = "subagent.intervention"
_PARTS: dict[str, type[Part]] = {
    "text": Text,
    "reasoning": Reasoning,
    "image": Image,
    "document": Document,
    "call": ToolCall,
    "result": ToolResult,
    "opaque": Opaque,
}
_LAYOUTS = {kind: (name, [item.name for item in fields(kind)]) for name, kind in _PARTS.items()}


def dump_part(part: Part) -> dict[str, Any]:
    name, keys = _LAYOUTS[type(part)]
    data = {"type": name} | {key: value for key in keys if (value := getattr(part, key)) is not None}
    if isinstance(part, Image | Document) and part.data is not None:
        data["data"] = base64.b64encode(part.data).decode()
    return data


def load_part(data: Mapping[str, Any]) -> Any:
    values = dict(data)
    kind = _PARTS.get(values.pop("type"))
    if kind is None:
        raise StoreError(f"This conversation holds a {data['type']!r} part. Upgrade Surefoot to open it.")
    if kind in (Image, Document) and "data" in values:
        values["data"] = base64.b64decode(values["data"])
    return kind(**values)


def dump_message(message: Message) -> dict[str, Any]:
    return {"role": message.role, "origin": message.origin, "parts": [dump_part(p) for p in message.parts]}


def load_message(data: Mapping[str, Any]) -> Message:
    return Message(data["role"], tuple(map(load_part, data["parts"])), origin=data.get("origin"))


def dump_response(response: Response) -> dict[str, Any]:
    usage = response.usage
    return {
        "message": dump_message(response.message),
        "finish_reason": response.finish_reason,
        "usage": usage and {name: getattr(usage, name) for name in Usage.__slots__},
        "model": response.model,
        "interventions": [asdict(item) for item in response.interventions],
    } | ({} if response.cost is None else {"cost": response.cost})


def load_response(data: Mapping[str, Any]) -> Response:
    return Response(
        message=load_message(data["message"]),
        finish_reason=data["finish_reason"],
        usage=data["usage"] and Usage(**data["usage"]),
        model=data["model"],
        interventions=tuple(Intervention(**item) for item in data["interventions"]),
        cost=data.get("cost"),
    )


def provider_of(response: Response, profile: Profile) -> str:
    """After a fallback, only the reply knows who gave it."""
    return (response.message.origin or profile.provider).partition(":")[0]


def dump_charges(charges: Sequence[Charge]) -> dict[str, Any]:
    """The data of a `charges` entry, for calls that are no step of this conversation."""
    calls = [
        {
            "model": charge.model,
            "provider": charge.provider,
            "usage": charge.usage and asdict(charge.usage),
            "cost": charge.stated,
        }
        for charge in charges
    ]
    return {"calls": calls}


def charges_in(entry: Entry, previous: Entry | None = None) -> list[Charge]:
    """The model calls that an entry pays for.

    A `usage` entry sums up the `charges` entry before it. Without one, it has tokens of no known model.
    """
    data = entry.data
    if entry.kind == "reply":
        provider = data.get("provider") or (data["message"].get("origin") or "").partition(":")[0]
        return [_load_charge(data, provider, entry.time)]
    if entry.kind == "charges":
        return [_load_charge(call, call["provider"], entry.time) for call in data["calls"]]
    if entry.kind == "usage" and previous and previous.kind != "charges":
        return [Charge("other", "", Usage(**data), entry.time)]
    return []


def charges_of(entries: Sequence[Entry]) -> list[Charge]:
    return [charge for before, entry in pairwise(entries) for charge in charges_in(entry, before)]


def _load_charge(data: Mapping[str, Any], provider: str, time: float) -> Charge:
    usage = data["usage"] and Usage(**data["usage"])
    return Charge(data["model"] or "other", provider, usage, time, data.get("cost"))


def interventions_in(entry: Entry) -> list[Intervention]:
    if entry.kind == "reply":
        return [load_intervention(item) for item in entry.data["interventions"]]
    return [load_intervention(entry.data)] if entry.kind in ("intervention", NESTED) else []


def load_intervention(data: Mapping[str, Any]) -> Intervention:
    return (
        SubagentIntervention(**{**data, "path": tuple(data["path"])})
        if "path" in data
        else Intervention(**data)
    )


def dump_approval(request: ApprovalRequest) -> dict[str, Any]:
    shown = {"call": dump_part(request.call), "reason": request.reason, "preview": request.preview}
    return {"id": request.id, **shown, "path": list(request.path), "routine": request._is_routine}


def load_approval(data: Mapping[str, Any]) -> ApprovalRequest:
    if "path" in data:
        path, is_routine = data["path"], data["routine"]
    else:  # An earlier release had the sub-agents' names only in the reason.
        path, rest = [], data["reason"]
        while found := re.match(r"Asked by ([\w-]+)\.(?: |$)", rest):
            path, rest = [*path, found[1]], rest[found.end() :]
        is_routine = not rest and data["id"].count("/") == len(path)
    return ApprovalRequest(
        id=data["id"],
        call=load_part(data["call"]),
        reason=data["reason"],
        preview=data.get("preview", ""),
        path=tuple(path),
        _is_routine=is_routine,
    )


def dump_evidence(evidence: Evidence) -> dict[str, Any]:
    call = evidence.call and dump_part(evidence.call)
    return {"kind": evidence.kind, "text": evidence.text, "source": evidence.source, "call": call}


def load_evidence(data: Mapping[str, Any]) -> Evidence:
    return Evidence(**{**data, "call": data["call"] and load_part(data["call"])})


def dump_error(error: SurefootError) -> dict[str, Any]:
    plain: dict[str, Any] = {
        key: value for key, value in vars(error).items() if isinstance(value, str | int | float | None)
    }
    if isinstance(error, UnsupportedAnswer):
        plain |= {"unsupported": error.unsupported}
    return {"type": type(error).__name__, "message": str(error), "fields": plain}


def load_error(data: Mapping[str, Any]) -> SurefootError:
    kinds = [SurefootError]
    for kind in kinds:
        kinds.extend(kind.__subclasses__())
    kind = next((kind for kind in kinds if kind.__name__ == data["type"]), SurefootError)
    error = kind.__new__(kind, data["message"])
    vars(error).update(data["fields"])
    return error
