"""What hardening remembers of a turn. It is rebuilt from the log, so a resumed run goes on where it was."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from surefoot.control.frustration import Violation, ViolationType
from surefoot.core.messages import ToolCall, ToolResult
from surefoot.core.store import Entry


class Progress:
    def __init__(self) -> None:
        self._begin_turn()

    def _begin_turn(self) -> None:
        self.seen: set[str] = set()
        self.nudges = 0
        self.redos = 0
        self.is_constrained = False
        self.synthesis_tries = 0
        self._forgive()

    def _forgive(self) -> None:
        self.violations: list[Violation] = []
        self.was_warned = False

    def apply(self, entry: Entry) -> None:
        data = entry.data
        match entry.kind:
            case "turn":
                self._begin_turn()
            case "message" if data.get("origin") is None:
                self._forgive()
            case "reply":
                self.redos, self.is_constrained = 0, False
                if any(part["type"] == "call" for part in data["message"]["parts"]):
                    self.nudges = 0
            case "control.progress":
                self.seen.update(data["seen"])
                self._forgive()
            case "control.violation":
                self.violations.append(Violation(data["type"], data["message"], data["context"]))
                self.is_constrained = data["type"] == ViolationType.MALFORMED_TOOL
            case "intervention":
                self._apply_intervention(data["kind"])

    def _apply_intervention(self, kind: str) -> None:
        self.nudges += kind == "nudge"
        self.redos += kind == "redo"
        self.synthesis_tries += kind == "synthesis"
        if kind == "stuck":
            self.was_warned, self.is_constrained = True, False


def fingerprint(call: ToolCall, result: ToolResult) -> str:
    """Equal for the same call with the same result. Polling whose result changes is progress."""
    text = json.dumps([call.name, call.arguments], sort_keys=True) + result.content
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()


def violation_of(calls: Sequence[ToolCall], results: Sequence[ToolResult]) -> dict[str, Any]:
    """One violation for a batch that brought nothing new, so that a wide batch is one attempt, not many."""
    pairs = list(zip(calls, results, strict=True))
    call, result = next((pair for pair in pairs if pair[1].error), pairs[0])
    if result.error is None:
        kind, message = ViolationType.INTENT_LOOP, f"{call.name} gave the same result again"
    elif result.error == "Denied":
        kind, message = ViolationType.PERMISSION_DENIED, f"{call.name}: {result.content}"
    else:
        kind, message = ViolationType.from_error(result.error), f"{call.name}: {result.content}"
    return {"type": str(kind), "message": message[:500], "context": call.arguments}
