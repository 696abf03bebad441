"""Tells an announcement of work from a real end of turn."""

from surefoot.control.intent.classifier import IntentClassifier, IntentResult, announcement, waits_for_user
from surefoot.control.intent.cues import IntentCues

__all__ = ["IntentClassifier", "IntentCues", "IntentResult", "announcement", "waits_for_user"]
