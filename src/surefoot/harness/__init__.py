"""The batteries: tools and extensions built on the public interface."""

from surefoot.harness.approval import Approval, StandingRule
from surefoot.harness.compaction import Compaction
from surefoot.harness.evaluators import CompletionMarker, Evaluators, ModelJudge, OpenTodos
from surefoot.harness.harness import Harness
from surefoot.harness.history import History
from surefoot.harness.instructions import DEFAULT_INSTRUCTIONS, Instructions
from surefoot.harness.mcp import MCPServer
from surefoot.harness.memory import FileMemory
from surefoot.harness.modes import Mode, Modes
from surefoot.harness.search import WebSearch
from surefoot.harness.skills import Skill, Skills
from surefoot.harness.todo import Todo, TodoItem
from surefoot.harness.workspace import Workspace

__all__ = [
    "DEFAULT_INSTRUCTIONS",
    "Approval",
    "Compaction",
    "CompletionMarker",
    "Evaluators",
    "FileMemory",
    "Harness",
    "History",
    "Instructions",
    "MCPServer",
    "Mode",
    "ModelJudge",
    "Modes",
    "OpenTodos",
    "Skill",
    "Skills",
    "StandingRule",
    "Todo",
    "TodoItem",
    "WebSearch",
    "Workspace",
]
