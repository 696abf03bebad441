"""What both ways of coaching share: the review of a reply, and how the model is asked again after it."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from surefoot.control.coaching.turn import Turn, is_blank, is_question
from surefoot.control.markup import parse_tool_calls
from surefoot.control.mending import RECOVERED, rebuilt
from surefoot.core.events import Intervention
from surefoot.core.messages import Message, ToolCall, new_id
from surefoot.core.model import ModelEvent, Profile, Request, Response, ToolSpec
from surefoot.evidence import cues
from surefoot.evidence.arguments import role_of
from surefoot.evidence.missing import Missing, missing_in, question_for

_LONGEST_GREETING = 3  # Words. A greeting may be returned as it came.
_REPEATED = Intervention("repeated_call", "a call was made that way before, and nothing has changed")
_NO_ANSWER = Intervention("nudge", "the reply was no answer")
_NOT_MADE = Intervention("nudge", "the reply told of a call that it did not make")
_CHECK = "First look up whether the condition holds."

# The reply to pass on, or `None` if the model is to be asked again.
Review = tuple[Response | None, Intervention | None]


class Reader:
    """Passes a reply's deltas on, and keeps its end. Repair makes the text that went out match that."""

    response: Response | None = None

    def feed(self, event: ModelEvent) -> Iterator[ModelEvent]:
        if isinstance(event, Response):
            self.response = event
        else:
            yield event


