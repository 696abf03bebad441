"""Hardening components. Each is usable on its own."""

from surefoot.control.budget import QueryComplexity, StepBudget
from surefoot.control.extractor import BufferExtractor, Finding
from surefoot.control.frustration import FrustrationTracker, HelpRequest, Violation, ViolationType

__all__ = [
    "BufferExtractor",
    "Finding",
    "FrustrationTracker",
    "HelpRequest",
    "QueryComplexity",
    "StepBudget",
    "Violation",
    "ViolationType",
]
