"""Hardening components. Each is usable on its own."""

from surefoot.control.budget import QueryComplexity, StepBudget
from surefoot.control.extension import Control
from surefoot.control.extractor import BufferExtractor, Finding
from surefoot.control.frustration import FrustrationTracker, HelpRequest, Violation, ViolationType
from surefoot.control.intent import IntentClassifier, IntentCues
from surefoot.control.markup import Sanitizer, parse_tool_calls, sanitize

__all__ = [
    "BufferExtractor",
    "Control",
    "Finding",
    "FrustrationTracker",
    "HelpRequest",
    "IntentClassifier",
    "IntentCues",
    "QueryComplexity",
    "Sanitizer",
    "StepBudget",
    "Violation",
    "ViolationType",
    "parse_tool_calls",
    "sanitize",
]
