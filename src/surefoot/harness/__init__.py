"""The batteries: tools and extensions built on the public interface."""

from surefoot.harness.approval import Approval, StandingRule
from surefoot.harness.harness import Harness
from surefoot.harness.history import History
from surefoot.harness.instructions import DEFAULT_INSTRUCTIONS, Instructions
from surefoot.harness.modes import Mode, Modes
from surefoot.harness.todo import Todo, TodoItem
from surefoot.harness.workspace import Workspace

__all__ = [
    "DEFAULT_INSTRUCTIONS",
    "Approval",
    "Harness",
    "History",
    "Instructions",
    "Mode",
    "Modes",
    "StandingRule",
    "Todo",
    "TodoItem",
    "Workspace",
]
