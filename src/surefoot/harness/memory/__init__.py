"""Notes that a model keeps in files."""

from surefoot.harness.memory.extension import FileMemory

__all__ = ["FileMemory"]
