"""Surefoot: an agent harness whose runs end well on any model."""

from typing import TYPE_CHECKING

from surefoot.agent import Agent
from surefoot.core import lazy
from surefoot.core.context import ToolContext
from surefoot.core.errors import SurefootError
from surefoot.core.messages import Message, ToolCall
from surefoot.core.model import Request, Response, Settings, ToolSpec
from surefoot.core.result import Result, Status
from surefoot.core.tools import Tool, ToolOptions, tool

if TYPE_CHECKING:
    from surefoot.harness import Harness
else:
    __getattr__, __dir__ = lazy.exports(__name__, harness="Harness")

__all__ = [
    "Agent",
    "Harness",
    "Message",
    "Request",
    "Response",
    "Result",
    "Settings",
    "Status",
    "SurefootError",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolOptions",
    "ToolSpec",
    "tool",
]