class Step(ABC):
    """One step of a turn. It ends within four tries, as the model is steered once and reminded once."""

    def __init__(self, request: Request, profile: Profile, turn: Turn, *, check_arguments: bool) -> None:
        self._request, self._profile, self._turn = request, profile, turn
        choice = request.settings.tool_choice
        self._is_forced = choice not in (None, "auto", "none")
        self._tools: Sequence[ToolSpec] = request.tools  # Those that are still worth calling.
        if choice == "none" or (turn.is_lost and not self._is_forced):
            self._tools = ()
        elif choice not in (None, "auto", "required"):
            self._tools = [spec for spec in request.tools if spec.name == choice]
        self._may_call = bool(self._tools) and not self._is_forced
        self._checks_arguments = check_arguments and not request.output_schema
        self._is_steered = False
        self._advice = ""  # Why it was steered, in words for the model.
        self._question = ""  # For the user, if steering finds no value.

    def ask(self) -> tuple[Request, Reader]:
        return self._calling() if self._tools else (self._answering(), Reader())

    @abstractmethod
    def _calling(self) -> tuple[Request, Reader]: ...

    @abstractmethod
    def _answering(self) -> Request: ...

    @abstractmethod
    def _review_wording(self, response: Response) -> Review | None:
        """The habits of this kind of model, in a reply that could have made calls and made none."""

    def review(self, response: Response) -> Review:
        if self._is_forced:
            return self._review_forced(response)
        if response.calls and self._tools:
            return self._review_calls(response)
        if self._question:
            return rebuilt(response, self._question, []), None
        if review := self._look_again(response) or self._ask_instead(response):
            return review
        if self._is_no_answer(response):
            if not self._tools:  # The run asks about an empty reply.
                return rebuilt(response, "", []), _NO_ANSWER
            may_go_on = not self._is_steered and (not self._turn.outcomes or bool(self._turn.unresolved()))
            return self._steer(self._turn.offer.specs if may_go_on else (), _NO_ANSWER)
        return (self._review_text(response) if self._tools else None) or (response, None)

    def _review_forced(self, response: Response) -> Review:
        """A call has to be made, but a lookup will do where the model would take an action twice."""
        turn = self._turn
        is_twice = any(call.name in turn.acted_with and turn.is_pointless(call) for call in response.calls)
        if is_twice and not self._is_steered and any(spec.name in turn.lookups for spec in self._tools):
            return self._steer(turn.lookups, _REPEATED)
        return response, None

    def _is_no_answer(self, response: Response) -> bool:
        """It opens an answer where it means a call, says the task again, or copies a call once more."""
        text, turn = response.text, self._turn
        said = words_in(text)
        if len(said) > _LONGEST_GREETING and said == words_in(turn.prompt) and not is_question(text):
            return True
        if not self._tools and turn.outcomes:
            calls = response.calls or parse_tool_calls(text, self._request.tools).calls
            if any(turn.is_pointless(call) for call in calls):
                return True
        return text.strip() in ("{", "[")

    def _narrow(self, names: Collection[str]) -> None:
        """Leave the model only these tools. With none, it is asked for the answer."""
        self._tools, self._is_steered = [spec for spec in self._tools if spec.name in names], True

    def _steer(self, names: Collection[str], note: Intervention, advice: str = "") -> Review:
        self._narrow(names)
        self._advice = advice
        return None, note

    def _review_calls(self, response: Response) -> Review:
        turn = self._turn
        if not self._is_steered and (checks := turn.checks_before(response.calls)):
            return self._steer(
                checks, Intervention("tools_ignored", "the task has a condition that was not checked"), _CHECK
            )
        new = [call for call in response.calls if not turn.is_pointless(call)]
        lacking = [(call, self._missing_in(call)) for call in new]
        missing = [item for _, items in lacking for item in items]
        sound = [call for call, items in lacking if not items]
        if len(sound) == len(response.calls):
            return response, None
        note = _lacks(missing) if missing else _REPEATED
        if sound:
            return rebuilt(response, response.text, sound), note
        # A further lookup, or an action that has worked already, is not worth a question.
        is_stray = turn.outcomes and all(call.name in turn.lookups | turn.acted_with for call in new)
        if (missing and not is_stray) or self._question:
            self._question = self._question or question_for(missing)
            names = [] if self._is_steered else [n for item in missing for n in turn.suppliers(item.key)]
            if not names:
                return rebuilt(response, self._question, []), note
            return self._steer(names, note, f"First look up the {missing[0].label}.")
        # A repeat means that it is done, unless a call has failed that another tool may yet put right.
        if again := self._look_again(response):
            return again
        wanted = [*turn.unresolved(), *turn.untried()] if turn.unresolved() else turn.watchers()
        repeated = {call.name for call in response.calls}
        if not (wanted or self._is_steered):
            return self._after_repeat(note)
        return self._steer(() if self._is_steered else set(wanted) - repeated, note)

    def _after_repeat(self, note: Intervention) -> Review:
        return self._steer((), note)

    def _missing_in(self, call: ToolCall) -> list[Missing]:
        """A lookup may try a made-up id. That does no harm, and its failure sends the model elsewhere."""
        turn = self._turn
        missing = (
            missing_in(call, turn.ledger, turn.offer) if self._checks_arguments and not call.problem else []
        )
        return [item for item in missing if call.name not in turn.lookups or role_of(item.key) != "id"]

    def _ask_instead(self, response: Response) -> Review | None:
        """That nothing was found is no answer if the model had made up the id that it looked for."""
        turn, text = self._turn, response.text
        if not (self._checks_arguments and turn.outcomes and all(map(is_blank, turn.outcomes))):
            return None
        missing = [missing_in(outcome.call, turn.ledger, turn.offer) for outcome in turn.outcomes]
        if is_question(text) or not (all(missing) and re.search(cues.REPORTS_TROUBLE, text)):
            return None
        return rebuilt(response, question_for(missing[0]), []), _lacks(missing[0])

    def _look_again(self, response: Response) -> Review | None:
        """A lookup that is surely harmless is made again at once. Of any other, the model is reminded."""
        if not (self._may_call and (call := self._turn.owed_lookup(response.text))):
            return None
        note = Intervention("nudge", f"the result of {call.name} is out of date")
        if call.name in self._turn.harmless:
            return rebuilt(response, "", [ToolCall(call.name, call.arguments, id=new_id(RECOVERED))]), note
        return self._remind(note, f"The result of {call.name} is out of date. Call {call.name} again now.")

    def _remind(self, note: Intervention, advice: str) -> Review | None:
        """Ask again with every choice still open."""
        if self._advice or self._is_steered or not self._tools:
            return None
        self._advice = advice
        return None, note

    def _review_text(self, response: Response) -> Review | None:
        turn, text = self._turn, response.text
        if self._request.output_schema:
            return None
        if review := self._review_wording(response):
            return review
        if self._is_steered:
            return None
        if names := turn.watchers():
            return self._steer(
                names, Intervention("tools_ignored", "the job has not finished"), "Now check on the job."
            )
        if is_question(text) and (names := turn.suppliers_for_question(text)):
            self._question = text
            return self._steer(
                names, Intervention("tools_ignored", "a tool gives what the reply asked for"), "Look it up."
            )
        if not is_question(text) and turn.is_unfounded_follow_up(text):
            return self._steer(
                turn.lookups, Intervention("tools_ignored", "nothing was looked up for the new question")
            )
        if names := [name for name in turn.unresolved() if f"{name}(" in text]:
            return self._steer(names, _NOT_MADE)
        if names := turn.announced(text):
            return self._remind(
                _NOT_MADE, f"You have not called {names[0]}. If the user asked for that, call it."
            )
        return None

    def _without_tools(self, messages: Sequence[Message], instructions: str) -> Request:
        settings = replace(self._request.settings, tool_choice=None, parallel_tool_calls=None)
        return replace(
            self._request, messages=messages, instructions=instructions, tools=(), settings=settings
        )


def _lacks(missing: Sequence[Missing]) -> Intervention:
    return Intervention("missing_value", f"nobody gave {' or '.join(item.key for item in missing)}")


def words_in(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())
