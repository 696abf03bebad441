"""The ways in which a step fails, when failures amount to being stuck, and how to ask for help."""

from __future__ import annotations

import re
import threading
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from surefoot.core.errors import names_of, require
from surefoot.core.options import require_count
from surefoot.core.result import HelpRequest
from surefoot.telemetry import tracing


class ViolationCategory(StrEnum):
    """A family of violation types."""

    RESOURCE = "resource"
    VALIDATION = "validation"
    SEMANTIC = "semantic"
    UNKNOWN = "unknown"


class ViolationType(StrEnum):
    """What went wrong in a step."""

    FILE_NOT_FOUND = "file_not_found"
    PERMISSION_DENIED = "permission_denied"
    NETWORK_ERROR = "network_error"
    RESOURCE_EXHAUSTED = "resource_exhausted"
    INTENT_LOOP = "intent_loop"
    MALFORMED_TOOL = "malformed_tool"
    INVALID_CITATION = "invalid_citation"
    CONSTRAINT_VIOLATION = "constraint_violation"
    AMBIGUOUS_REQUEST = "ambiguous_request"
    CONFLICTING_INFO = "conflicting_info"
    MISSING_CONTEXT = "missing_context"
    SCOPE_UNCLEAR = "scope_unclear"
    UNKNOWN = "unknown"

    @property
    def category(self) -> ViolationCategory:
        return next(category for category, types in _CATEGORIES.items() if self in types)

    @classmethod
    def from_error(cls, error: str | BaseException | type[BaseException]) -> ViolationType:
        """The type for an exception, its class, or its class's name as kept in `ToolResult.error`."""
        return type_of_names([error.rpartition(".")[2]] if isinstance(error, str) else names_of(error))


def type_of_names(names: Sequence[str]) -> ViolationType:
    """The type for an error code among `names`, or else for the first class name that has one."""
    by_code = (_ERRNOS[name] for name in names if name in _ERRNOS)
    by_class = (kind for name in names for kind, pattern in _ERROR_NAMES.items() if re.search(pattern, name))
    return ViolationType(next(by_code, None) or next(by_class, "unknown"))


_CATEGORIES = {
    ViolationCategory.RESOURCE: (
        "file_not_found",
        "permission_denied",
        "network_error",
        "resource_exhausted",
    ),
    ViolationCategory.VALIDATION: (
        "intent_loop",
        "malformed_tool",
        "invalid_citation",
        "constraint_violation",
    ),
    ViolationCategory.SEMANTIC: ("ambiguous_request", "conflicting_info", "missing_context", "scope_unclear"),
    ViolationCategory.UNKNOWN: ("unknown",),
}
# By name, as the log keeps no more than that, and so that no HTTP client has to be imported.
_ERROR_NAMES = {
    "file_not_found": r"FileNotFound|NoSuchFile|NotADirectory|IsADirectory",
    "permission_denied": r"Permission|AccessDenied|Forbidden|Unauthori[sz]ed|Authentication",
    "resource_exhausted": r"MemoryError|RecursionError|RateLimit|Quota|Exhausted|BudgetExceeded|NoCredit",
    "network_error": (
        r"Connect|Disconnect|Timeout|Network|BrokenPipe|Proxy|SSL|HTTP\w*Error|ProtocolError|TransportError|"
        r"^(?:URL|Read|Write|Request|MaxRetry|ChunkedEncoding|ClientResponse|Server)Error$|"
        r"^(?:RequestException|TooManyRedirects|gaierror|herror|timeout)$"
    ),
    "malformed_tool": r"UnknownTool|InvalidArguments|Malformed",
    "constraint_violation": r"^TooEarly$|^(?:Value|Validation|Assertion|Integrity|FileExists)Error$",
}
_ERRNOS: dict[str, str] = {
    **dict.fromkeys(("ENOSPC", "ENOMEM", "EMFILE", "ENFILE"), "resource_exhausted"),
    **dict.fromkeys(("ENETDOWN", "ENETUNREACH", "EHOSTUNREACH"), "network_error"),
    "EROFS": "permission_denied",
}


@dataclass(frozen=True, slots=True)
class Violation:
    """One failed attempt. A tracker numbers those whose `attempt` is left at 0."""

    type: ViolationType
    message: str = ""
    context: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    timestamp: datetime = field(default_factory=lambda: datetime.now(UTC))
    attempt: int = 0

    def __post_init__(self) -> None:
        require(
            self.type in list(ViolationType),
            f"{self.type!r} is not a violation type. Use one of: {', '.join(ViolationType)}.",
        )
        object.__setattr__(self, "type", ViolationType(self.type))
        object.__setattr__(self, "context", dict(self.context or {}))

    @property
    def category(self) -> ViolationCategory:
        return self.type.category


@dataclass(frozen=True, slots=True)
class FrustrationResult:
    """`type` and `category` are the latest violation's. `violations` is the streak that tripped `rule`."""

    is_stuck: bool = False
    type: ViolationType | None = None
    category: ViolationCategory | None = None
    streak: int = 0
    rule: str | None = None
    violations: tuple[Violation, ...] = ()
    help_request: HelpRequest | None = None


