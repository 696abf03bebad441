"""Model markup in text: the tool-call parser, the sanitizer, and repairs to native calls."""

from surefoot.control.markup.arguments import ArgumentsError, coerce_arguments, repair_arguments, resolve_name
from surefoot.control.markup.bodies import CallProblem
from surefoot.control.markup.markers import defuse, tags_in
from surefoot.control.markup.output import Delta
from surefoot.control.markup.replies import (
    ParsedCalls,
    ParseStatus,
    Sanitized,
    Sanitizer,
    SanitizerStream,
    parse_tool_calls,
    sanitize,
)

__all__ = [
    "ArgumentsError",
    "CallProblem",
    "Delta",
    "ParseStatus",
    "ParsedCalls",
    "Sanitized",
    "Sanitizer",
    "SanitizerStream",
    "coerce_arguments",
    "defuse",
    "parse_tool_calls",
    "repair_arguments",
    "resolve_name",
    "sanitize",
    "tags_in",
]
