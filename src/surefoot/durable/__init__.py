"""Runs an agent on many machines, through Temporal. It needs the `temporal` extra."""

from surefoot.durable.errors import RunCancelled, TemporalError
from surefoot.durable.fleet import Fleet

__all__ = ["Fleet", "RunCancelled", "TemporalError"]
