"""Puts an agent's tools and extensions together with the parts that every agent has."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from surefoot.control.extension import Control, for_agent, switches_of
from surefoot.control.output import TypedOutput
from surefoot.control.paging import READER, Paging
from surefoot.core.context import Context
from surefoot.core.errors import ConfigurationError, require
from surefoot.core.extension import Continue, Step, in_order
from surefoot.core.model import Model, Request
from surefoot.core.tools import FEW_TOOLS, Tool, ToolOptions, toolbox
from surefoot.policies.defaults import SharedBudget
from surefoot.telemetry import Tracing

if TYPE_CHECKING:
    from surefoot.harness.tool_search import ToolSearch


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    """What an agent was given. A run with tools or an output of its own works from a changed copy."""

    tools: Mapping[str, Tool]
    tool_options: ToolOptions
    extensions: Sequence[Any]
    output: TypedOutput | None
    control: Control | None
    must_call: Sequence[str]
    stronger: Model | None
    budget: SharedBudget

    @cached_property
    def parts(self) -> list[Any]:
        """All the extensions, the outermost first."""
        options = self.tool_options
        outer: list[Any] = [self.budget, Paging(options.max_result_length, shrink=bool(self.control))]
        inner: list[Any] = [self.output] if self.output else []
        if self.control:
            inner.append(for_agent(self.control, must_call=self.must_call, escalate_to=self.stronger))
        if self.control and options.max_listed is not False:
            # It narrows a request before compaction measures it, and counts the tools after all are gathered.
            search = _LateToolSearch(options.max_listed, self.must_call)
            outer.append(search)
            inner.append(SimpleNamespace(tools=search.finder, tools_last=True))
        if not any(isinstance(part, Tracing) for part in in_order(self.extensions)):
            outer.append(Tracing())
        return [*in_order([*outer, *self.extensions]), *inner]

    @cached_property
    def for_replay(self) -> dict[str, Any]:
        """What it takes to harden as this agent does."""
        return {
            "control": switches_of(self.control) if self.control else False,
            "must_call": list(self.must_call),
            "escalates": bool(self.stronger),
            "max_result_length": self.tool_options.max_result_length,
        }

    def check(self) -> None:
        """So that a clash of names, or a required tool that is missing, fails before the model is called."""
        listed = [
            tool for part in self.parts if not callable(own := getattr(part, "tools", ())) for tool in own
        ]
        known = toolbox([*self.tools.values(), *listed])
        if not any(callable(getattr(part, "tools", ())) for part in in_order(self.extensions)):
            for needed in [*self.must_call, *(name for tool in known.values() for name in tool.requires)]:
                require(needed in known, f"The required tool {needed!r} is not among: {', '.join(known)}.")
        try:
            graphlib.TopologicalSorter({name: tool.requires for name, tool in known.items()}).prepare()
        except graphlib.CycleError as error:
            circle = " needs ".join(reversed(error.args[1]))
            raise ConfigurationError(
                f"No tool can run first, as {circle}. Drop one of these requires."
            ) from None
        require(
            READER not in known,
            f"{READER!r} is the tool that pages through long results. "
            "Rename yours with tool(function, name=...).",
        )


class _LateToolSearch:
    """Tool search, which an agent with few tools never imports."""

    def __init__(self, most: int | None, must_call: Sequence[str]) -> None:
        self._options = most, must_call

    @cached_property
    def _search(self) -> ToolSearch:
        from surefoot.harness.tool_search import ToolSearch

        return ToolSearch(*self._options)

    def finder(self, context: Context) -> list[Tool]:
        return self._search.tools(context) if len(context.tools) > FEW_TOOLS else []

    def prepare(self, context: Context, request: Request) -> Request:
        return self._search.prepare(context, request) if len(context.tools) > FEW_TOOLS else request

    def after_step(self, context: Context, step: Step) -> Continue | None:
        return self._search.after_step(context, step) if len(context.tools) > FEW_TOOLS else None
