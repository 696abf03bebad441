"""The batteries: tools and extensions built on the public interface."""

from surefoot.harness.workspace import Workspace

__all__ = ["Workspace"]
