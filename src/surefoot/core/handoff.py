"""Lets the model hand the conversation to another agent, which keeps it for later prompts too."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache

from surefoot.core.context import Context
from surefoot.core.extension import Step
from surefoot.core.model import ToolSpec
from surefoot.core.store import Entry
from surefoot.core.tools import Tool

_HANDOFF = "handoff.to"


class Holder:
    """The name of the agent that was last handed the conversation."""

    name: str | None = None

    def apply(self, entry: Entry) -> None:
        if entry.kind == _HANDOFF:
            self.name = entry.data["name"]


class Handoffs:
    """`others` has the description of each agent by its name."""

    def __init__(self, others: Mapping[str, str]) -> None:
        self.tools = [_tool_for(name, description) for name, description in others.items()]
        self._names = {tool.name: name for tool, name in zip(self.tools, others, strict=True)}

    def after_step(self, context: Context, step: Step) -> None:
        """Not in the tool, so that the step's other calls stay with this agent, also after a crash."""
        chosen = [self._names[r.name] for r in step.results if r.name in self._names and not r.error]
        if chosen:
            context.record(_HANDOFF, {"name": chosen[-1]})


@lru_cache(256)
def _tool_for(name: str, description: str) -> Tool:
    async def transfer() -> str:
        return f"You are {name} from here on. Go on with the user's request."

    spec = ToolSpec(
        f"transfer_to_{re.sub(r'[^A-Za-z0-9_-]+', '_', name)}"[:64],
        f"Hand this conversation over to {name}. {description}".strip(),
    )
    return Tool(transfer, spec=spec, idempotent=True)
