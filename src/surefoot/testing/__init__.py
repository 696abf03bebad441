"""Test doubles: a model that follows a script, and a wrapper that makes any model misbehave."""

from surefoot.testing.faults import Fault, FaultyModel
from surefoot.testing.scripted import ScriptedModel

__all__ = ["Fault", "FaultyModel", "ScriptedModel"]
