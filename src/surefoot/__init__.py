"""Surefoot: an agent harness whose runs end well on any model."""

# Nothing is imported until a name is used: the command starts here, before it can handle Ctrl-C.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from surefoot.agent import Agent
    from surefoot.core.context import ToolContext
    from surefoot.core.errors import SurefootError
    from surefoot.core.messages import Message, ToolCall
    from surefoot.core.model import Request, Response, Settings, ToolSpec
    from surefoot.core.result import Result, Status
    from surefoot.core.tools import Tool, ToolOptions, tool
    from surefoot.harness import Harness
else:

    def __getattr__(name):
        from surefoot.core import lazy

        homes = {
            "agent": "Agent",
            "core.context": "ToolContext",
            "core.errors": "SurefootError",
            "core.messages": "Message ToolCall",
            "core.model": "Request Response Settings ToolSpec",
            "core.result": "Result Status",
            "core.tools": "Tool ToolOptions tool",
            "harness": "Harness",
        }
        packages = dict.fromkeys(("control", "core", "models", "policies", "stores", "telemetry"), "")
        load, _ = lazy.exports(__name__, **homes, **packages)
        return load(name)

    def __dir__():
        return sorted({*globals(), *__all__})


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
