"""Tools for the files in one folder."""

from surefoot.harness.workspace.sandbox import Sandbox
from surefoot.harness.workspace.tools import Workspace

__all__ = ["Sandbox", "Workspace"]
