"""The JSON form of an entry, in a database and in an export alike."""

from __future__ import annotations

import json
from typing import Any

from surefoot.core.errors import StoreError
from surefoot.core.store import Entry, SessionInfo

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_LAST_TIME = 253_402_000_000  # Late in the year 9999, where dates end.


def dump_entry(entry: Entry) -> dict[str, Any]:
    return {"kind": entry.kind, "time": entry.time, "version": entry.version, "data": entry.data}


def load_entry(fields: Any) -> Entry:
    match fields:
        case {
            "kind": str(kind),
            "time": int(time) | float(time),
            "version": int(version),
            "data": dict(data),
        }:
            if 0 <= time < _LAST_TIME:
                return Entry(kind, data, time=time, version=version)
    raise ValueError('an entry needs a "kind", a "time" in seconds since 1970, a "version" and "data"')


def load_info(name: bytes, length: int, created: float, updated: float) -> SessionInfo:
    return SessionInfo(session=from_bytes(name), length=length, created=created, updated=updated)


def to_bytes(text: str) -> bytes:
    """UTF-8 that also carries lone surrogates, which file names and cut-off output bring along."""
    return text.encode("utf-8", "surrogatepass")


def from_bytes(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def encode(entry: Entry) -> bytes:
    try:
        return to_bytes(_ENCODER.encode(dump_entry(entry)))
    except (TypeError, ValueError, RecursionError) as error:
        raise StoreError(f"A {entry.kind!r} entry was not stored, as it is not JSON: {error}.") from error


def decode(data: bytes) -> Entry:
    fields = json.loads(from_bytes(data))
    return Entry(fields["kind"], fields["data"], time=fields["time"], version=fields["version"])
