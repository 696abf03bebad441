"""What both ways of coaching share: what the log shows of the turn, and which replies lead nowhere."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from surefoot.control.mending import rebuilt
from surefoot.control.progress import Progress
from surefoot.control.synthesis import turn_start
from surefoot.core.events import Intervention
from surefoot.core.messages import Message, ToolCall
from surefoot.core.model import ModelEvent, Profile, Request, Response, ToolSpec
from surefoot.core.tools import Tool
from surefoot.evidence.ledger import Offer, Outcome

_STILL_GOING = r"(?i)\b(?:running|pending|queued|in.progress|waiting|processing|not (?:yet|ready))\b"
_READS = (
    r"(?:Get|Show|List|Find|Search|Read|Look up)s? (?![^.]*\b(?:and|or)\b)"  # How a lookup describes itself.
)
_NEVER_AGAIN = ("Denied", "OutcomeUnknown")
_MOST_FAILURES = 3


class Reader:
    """Passes a reply's deltas on, and keeps its end. Repair makes the text that went out match that."""

    response: Response | None = None

    def feed(self, event: ModelEvent) -> Iterator[ModelEvent]:
        if isinstance(event, Response):
            self.response = event
        else:
            yield event


class Step(ABC):
    """One step of a turn, which takes the model up to three tries."""

    def __init__(self, request: Request, profile: Profile, tools: Mapping[str, Tool]) -> None:
        self._request, self._profile = request, profile
        self._start = turn_start(request.messages)
        turn = request.messages[self._start :]
        self._prompt = turn[0].text if turn else ""
        self._outcomes = list(outcomes_of(turn))
        offer = Offer({}, read_only=frozenset(name for name, tool in tools.items() if tool.read_only))
        self._lookups = {
            spec.name
            for spec in request.tools
            if offer.seems_to_read(spec.name) or re.match(_READS, spec.description)
        }
        self._progress = Progress(tools, lookups=self._lookups)
        for message in turn:
            self._progress.read(message)

        choice = request.settings.tool_choice
        self._is_forced = choice not in (None, "auto", "none")
        latest = [message for message in turn if message.results][-_MOST_FAILURES:]
        is_lost = len(latest) == _MOST_FAILURES and all(r.error for m in latest for r in m.results)
        self._tools: Sequence[ToolSpec] = request.tools  # Those that are still worth calling.
        if choice == "none" or (is_lost and not self._is_forced):
            self._tools = ()
        elif choice not in (None, "auto", "required"):
            self._tools = [spec for spec in request.tools if spec.name == choice]
        self._is_steered = False

    def ask(self) -> tuple[Request, Reader]:
        return self._calling() if self._tools else (self._answering(), Reader())

    @abstractmethod
    def _calling(self) -> tuple[Request, Reader]: ...

    @abstractmethod
    def _answering(self) -> Request: ...

    def review(self, response: Response) -> tuple[Response | None, Intervention | None]:
        """The reply without its pointless calls, or `None` if the model is to be asked again."""
        if self._is_forced or not self._tools:
            return response, None
        calls = [call for call in response.calls if not self._is_pointless(call)]
        if len(calls) == len(response.calls):
            return response, None
        note = Intervention("repeated_call", "a call was made that way before, and nothing has changed")
        if calls:
            return rebuilt(response, response.text, calls), note
        # A repeat means that it is done, unless a call has failed that another tool may yet put right.
        repeated = {call.name for call in response.calls}
        wanted = (
            [*self._unresolved(), *self._untried()] if self._unresolved() and not self._is_steered else []
        )
        if not (wanted or self._is_steered):
            wanted = self._outdated()
        self._tools = [spec for spec in self._tools if spec.name in wanted and spec.name not in repeated]
        self._is_steered = True
        return None, note

    def _is_pointless(self, call: ToolCall) -> bool:
        if earlier := self._progress.earlier_result(call):
            return not re.search(_STILL_GOING, earlier.content[:300])
        waits = [re.search(_STILL_GOING, o.result.content[:300]) for o in self._outcomes if o.call == call]
        if (
            any(waits)
            and not waits[-1]
            and self._outcomes[-1].call == call
            and not self._outcomes[-1].result.error
        ):
            return True  # The wait is over.
        errors = [o.result.error for o in self._outcomes if o.call == call and o.result.error]
        return len(errors) >= 2 or any(error in _NEVER_AGAIN for error in errors)

    def _unresolved(self) -> list[str]:
        """The tools whose latest call failed."""
        latest = {outcome.call.name: outcome.result.error for outcome in self._outcomes}
        return [name for name, error in latest.items() if error and error not in _NEVER_AGAIN]

    def _outdated(self) -> list[str]:
        """The lookups that the model may want to make again."""
        return []

    def _untried(self) -> list[str]:
        """The lookups that have not been called. No action is ever pressed on the model."""
        tried = {outcome.call.name for outcome in self._outcomes}
        return [spec.name for spec in self._request.tools if spec.name in self._lookups - tried]

    def _without_tools(self, messages: Sequence[Message], instructions: str) -> Request:
        settings = replace(self._request.settings, tool_choice=None, parallel_tool_calls=None)
        return replace(
            self._request, messages=messages, instructions=instructions, tools=(), settings=settings
        )


def is_blank(outcome: Outcome) -> bool:
    """Whether a call failed, or gave an empty list."""
    return bool(outcome.result.error or re.fullmatch(r'\[\]|\{"\w+": ?\[\]\}', outcome.result.content))


def outcomes_of(messages: Sequence[Message]) -> Iterator[Outcome]:
    calls = {call.id: call for message in messages for call in message.calls}
    results = (result for message in messages for result in message.results)
    return (Outcome(calls[result.call_id], result) for result in results if result.call_id in calls)
