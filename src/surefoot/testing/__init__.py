"""Test doubles: a model that follows a script, and a wrapper that makes any model misbehave."""

from surefoot.testing.faults import Fault, FaultyModel
from surefoot.testing.scripted import ScriptedModel
from surefoot.testing.store_contract import check_store

__all__ = ["Fault", "FaultyModel", "ScriptedModel", "check_store"]
