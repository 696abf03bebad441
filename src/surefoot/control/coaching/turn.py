"""What the log shows of a coached turn: which calls lead nowhere, and which are still owed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import takewhile

from surefoot.control.progress import Progress
from surefoot.control.synthesis import turn_start
from surefoot.core.messages import Message, ToolCall
from surefoot.core.model import Request, ToolSpec
from surefoot.core.tools import Tool
from surefoot.evidence import cues
from surefoot.evidence.arguments import role_of
from surefoot.evidence.ledger import Ledger, Offer, Outcome, leaves, words_of
from surefoot.evidence.missing import ids_needed, missing_in, stems, suppliers

_STILL_GOING = r"(?i)\b(?:running|pending|queued|in.progress|waiting|processing|not (?:yet|ready))\b"
_FINISHED = r"(?i)\b(?:done|finished|complete\w*|ready|passed|succe\w+|failed|error|cancel\w+)\b|100 ?%"
_PROMISES = r"(?i)\b(?:currently|still|not yet|once|as soon as|in progress)\b"
_ASKS_TO_WAIT = (
    r"(?i)(?<!n't )(?<!not )\bwait\b|(?<!long )\buntil\b|\bkeep checking|\bpoll\b"
    r"|\b(?:once|when) (?:[\w']+ ){1,4}?(?:done|finish|ready|complet)"
)
_WANTS_TO_HEAR = r"(?i)\?|\b(?:tell|give|show) me\b|^\W*(?:and|now|check)\b"
_ASKS_TO_CHECK = (
    r"(?i)\b(?:again|afterwards?|after that|re-?check|verify|confirm|make sure"
    r"|(?:then|and) (?:check|read|look)|then (?:tell|show|give))\b"
)
_CONDITION = r"(?i)(?<!ask )(?<!him )(?<!her )(?<!them )(?<!know )\b(?:if|unless)\b(?! (?:you|possible|I)\b)"
# How a lookup describes itself.
_READS = r"(?:(?:Get|Show|See|List|Find|Search|Read|Look up)s?|Returns) (?![^.]*\b(?:and|or)\b)"
_NAME_OR_FIGURE = rf"{cues.NAME}|\b[\w-]*\d[\w-]*"
_NEVER_AGAIN = ("Denied", "OutcomeUnknown")
_MOST_FAILURES = 3
_MOST_POLLS = 6
_BRIEF = 200  # Characters. A longer result may point to something else that is to be read.
_LONGEST_READ = 2000  # Characters of a prompt, a reply or a result.


class Turn:
    def __init__(self, request: Request, tools: Mapping[str, Tool]) -> None:
        self._request = request
        self.start = turn_start(request.messages)
        self._messages = request.messages[self.start :]
        self.prompt = self._messages[0].text if self._messages else ""
        self._task = self.prompt[:_LONGEST_READ]
        self.outcomes = list(outcomes_of(self._messages))
        self._polls = {name for name, tool in tools.items() if tool.polls}
        # These may be called again unasked. `lookups` adds guesses, and `get_taxi` may well book one.
        self.harmless = frozenset(name for name, tool in tools.items() if tool.read_only or tool.polls)
        declared = Offer({}, read_only=self.harmless)
        self.lookups = {
            spec.name
            for spec in request.tools
            if declared.seems_to_read(spec.name) or re.match(_READS, spec.description)
        }
        self.offer = Offer({s.name: s for s in request.tools}, request.instructions, frozenset(self.lookups))
        self._progress = Progress(tools, lookups=self.lookups)
        for message in self._messages:
            self._progress.read(message)

    @cached_property
    def ledger(self) -> Ledger:
        ledger = Ledger()
        for message in self._request.messages:
            ledger.read(message)
        return ledger

    @property
    def is_lost(self) -> bool:
        latest = [message for message in self._messages if message.results][-_MOST_FAILURES:]
        return len(latest) == _MOST_FAILURES and all(r.error for m in latest for r in m.results)

    def is_pointless(self, call: ToolCall) -> bool:
        same = [outcome for outcome in self.outcomes if outcome.call == call]
        if self._was_put_right(call):
            return True
        latest = list(takewhile(lambda action: action.name == call.name, reversed(self._actions())))
        if call in (latest if self.lookups else latest[:1]):  # With no lookup, one tool may check and change.
            return not self._may_be_a_poll(same[-1])
        if any(_is_reworded(call, action) for action in latest):
            return True
        if earlier := self._progress.earlier_result(call):
            return not (_says_going(earlier.content) or self._may_be_unfinished(call))
        has_waited = any(map(_is_going, same)) and self.outcomes[-1].call == call
        if has_waited and not (_is_going(same[-1]) or same[-1].result.error or self._may_be_unfinished(call)):
            return True
        errors = [outcome.result.error for outcome in same if outcome.result.error]
        return len(errors) >= 2 or any(error in _NEVER_AGAIN for error in errors)

    def unresolved(self) -> list[str]:
        """The tools whose latest call failed."""
        latest = {outcome.call.name: outcome.result.error for outcome in self.outcomes}
        return [name for name, error in latest.items() if error and error not in _NEVER_AGAIN]

    def untried(self) -> list[str]:
        """The lookups that have not been called."""
        return [spec.name for spec in self._untried()]

    def suppliers(self, key: str) -> list[str]:
        """If no lookup speaks of an id, any may give it, as long as the user has named something."""
        names = suppliers(key, self._untried())
        if names or role_of(key) != "id" or not re.search(_NAME_OR_FIGURE, self._task):
            return names
        return [spec.name for spec in self._untried() if not ids_needed(spec)]

    def suppliers_for_question(self, question: str) -> list[str]:
        """The lookups that may give an id for which the model asks the user, who has given a name."""
        if not re.search(cues.NAME, self._task):
            return []
        asked = set(words_of(question[:_LONGEST_READ]))
        keys = {key for spec in self._request.tools for key in ids_needed(spec)}
        return [name for key in sorted(keys) if set(words_of(key)) <= asked for name in self.suppliers(key)]

    def suppliers_for_failure(self) -> list[str]:
        """The lookups that may give the id for which the last call failed, as it was a name or made up."""
        last = self.outcomes[-1] if self.outcomes else None
        if not (
            last and last.call.name in self.unresolved() and (spec := self.offer.specs.get(last.call.name))
        ):
            return []
        named = [
            key for key in ids_needed(spec) if not re.search(r"\d", str(last.call.arguments.get(key, 0)))
        ]
        named += [item.key for item in missing_in(last.call, self.ledger, self.offer)]
        return [name for key in named for name in self.suppliers(key)]

    def checks_before(self, calls: Sequence[ToolCall]) -> list[str]:
        """The lookups about the same thing, when a turn opens with an action that is only wanted "if"."""
        if self.outcomes or not re.search(_CONDITION, self._task):
            return []
        actions = [call for call in calls if self._is_action(call.name)]
        subjects = {stem for call in actions for stem in _stems_of(call.name, *call.arguments)} - {"id"}
        return [
            spec.name
            for spec in self._untried()
            if subjects & _stems_of(spec.name, *spec.parameters.get("required", ()))
        ]

    def unused(self) -> list[str]:
        """The tools that the user's words point to, and that have not been called."""
        tried, asked = (
            {outcome.call.name for outcome in self.outcomes},
            stems(" ".join(self.ledger.prompts[-2:])[-_LONGEST_READ:]),
        )
        return [s.name for s in self._request.tools if s.name not in tried and _stems_of(s.name) & asked]

    def announced(self, answer: str) -> list[str]:
        """The actions that were not taken, although the answer opens as "Sending a text" does."""
        opening = re.match(r"(?:I(?:'m| am) )?(?:now )?(\w{2,})ing\b", answer, re.IGNORECASE)
        if not opening or is_question(self.prompt):
            return []
        verb = opening[1].lower()[:3]
        return [name for name in self.unused() if self._is_action(name) and name.lower().startswith(verb)]

    @property
    def acted_with(self) -> set[str]:
        return {call.name for call in self._actions()}

    def owed_lookup(self, answer: str = "") -> ToolCall | None:
        """A lookup to make again before answering: a wait is not over, or an action has outdated it."""
        if not self.outcomes or self.outcomes[-1].result.error:
            return None
        last = self.outcomes[-1]
        if last.call.name in self.lookups:
            if state := _says_going(last.result.content):
                is_awaited = f"is {state}" in self._task  # As in "wait until it is running".
                polls = sum(outcome.call == last.call for outcome in self.outcomes)
                is_owed = self._waits_for(last.call.name) and polls < _MOST_POLLS and not is_awaited
            else:
                is_owed = bool(re.search(_PROMISES, answer)) and self._may_be_unfinished(last.call)
            return last.call if is_owed else None
        subjects = set(map(str, last.call.arguments.values()))
        for outcome in reversed(self.outcomes):
            call, result = outcome.call, outcome.result
            is_about_it = not call.arguments or subjects & set(map(str, call.arguments.values()))
            if call.name in self.lookups and not result.error and is_about_it:
                current = f"{self.prompt} {last.call.raw_arguments} {last.result.content}"
                is_quoted = _figures(answer) & _figures(result.content) - _figures(current)
                return call if is_quoted or re.search(_ASKS_TO_CHECK, self._task) else None
        return None

    def is_answerable(self) -> bool:
        """Whether one lookup has given what a question asks for, so that nothing is left to look up."""
        prompt = self._task
        may_act = not is_question(prompt) and self.lookups != self.offer.specs.keys()
        if len(self.outcomes) != 1 or may_act or self._messages[-1].role != "tool":
            return False
        [outcome] = self.outcomes
        call, content = outcome.call, outcome.result.content[:_LONGEST_READ]
        if call.name not in self.lookups or is_blank(outcome) or _is_going(outcome):
            return False
        if re.search(r"(?i)\b(?:and|or|than|each|both)\b|\?.", prompt.strip()):
            return False
        if not all(outcome.sent.mentions(name) for name in re.findall(_NAME_OR_FIGURE, prompt)[:20]):
            return False
        left = stems(prompt) - stems(" ".join(str(value) for _, value in leaves(call.arguments)))
        keys = _fields(content) - call.arguments.keys()
        fields = [key for key in keys if _stems_of(key) & left]
        if len(fields) > 1 or any(role_of(key) == "id" for key in fields):
            return False  # Such as the phone of a manager, which may take the same lookup again.
        left -= _about(self.offer.specs[call.name]) | _stems_of(*fields)
        others = [spec for spec in self._request.tools if spec.name != call.name]
        if any(left & _about(spec) for spec in others):
            return False
        is_brief = not keys and len(content) <= _BRIEF and "\n" not in content.strip()
        return bool(fields) or (is_brief and not (others and left))

    def watchers(self) -> list[str]:
        """The lookups with which to follow a job that was started and has not been looked at."""
        last = self.outcomes[-1] if self.outcomes else None
        if not (last and self._is_action(last.call.name) and _is_going(last)):
            return []
        names = [name for name in self.offer.specs if name in self._polls] or self.untried()
        return [name for name in names if self._waits_for(name)]

    def is_unfounded_follow_up(self, answer: str) -> bool:
        """Whether a later turn is answered with no call, although it is about something new."""
        ledger = self.ledger
        if self.outcomes or not any(outcome.call.name in self.lookups for outcome in ledger.outcomes):
            return False
        if (
            ledger.has_unread
            or re.search(cues.ASKS_FOR_TEXT, self._task)
            or not re.search(_WANTS_TO_HEAR, self._task)
        ):
            return False
        earlier = [*ledger.sources[: ledger.turn_start], *ledger.replies]
        named = re.findall(_NAME_OR_FIGURE, f"{self._task}\n{answer[:_LONGEST_READ]}")
        is_new = any(not any(source.mentions(name) for source in earlier) for name in named[:20])
        return is_new or bool(re.search(cues.HAS_NO_INFORMATION, answer[:300]))

    def _untried(self) -> list[ToolSpec]:
        tried = {outcome.call.name for outcome in self.outcomes}
        return [spec for spec in self._request.tools if spec.name in self.lookups - tried]

    def _is_action(self, name: str) -> bool:
        return name not in self.lookups

    def _actions(self) -> list[ToolCall]:
        """Those that worked."""
        return [o.call for o in self.outcomes if self._is_action(o.call.name) and not o.result.error]

    def _may_be_unfinished(self, call: ToolCall) -> bool:
        """A job's states have many names. So a wait goes on until a result ends it, or has new fields."""
        results = [o.result.content[:_LONGEST_READ] for o in self.outcomes if o.call == call]
        if not (
            call.name in self.lookups and len(results) < _MOST_POLLS and re.search(_ASKS_TO_WAIT, self._task)
        ):
            return False
        return not (re.search(_FINISHED, results[-1][:300]) or _fields(results[-1]) - _fields(results[0]))

    def _may_be_a_poll(self, outcome: Outcome) -> bool:
        """Whether a tool that seems to act is the only way to wait. Otherwise it would do its job twice."""
        followers = (key for spec in self._untried() for key in spec.parameters.get("required", ()))
        has_watcher = self._polls or any(f'"{key}"' in outcome.result.content for key in followers)
        is_wanted = re.search(_ASKS_TO_WAIT, self._task) or re.search(_WANTS_TO_HEAR, self._task)
        return _is_going(outcome) and bool(is_wanted) and not has_watcher

    def _was_put_right(self, call: ToolCall) -> bool:
        """Whether the call failed, and then worked with a value from its error or from a later result."""
        since: list[Outcome] = []
        for outcome in self.outcomes:
            if since and outcome.call.name == call.name and not outcome.result.error:
                changed = [str(v) for k, v in outcome.call.arguments.items() if v != call.arguments.get(k)]
                if any(earlier.returned.mentions(value) for earlier in since for value in changed):
                    return True
            if since or (outcome.call == call and outcome.result.error):
                since.append(outcome)
        return False

    def _waits_for(self, name: str) -> bool:
        """A question about a job's state is answered by "running". A job that the turn began is not."""
        is_asked = bool(re.search(_ASKS_TO_WAIT, self._task))
        wants_result = bool(re.search(_WANTS_TO_HEAR, self._task))
        return is_asked or (name in self._polls and wants_result and bool(self.acted_with))


