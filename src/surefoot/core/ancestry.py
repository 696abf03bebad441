"""How a sub-agent's conversation belongs to its caller's.

The caller's log has a `subagent.child` entry for each, with what follows the caller's name in the child's.
Only that suffix is stored, so that it still holds once both are forked or imported under another name.
"""

from __future__ import annotations

import hashlib
from collections.abc import Container, Iterable

from surefoot.core.errors import require
from surefoot.core.store import Entry

CHILD = "subagent.child"
MAX_NAME_LENGTH = 256
_GUESSED = (1, 2, 3)  # The attempts at a name to look for, where the log does not say which it took.


def require_name(session: object) -> None:
    require(
        isinstance(session, str) and 0 < len(session) <= MAX_NAME_LENGTH and session.isprintable(),
        f"A session's name must be a string of 1 to {MAX_NAME_LENGTH} printable characters.",
    )


def suffix_for(call_id: str, attempt: int = 1) -> str:
    """A later attempt is for when another conversation has the name already."""
    return f"/{call_id}" + (f"~{attempt}" if attempt > 1 else "")


def child_name(session: str, suffix: str) -> str:
    name = session + suffix
    if len(name) <= MAX_NAME_LENGTH and name.isprintable():
        return name
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]
    return "".join(filter(str.isprintable, name[: MAX_NAME_LENGTH - 33])) + "~" + digest


def children(session: str, entries: Iterable[Entry], names: Container[str]) -> dict[str, str]:
    """Those of `names` that are this conversation's sub-agents', each with the id of its call."""
    suffixes: dict[str, list[str]] = {}
    for entry in entries:
        match entry.kind, entry.data:
            case "subagent.child", {"call_id": str(call_id), "suffix": str(suffix)} if suffix[:1] == "/":
                suffixes[call_id] = [suffix]
            case "reply", {"message": {"parts": [*parts]}}:
                # The name is all there is to go by in an earlier release's log, and for a user's own tool.
                for part in parts:
                    match part:
                        case {"type": "call", "id": str(call_id)}:
                            suffixes[call_id] = [suffix_for(call_id, attempt) for attempt in _GUESSED]
    candidates = {session + suffix: call_id for call_id, own in suffixes.items() for suffix in own}
    return {name: call_id for name, call_id in candidates.items() if name in names}
