"""Test doubles: a model that follows a script, one that misbehaves, and the replay of a stored run."""

from surefoot.testing.faults import Fault, FaultyModel
from surefoot.testing.playback import replay
from surefoot.testing.scripted import ScriptedModel
from surefoot.testing.store_contract import check_store

__all__ = ["Fault", "FaultyModel", "ScriptedModel", "check_store", "replay"]
