"""Leads a small model through a turn. `Profile.coached` switches it on.

Such a model is at its best on a first message: in a transcript it copies its last call, or answers too early.
So each step is worded as one message. `Choosing` does that for a model that can tell when it is done, and
`Afresh` for one that cannot.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import replace

from surefoot.control.coaching.afresh import Afresh
from surefoot.control.coaching.choosing import Choosing
from surefoot.control.coaching.turn import Turn
from surefoot.control.prompted import prompted_notice
from surefoot.core.events import Retraction, TextDelta
from surefoot.core.model import Model, ModelEvent, ModelWrapper, Profile, Request, Usage
from surefoot.core.money import total
from surefoot.core.tools import Tool


class Coached(ModelWrapper):
    """To its caller, a coached model has native tools."""

    def __init__(
        self, model: Model, tools: Callable[[], Mapping[str, Tool]], *, check_arguments: bool
    ) -> None:
        super().__init__(model)
        self._tools, self._checks_arguments = tools, check_arguments

    @property
    def profile(self) -> Profile:
        profile = self.model.profile
        return replace(profile, native_tools=True) if profile.coached else profile

    def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        if self.model.profile.coached and (request.tools or any(m.calls for m in request.messages)):
            return self._coach(request)
        return self.model.stream(request)

    async def _coach(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        profile = self.model.profile
        way = Afresh if profile.coached == "afresh" else Choosing
        step = way(request, profile, Turn(request, self._tools()), check_arguments=self._checks_arguments)
        if not profile.native_tools and (notice := prompted_notice(request)):
            yield notice
        usage, costs = None, []
        while True:  # Each round rules a choice out, and the last has no tools.
            asked, reader = step.ask()
            length = 0
            async with aclosing(self.model.stream(asked)) as events:
                async for event in events:
                    for shown in reader.feed(event):
                        length += len(shown.text) if isinstance(shown, TextDelta) else 0
                        yield shown
            if reader.response is None:
                return
            if spent := reader.response.usage:
                usage = (usage or Usage()) + spent
            costs.append(reader.response.cost)
            response, note = step.review(reader.response)
            if length and not response:
                yield Retraction(length)
            if note:
                yield note
            if response:
                yield replace(response, usage=usage, cost=total(costs))
                return
