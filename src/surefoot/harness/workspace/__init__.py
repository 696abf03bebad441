"""Tools for the files in one folder."""

from surefoot.harness.workspace.tools import Workspace

__all__ = ["Workspace"]
