"""The batteries: tools and extensions built on the public interface."""

from typing import TYPE_CHECKING

from surefoot.core import lazy

if TYPE_CHECKING:
    from surefoot.harness.approval import Approval, StandingRule
    from surefoot.harness.compaction import Compaction
    from surefoot.harness.evaluators import CompletionMarker, Evaluators, ModelJudge, OpenTodos
    from surefoot.harness.harness import Harness
    from surefoot.harness.history import History
    from surefoot.harness.instructions import DEFAULT_INSTRUCTIONS
    from surefoot.harness.mcp import MCPServer
    from surefoot.harness.memory import FileMemory
    from surefoot.harness.modes import Mode, Modes
    from surefoot.harness.search import WebSearch
    from surefoot.harness.skills import Skill, Skills
    from surefoot.harness.todo import Todo, TodoItem
    from surefoot.harness.workspace import Sandbox, Workspace
else:
    __getattr__, __dir__ = lazy.exports(
        __name__,
        approval="Approval StandingRule",
        compaction="Compaction",
        evaluators="CompletionMarker Evaluators ModelJudge OpenTodos",
        harness="Harness",
        history="History",
        instructions="DEFAULT_INSTRUCTIONS",
        mcp="MCPServer",
        memory="FileMemory",
        modes="Mode Modes",
        search="WebSearch",
        skills="Skill Skills",
        todo="Todo TodoItem",
        workspace="Sandbox Workspace",
    )

__all__ = [
    "DEFAULT_INSTRUCTIONS",
    "Approval",
    "Compaction",
    "CompletionMarker",
    "Evaluators",
    "FileMemory",
    "Harness",
    "History",
    "MCPServer",
    "Mode",
    "ModelJudge",
    "Modes",
    "OpenTodos",
    "Sandbox",
    "Skill",
    "Skills",
    "StandingRule",
    "Todo",
    "TodoItem",
    "WebSearch",
    "Workspace",
]