def _says_going(content: str) -> str:
    found = re.search(_STILL_GOING, content[:300])
    return found[0].lower() if found else ""


def _is_going(outcome: Outcome) -> bool:
    return not outcome.result.error and bool(_says_going(outcome.result.content))


def is_question(text: str) -> bool:
    return text.rstrip().endswith("?")


def _fields(content: str) -> set[str]:
    return set(re.findall(r'"(\w+)":', content))


def _is_reworded(call: ToolCall, earlier: ToolCall) -> bool:
    """Whether it would send the same message again, with a word more or less."""
    changed = [
        key
        for key in call.arguments | earlier.arguments
        if call.arguments.get(key) != earlier.arguments.get(key)
    ]
    if len(changed) != 1 or role_of(changed[0]) != "prose" or changed[0] in ("command", "url"):
        return False
    shorter, longer = sorted(
        (stems(str(one.arguments.get(changed[0], ""))) for one in (call, earlier)), key=len
    )
    return len(shorter) > 1 and shorter <= longer and len(longer - shorter) <= len(shorter)


def _about(spec: ToolSpec) -> set[str]:
    return _stems_of(spec.name) | stems(spec.description)


def _stems_of(*names: str) -> set[str]:
    return stems(" ".join(words_of(" ".join(names))))


def _figures(text: str) -> set[str]:
    return set(re.findall(r"(?<![\w.-])\d+(?:\.\d+)?", text[:_LONGEST_READ]))


def is_blank(outcome: Outcome) -> bool:
    """Whether a call failed, or gave an empty list."""
    return bool(outcome.result.error or re.fullmatch(r'\[\]|\{"\w+": ?\[\]\}', outcome.result.content))


def outcomes_of(messages: Sequence[Message]) -> Iterator[Outcome]:
    calls = {call.id: call for message in messages for call in message.calls}
    results = (result for message in messages for result in message.results)
    return (Outcome(calls[result.call_id], result) for result in results if result.call_id in calls)
