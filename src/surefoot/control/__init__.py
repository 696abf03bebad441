"""Hardening components. Each is usable on its own."""

from surefoot.control.budget import QueryComplexity, StepBudget
from surefoot.control.extractor import BufferExtractor, Finding
from surefoot.control.frustration import FrustrationTracker, HelpRequest, Violation, ViolationType
from surefoot.control.intent import IntentClassifier, IntentCues

__all__ = [
    "BufferExtractor",
    "Finding",
    "FrustrationTracker",
    "HelpRequest",
    "IntentClassifier",
    "IntentCues",
    "QueryComplexity",
    "StepBudget",
    "Violation",
    "ViolationType",
]
