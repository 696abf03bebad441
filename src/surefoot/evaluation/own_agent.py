"""Runs a user's own agent on a task, without changing it or writing to its store."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace

from surefoot.agent import Agent, blueprint_of
from surefoot.core.errors import ConfigurationError, SurefootError, require
from surefoot.core.model import Model, Settings
from surefoot.core.store import MemoryStore
from surefoot.core.tools import Tool, toolbox
from surefoot.policies import Policy
from surefoot.policies.defaults import with_defaults

# The extensions that every agent has. What tools they add during a run are not for a task to name.
_BUILT_IN = ("surefoot.assembly", "surefoot.control", "types")


class OwnAgent:
    """`source` is an Agent, or a function that makes a fresh one for each task."""

    def __init__(self, name: str, source: object, *, version: str | None = None) -> None:
        self.name, self._source, self.version = name, source, version
        first = self._make()
        setup = blueprint_of(first)
        self.model = first.model
        self.instructions = "\n\n".join(part for part in first._instructions if isinstance(part, str))
        listed = [(part, getattr(part, "tools", ())) for part in setup.parts]
        self.own_tools = dict(setup.tools)
        self.tools = {**toolbox(t for _, own in listed if not callable(own) for t in own), **setup.tools}
        self.has_unlisted_tools = any(
            callable(own) and not type(part).__module__.startswith(_BUILT_IN) for part, own in listed
        )

    def _make(self) -> Agent:
        made = self._source
        if callable(made) and not isinstance(made, Agent):
            make: Callable[[], object] = made
            try:
                made = make()
            except SurefootError:
                raise
            except Exception as error:
                raise ConfigurationError(
                    f"{self.name}() raised {type(error).__name__}: {error}. "
                    "It must take no arguments, and return an Agent."
                ) from error
        require(
            isinstance(made, Agent),
            f"{self.name} gives a {type(made).__name__}. Name an Agent, or a function that returns one.",
        )
        assert isinstance(made, Agent)
        return made

    def adapted(
        self,
        model: Model,
        *,
        tools: Sequence[Tool],
        instructions: str,
        extensions: Sequence[object],
        max_steps: int,
        policies: Sequence[Policy],
        settings: Settings,
    ) -> Agent:
        """A copy on this model and these limits. `tools` join its own, and replace those of the same name."""
        agent = copy.copy(self._make())
        blueprint = blueprint_of(agent)
        agent.model, agent.max_steps, agent.store = model, max_steps, MemoryStore()
        agent._policies, agent._guarded = policies, (model, with_defaults(model, policies))
        agent._instructions = [*agent._instructions, instructions]
        agent._settings, agent._innermost = agent._settings.merge(settings), extensions
        agent._blueprint = replace(blueprint, tools={**blueprint.tools, **toolbox(tools)})
        return agent
