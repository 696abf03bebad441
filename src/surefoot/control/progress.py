"""What hardening remembers of a turn. It is rebuilt from the log, so a resumed run goes on where it was."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from surefoot.control.violations import Violation, ViolationType, type_of_names
from surefoot.core.messages import ToolCall, ToolResult
from surefoot.core.store import Entry


class Progress:
    def __init__(self) -> None:
        self._begin_turn()

    def _begin_turn(self) -> None:
        self.seen: dict[str, str] = {}  # From each call to its latest result, both as digests.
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
                self.nudges = 0
                self._forgive()
            case "reply":
                self.redos, self.is_constrained = 0, False
                if any(part["type"] == "call" for part in data["message"]["parts"]):
                    self.nudges = 0
            case "control.progress":
                self.seen.update(mark.partition(":")[::2] for mark in data["seen"])
                self._forgive()
            case "control.violation":
                self.violations.append(Violation(data["type"], data["message"], data["context"]))
                self.is_constrained = data["type"] == ViolationType.MALFORMED_TOOL
            case "intervention":
                self._apply_intervention(data["kind"])

    def news(self, calls: Sequence[ToolCall], results: Sequence[ToolResult]) -> list[str]:
        """A mark for each call that worked, unless it gave the same result last time. So polling counts."""
        latest = {
            _digest(json.dumps([call.name, call.arguments], sort_keys=True)): _digest(result.content)
            for call, result in zip(calls, results, strict=True)
            if result.error is None
        }
        return [f"{call}:{result}" for call, result in latest.items() if self.seen.get(call) != result]

    def _apply_intervention(self, kind: str) -> None:
        self.nudges += kind == "nudge"
        self.redos += kind == "redo"
        self.synthesis_tries += kind == "synthesis"
        if kind == "stuck":
            self.was_warned, self.is_constrained = True, False


def _digest(text: str) -> str:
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
        kind = type_of_names([result.error, *(result.error_bases or ())])
        message = f"{call.name}: {result.content}"
    return {"type": str(kind), "message": message[:500], "context": call.arguments}
