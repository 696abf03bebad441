"""All that a fleet needs of an agent beyond its public methods."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from surefoot.agent import Agent
from surefoot.control.output import TypedOutput
from surefoot.core.conversation import Conversation, ConversationCache
from surefoot.core.result import Result


class _Pinned(ConversationCache):
    def __init__(self, log: Conversation) -> None:
        self._log = log

    @asynccontextmanager
    async def open(self, session: str) -> AsyncIterator[Conversation]:
        yield self._log


async def step_on(agent: Agent, log: Conversation, deps: Any) -> Result | None:
    """`agent.step()` on the log as it was read, so that it conflicts with whatever was appended since."""
    guest = copy.copy(agent)
    guest._conversations = _Pinned(log)
    return await guest.step(session=log.session, deps=deps)


def with_typed_output(agent: Agent, result: Result) -> Result:
    """The store holds JSON, and the caller expects the agent's own `output` type."""
    for extension in agent._setup.extensions:
        if isinstance(extension, TypedOutput):
            return extension.typed(result)
    return result


def hides_errors(agent: Agent) -> bool:
    return agent._setup.tool_options.hide_errors
