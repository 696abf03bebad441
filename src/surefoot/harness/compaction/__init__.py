"""Keeps a long conversation within the model's context."""

from surefoot.harness.compaction.extension import Compaction

__all__ = ["Compaction"]
