"""For a model that cannot choose between calling and answering, as under about two billion parameters.

It calls well in the format that it was trained on, and goes on calling for as long as it sees tools. So it is
given what is known and then the task, as a first message, and a repeated call means that it is done.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from surefoot.control.coaching.step import Reader, Review, Step
from surefoot.control.coaching.turn import is_blank
from surefoot.control.markup import defuse, parse_tool_calls
from surefoot.control.mending import RECOVERED, rebuilt
from surefoot.control.prompted import as_prose, with_prompted_tools
from surefoot.control.synthesis import restated
from surefoot.core.events import Intervention, TextDelta
from surefoot.core.messages import Message, new_id
from surefoot.core.model import ModelEvent, Request, Response, ToolSpec
from surefoot.evidence.ledger import Outcome

_MOST_FACTS = 1500  # Characters. Beyond that, reading everything again at each step takes too long.
_LONGEST_TASK = 600
_LONGEST_EXCUSE = 200
_NEXT_STEP = "Now take the next step, using this result."
_ANSWER_OR_CALL = (
    "If the result above answers the question, answer it in plain words. "
    "If not, call the tool that gets the missing fact."
)
_FROM_FAILURES = (
    "Notes:\n{facts}\n\nQuestion: ",
    "\nAnswer briefly. If the notes say that the thing asked about was not found, say so.",
)
_FROM_DEEDS = (
    "This is what you did, with the results:\n{facts}\n\nYou were asked: ",
    "\n\nReport what you did and found, in one or two sentences.",
)
_HINT = r"""[\d"`:(]|\s'|[A-Z]{2}"""  # An error that shows a value or a form.
_FIELD = r"[\s*-]*[\w ]{1,30}: "
_NO_ACCESS = r"\bI (?:don't|do not) have (?:the ability|(?:[\w-]+ )?access|real-time)"
_NO_TOOL_FITS = (
    r"\A(?=.*\b(?:cannot|can't|not|[Nn]one|lacks)\b)"
    r".*\b(?:(?:provided|given|available) (?:tool|function)s|[Tt]he tool you|by the function)\b"
)


class Afresh(Step):
    def ask(self) -> tuple[Request, Reader]:
        if self._may_call and not self._is_steered and self._turn.is_answerable():
            self._narrow(())  # It spares the repeated call.
        return super().ask()

    def _calling(self) -> tuple[Request, Reader]:
        turn, messages = self._turn, self._request.messages
        if self._may_call and not self._is_steered and (names := self._better_tools()):
            self._narrow(names)
            messages = messages[: turn.start + 1]  # It would copy the failed call's arguments.
        elif turn.outcomes:
            messages = self._with_facts()
        if self._advice and not self._is_steered:
            messages = [*messages, Message.harness(self._advice)]
        request = replace(self._request, tools=self._tools)
        if self._is_steered:
            request = replace(request, settings=replace(request.settings, tool_choice="required"))
        return with_prompted_tools(request, self._profile, as_prose(messages)), _Calls(self._request)

    def _answering(self) -> Request:
        messages, outcomes = self._request.messages, self._turn.outcomes
        if found := [index for index, outcome in enumerate(outcomes) if not is_blank(outcome)]:
            # Failures that were overcome would only draw an apology.
            overcome = [o.call.id for o in outcomes[: found[-1]] if o.result.error]
            if self._turn.acted_with and "?" not in self._turn.prompt:  # It would only say the order again.
                messages = restated(list(map(_worded, messages)), without=overcome, frame=_FROM_DEEDS)
            else:
                messages = restated(messages, without=overcome)
        elif outcomes:
            messages = restated(messages, frame=_FROM_FAILURES)
        return self._without_tools(as_prose(messages), self._request.instructions)

    def _review_wording(self, response: Response) -> Review | None:
        if self._is_steered or self._turn.start != len(self._request.messages) - 1:
            return None
        opening = response.text[:_LONGEST_EXCUSE]
        if re.search(_NO_ACCESS, opening) and self._turn.lookups:
            return self._steer(
                self._turn.lookups, Intervention("tools_ignored", "the reply pleaded that it has no access")
            )
        if re.search(_NO_TOOL_FITS, opening):
            return self._steer((), Intervention("tools_blamed", "the reply only said that no tool fits"))
        return None

    def _better_tools(self) -> list[str]:
        """Other lookups, when a call needs an id or a lookup keeps failing with no hint of what to change."""
        turn = self._turn
        error = self._repeated_error() if turn.outcomes else ""
        is_wrong_tool = error and turn.outcomes[-1].call.name in turn.lookups and not re.search(_HINT, error)
        return turn.suppliers_for_failure() or (turn.untried() if is_wrong_tool else [])

    def _repeated_error(self) -> str:
        *earlier, last = self._turn.outcomes
        is_repeat = last.result.error and any(o.result.content == last.result.content for o in earlier)
        if not is_repeat or self._request.messages[-1].role != "tool":
            return ""
        return defuse(last.result.content.removeprefix(f"{last.result.error}: ")[:_MOST_FACTS])

    def _with_facts(self) -> list[Message]:
        """What is known and the task, followed by the failures and notes since then."""
        messages, start = self._request.messages, self._turn.start
        worked = (
            i for i in reversed(range(start, len(messages))) if any(not r.error for r in messages[i].results)
        )
        end = next(worked, start)
        lines = dict.fromkeys(_fact(outcome) for outcome in self._turn.outcomes if not outcome.result.error)
        facts, is_short = defuse("\n".join(lines)), len(self._turn.prompt) <= _LONGEST_TASK
        if error := self._repeated_error():  # In a transcript it would copy the call once more.
            known = [f"{facts}\n\n"] if 0 < len(facts) <= _MOST_FACTS else []
            return [
                *messages[:start],
                Message.user(*known, *messages[start].parts, f"\n\nImportant: {error}"),
            ]
        if end == start:
            shown, hint = list(messages), _NEXT_STEP
        elif is_short and len(facts) <= _MOST_FACTS and not any(map(_is_passage, lines)):
            notes = [f"\n\n{m.text}" for m in messages[start + 1 : end] if m.role == "user"]
            afresh = Message.user(f"{facts}\n\n", *messages[start].parts, *notes)
            shown = [*messages[:start], afresh, *messages[end + 1 :]]
            hint = _NEXT_STEP if end < len(messages) - 1 else ""
        else:
            shown = list(messages)
            hint = f"Question: {self._turn.prompt}\n{_ANSWER_OR_CALL}" if is_short else _ANSWER_OR_CALL
        return [*shown, Message.harness(hint)] if hint and messages[-1].role == "tool" else shown


class _Calls(Reader):
    """Reads the reply's calls. Its text is held back until the review, unless it is clearly an answer."""

    def __init__(self, request: Request) -> None:
        self._specs: Sequence[ToolSpec] = request.tools
        self._results = [result.content for message in request.messages for result in message.results]
        self._held: str | None = ""

    def feed(self, event: ModelEvent) -> Iterator[ModelEvent]:
        if isinstance(event, Response):
            parsed = parse_tool_calls(event.text, self._specs, results=self._results)
            is_clear = parsed.calls and all(parsed.certain) and not parsed.problems  # Repair judges the rest.
            calls = [replace(call, id=new_id(RECOVERED)) for call in parsed.calls]
            self.response = rebuilt(event, "", calls) if is_clear else event
        elif isinstance(event, TextDelta) and self._held is not None:
            self._held += event.text
            if len(self._held) > _LONGEST_EXCUSE and not re.search(r"[<{\[]", self._held[:_LONGEST_EXCUSE]):
                yield TextDelta(self._held)
                self._held = None
        else:
            yield event


def _fact(outcome: Outcome) -> str:
    about = ", ".join(_plain(value)[:100] for value in outcome.call.arguments.values()) or outcome.call.name
    return f"I already know this about {about}: {_in_words(outcome.result.content.strip())}"


def _worded(message: Message) -> Message:
    results = tuple(replace(result, content=_in_words(result.content)) for result in message.results)
    return replace(message, parts=results) if results else message


def _is_passage(fact: str) -> bool:
    """Running text tends to hold the answer, and asking afresh would only invite more searches."""
    return not all(re.match(_FIELD, line) for line in fact.splitlines()[1:])


def _in_words(content: str) -> str:
    """A JSON record as a sentence, from which the model picks the right field more often."""
    try:
        value = json.loads(content) if len(content) <= _MOST_FACTS else None
    except (ValueError, RecursionError):
        return content
    record = value[0] if isinstance(value, list) and len(value) == 1 else value
    if not (isinstance(record, dict) and record):
        return content
    return ", ".join(f"the {key} is {_plain(item)}" for key, item in record.items()) + "."


def _plain(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
