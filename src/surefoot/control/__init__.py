"""Hardening components. Each is usable on its own."""

from surefoot.control.budget import BudgetStatus, QueryComplexity, StepBudget
from surefoot.control.extension import Control
from surefoot.control.extractor import BufferExtractor, Extraction, Finding
from surefoot.control.frustration import (
    FrustrationResult,
    FrustrationTracker,
    Violation,
    ViolationCategory,
    ViolationType,
)
from surefoot.control.intent import IntentClassifier, IntentCues, IntentResult
from surefoot.control.markup import (
    CallProblem,
    ParsedCalls,
    ParseStatus,
    Sanitized,
    Sanitizer,
    SanitizerStream,
    defuse,
    parse_tool_calls,
    sanitize,
)
from surefoot.core.result import HelpRequest

__all__ = [
    "BudgetStatus",
    "BufferExtractor",
    "CallProblem",
    "Control",
    "Extraction",
    "Finding",
    "FrustrationResult",
    "FrustrationTracker",
    "HelpRequest",
    "IntentClassifier",
    "IntentCues",
    "IntentResult",
    "ParseStatus",
    "ParsedCalls",
    "QueryComplexity",
    "Sanitized",
    "Sanitizer",
    "SanitizerStream",
    "StepBudget",
    "Violation",
    "ViolationCategory",
    "ViolationType",
    "defuse",
    "parse_tool_calls",
    "sanitize",
]
