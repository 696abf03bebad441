"""Model markup in text: the tool-call parser, the sanitizer, and repairs to native calls."""

from surefoot.control.markup.arguments import ArgumentsError, repair_arguments, resolve_name
from surefoot.control.markup.coerce import coerce_arguments
from surefoot.control.markup.defuse import defuse
from surefoot.control.markup.markers import tags_in
from surefoot.control.markup.output import Delta
from surefoot.control.markup.parser import ParsedCalls, ParseStatus, parse_tool_calls
from surefoot.control.markup.sanitizer import Sanitized, Sanitizer, SanitizerStream, sanitize
from surefoot.control.markup.sections import CallProblem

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