class FrustrationTracker:
    """Keeps the latest violations, and says when they show that the agent is stuck.

    `history` restores earlier violations without counting them in the metric again.
    """

    def __init__(
        self,
        *,
        max_history: int = 10,
        same_type: int = 3,
        category_saturation: int = 4,
        oscillation: int = 6,
        history: Iterable[Violation] = (),
    ) -> None:
        self._needed = {
            "same_type": same_type,
            "category_saturation": category_saturation,
            "oscillation": oscillation,
        }
        for name, number in {**self._needed, "max_history": max_history}.items():
            require_count(name, number, least=3 if name == "oscillation" else 1)
        for name, number in self._needed.items():
            require(
                number <= max_history,
                f"{name}={number} could never match with max_history={max_history}. "
                f"Raise max_history or lower {name}.",
            )
        self._lock = threading.Lock()
        self._history: deque[Violation] = deque(maxlen=max_history)
        self._attempts = 0
        for violation in history:
            self._append(violation)
        self._result = self._judge()

    def record(self, violation: Violation) -> FrustrationResult:
        """Add a violation, and judge the history with it."""
        with self._lock:
            was_stuck = self._result.is_stuck
            self._append(violation)
            result = self._result = self._judge()
        if result.is_stuck and not was_stuck:
            attributes = {"rule": result.rule, "type": result.type, "category": result.category}
            tracing.count("control.stuck", {key: str(value) for key, value in attributes.items()})
        return result

    def check(self) -> FrustrationResult:
        """The present verdict, without recording anything."""
        return self._result

    @property
    def is_stuck(self) -> bool:
        return self._result.is_stuck

    @property
    def count(self) -> int:
        """How many violations are kept: at most `max_history`."""
        return len(self._history)

    def recent_violations(self, limit: int | None = None) -> tuple[Violation, ...]:
        """The violations kept, or the last `limit` of them, oldest first."""
        with self._lock:
            kept = tuple(self._history)
        return kept if limit is None else kept[max(0, len(kept) - limit) :]

    def reset(self) -> None:
        """Forget everything, as after progress."""
        with self._lock:
            self._history.clear()
            self._attempts = 0
            self._result = FrustrationResult()

    def _append(self, violation: Violation) -> None:
        self._attempts += 1
        self._history.append(violation if violation.attempt else replace(violation, attempt=self._attempts))

    def _judge(self) -> FrustrationResult:
        if not self._history:
            return FrustrationResult()
        types = [violation.type for violation in reversed(self._history)]
        latest = types[0]
        streaks = {
            "same_type": _period_length(types, 1),
            "category_saturation": _period_length([kind.category for kind in types], 1),
            "oscillation": _period_length(types, 2) if len(set(types[:2])) == 2 else 0,
        }
        for rule, streak in streaks.items():
            if streak >= self._needed[rule]:
                violations = tuple(self._history)[-streak:]
                request = help_request(rule, violations)
                return FrustrationResult(True, latest, latest.category, streak, rule, violations, request)
        return FrustrationResult(False, latest, latest.category, streaks["same_type"])


def _period_length(items: Sequence[str], period: int) -> int:
    """For how long the items keep repeating their first `period`."""
    return next((i for i, item in enumerate(items) if item != items[i % period]), len(items))


# For each type: what goes wrong, and what a person can do about it.
_ADVICE = {
    "file_not_found": ("a file cannot be found", "Give me the right path, or create the file."),
    "permission_denied": ("access is denied", "Grant access, or point me to a copy that I may use."),
    "network_error": ("a service cannot be reached", "Check the connection and that the service is up."),
    "resource_exhausted": ("a resource has run out", "Free memory, disk or quota, or make the task smaller."),
    "intent_loop": ("I repeat myself without progress", "Tell me which step to take next."),
    "malformed_tool": ("my tool calls are not valid", "Name the tool and arguments, or try another model."),
    "invalid_citation": ("my citations do not match the sources", "Tell me which source to rely on."),
    "constraint_violation": (
        "my attempts break a constraint",
        "Relax the constraint, or show a valid value.",
    ),
    "ambiguous_request": ("the request has several readings", "Say which one you mean, or give an example."),
    "conflicting_info": ("the sources disagree", "Tell me which source to trust."),
    "missing_context": ("information is missing", "Give me the missing details, or say where they are."),
    "scope_unclear": ("the scope is not clear", "Say what is in scope and what is not."),
    "unknown": ("a step keeps failing", "Check the errors above, and fix their cause."),
}
_PATTERNS = {
    "same_type": "The last {n} attempts failed in the same way: {what}.",
    "category_saturation": "The last {n} attempts failed for related reasons: {what}.",
    "oscillation": "The last {n} attempts went back and forth between two failures: {what}.",
}


def help_request(rule: str, violations: Sequence[Violation]) -> HelpRequest:
    latest = violations[-1]
    advice = [_ADVICE[kind] for kind in dict.fromkeys(violation.type for violation in violations)]
    attempts = Counter(_describe(violation) for violation in violations)
    # Work can go on without one resource or step, but not without knowing what is wanted.
    can_skip = latest.category is not ViolationCategory.SEMANTIC
    return HelpRequest(
        title=f"I need help: {_ADVICE[latest.type][0]}.",
        tried=[text if times == 1 else f"{text} ({times} times)" for text, times in attempts.items()],
        problem=_PATTERNS[rule].format(n=len(violations), what="; ".join(what for what, _ in advice)),
        suggestions=[*(remedy for _, remedy in advice), "Suggest another way to do this."],
        can_skip=can_skip,
        skip_consequence=(
            "I would go on without it, so the answer may be incomplete."
            if can_skip
            else "Without your answer I would only be guessing."
        ),
    )


def _describe(violation: Violation) -> str:
    text = _one_line(violation.message, 300) or violation.type.value
    context = ", ".join(f"{key}={_one_line(str(value), 80)}" for key, value in violation.context.items())
    return f"{text} [{_one_line(context, 300)}]" if context else text


def _one_line(text: str, limit: int) -> str:
    line = " ".join("".join(c if c.isprintable() else " " for c in text[:limit]).split())
    return line + "…" if len(text) > limit else line
