"""The ways in which a step fails, and which exception means which."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from surefoot.core.errors import names_of, require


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
    "constraint_violation": r"^(?:Value|Validation|Assertion|Integrity|FileExists)Error$",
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
