"""Tells an announcement of work from a real end of turn."""

from surefoot.control.intent.classifier import IntentClassifier, IntentResult
from surefoot.control.intent.cues import IntentCues

__all__ = ["IntentClassifier", "IntentCues", "IntentResult"]
