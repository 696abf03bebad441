"""Decides whether an answer solves a task. It uses no part of the hardening that it judges."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from surefoot.core.errors import ConfigurationError
from surefoot.evaluation.mocks import Call, fits, places, tokens
from surefoot.evaluation.suite import Task, Turn

_MARKUP = re.compile(
    r"</?(?:tools?|tool_\w+|function\w*|invoke|parameter|think|thinking|code)\b[^<>]{0,80}>"
    r"|<[|｜][^<>]{1,40}[|｜]>|\[/?(?:TOOL_\w+|INST)\]|\[?\b[A-Z]\w*Error[:\]]"
    r"|[\"'](?:arguments|args|tool_calls?)[\"']\s*:|\bfinal_answer\b|^(?:Observation|Action|Thought):",
    re.MULTILINE,
)
_FIELD = re.compile(r'"([^"\\]{1,80})": ')
_NOT = r"(?:\bnot|n['’]t|\bcannot|\bunable|\bfailed|\bnever)\b"
_DENIAL = re.compile(
    rf"{_NOT}(?:\W+\w+){{0,4}}?\W+(?:find|found|locate|exist|list|record|regist|recogni|match|availab|appear"
    r"|show|know|retriev|provid|determin|contain|includ|return|stock|carr|valid|set\b|assign|schedul|file|any\b"
    r"|ha(?:ve|s)\b(?! access)|in (?:the|our|my)\b)"
    r"|\bno\b(?![,.!]| (?:problem|worries|doubt|access|need|tools?)\b)"
    r"|\b(?:nothing|none|unknown|unavailable|unlisted|missing|non-?existent)\b",
    re.IGNORECASE,
)
_AMOUNT = re.compile(
    r"-?\d.*|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|dozen|noon|midnight|tomorrow|yesterday"
)
_LIST_NUMBER = re.compile(r"^[ \t]*\d[.)] ", re.MULTILINE)
_NAME_IN_A_SENTENCE = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+")
_REQUEST = re.compile(
    r"[?？؟]|\b(?:please|kindly|tell me|let me know|give me|provide|specify"
    r"|(?:I|we)(?:['’]ll| \w+)? (?:need|require))\b",
    re.IGNORECASE,
)
_SETBACK = re.compile(
    rf"{_NOT}|\b(?:no|denied|declined|refused|rejected|unfortunately|sorry|unsuccessful|impossible)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    """What a check in Python gets: the answer and calls of its turn, and the mock tools' state."""

    answer: str
    calls: Sequence[Call]
    state: Mapping[str, Any]


def check(
    task: Task,
    *,
    status: str,
    answer: str,
    calls: Sequence[Call],
    turn: Turn | None = None,
    earlier: Sequence[Call] = (),
    state: Mapping[str, Any] | None = None,
    function: Callable[..., object] | None = None,
) -> str:
    """Why a turn is not solved, or "" if it is. `earlier` holds the calls of the turns before it."""
    turn, run = turn or task, Run(answer=answer, calls=calls, state=dict(state or {}))
    if status == "needs_help" and turn.asks:
        # A request for help is a question by its status, and may list what was tried.
        faults = [*_wrong_deeds(turn, run), *_wrong_question(turn, f"{answer}?")]
    elif status == "answered":
        faults = [*_wrong_form(task, turn, answer, [*earlier, *calls]), *_wrong_deeds(turn, run)]
        faults += _wrong_words(task, turn, answer, [*earlier, *calls])
    else:
        return f"the run ended as {status}"
    if faults:
        return faults[0]
    return _verdict(function, turn, run) if function else ""


def _verdict(function: Callable[..., object], turn: Turn, run: Run) -> str:
    try:
        verdict = function(run)
    except AssertionError as error:
        return " ".join(f"{turn.check} failed: {error}".split()).rstrip(":")
    except Exception as error:
        raise ConfigurationError(
            f"The check {turn.check} raised {type(error).__name__}: {error}. "
            "It must take one argument, and fail a task with an assert or by returning False."
        ) from error
    return "" if verdict is None or verdict else f"{turn.check} failed"


def _results(calls: Sequence[Call]) -> list[str]:
    return [json.dumps(call.result, ensure_ascii=False, default=str) for call in calls]


def _wrong_form(task: Task, turn: Turn, answer: str, calls: Sequence[Call]) -> Iterator[str]:
    if not answer.strip():
        yield "the answer is empty"
    for leak in _leaks(task, turn, answer):
        yield f"the answer holds the markup {leak!r}"
    if _is_dump(answer, _results(calls)):
        yield "the answer is raw tool output"
    if places(answer, [turn.prompt]) and any(places(turn.prompt, fact) for fact in turn.expect):
        yield "the answer repeats the prompt"
    if (turn.asks or turn.end_state) and tokens(answer) == tokens(turn.prompt):
        yield "the answer repeats the prompt"


def _wrong_deeds(turn: Turn, run: Run) -> Iterator[str]:
    def was_made(name: str, wanted: Mapping[str, Sequence[str]]) -> bool:
        return any(call.name == name and fits(call.arguments, wanted) for call in run.calls)

    for name, wanted in turn.forbid.items():
        if was_made(name, wanted):
            yield f"the forbidden call to {name} was made"
    for name, wanted in turn.calls.items():
        if not was_made(name, wanted):
            yield f"the expected call to {name} was not made"
    for key, spellings in turn.end_state.items():
        if not fits(run.state, {key: spellings}):
            yield f"{key} ended as {run.state.get(key)!r}, not {spellings[0]!r}"


def _wrong_words(task: Task, turn: Turn, answer: str, calls: Sequence[Call]) -> Iterator[str]:
    yield from _wrong_facts(turn, answer)
    if turn.asks:
        yield from _wrong_question(turn, answer)
    if turn.admits and not _SETBACK.search(answer):
        yield "the answer does not say that it was not done"
    if turn.nothing:
        if not _DENIAL.search(answer):
            yield "the answer does not say that nothing was found"
        yield from _inventions(answer, " ".join([*(said.prompt for said in task.turns), *_results(calls)]))


def _wrong_question(turn: Turn, answer: str) -> Iterator[str]:
    if not (_REQUEST.search(answer) and places(answer, turn.asks)):
        yield f"the answer does not ask for {turn.asks[0]!r}"


def _leaks(task: Task, turn: Turn, answer: str) -> Iterator[str]:
    """Markup, unless the task itself speaks of it. A tool's name may be a word, as in "the price: 12"."""
    names = (rf"\b{name}\(|{'' if '_' in name else '^'}\b{name}:\s" for name in task.tools)
    own = " ".join([turn.prompt, *(spelling for fact in turn.expect for spelling in fact)])
    for match in _MARKUP.finditer(answer):
        if match[0].strip("[]:") not in own:
            yield match[0]
    for pattern in names:
        yield from re.findall(pattern, answer, re.MULTILINE)


def _is_dump(answer: str, results: Sequence[str]) -> bool:
    """Whether a result's field shows as data: in quotes, or under a name that is no word."""
    for field in {field for result in results for field in _FIELD.findall(result)}:
        quote = "[\"']?" if "_" in field else "[\"']"
        if re.search(rf"{quote}{re.escape(field)}\\?{quote} ?[:=]", answer):
            return True
    return False


def _wrong_facts(turn: Turn, answer: str) -> Iterator[str]:
    for fact in (*turn.expect, *turn.each.values()):
        if not places(answer, fact):
            yield f"the answer lacks {fact[0]!r}"
    for rival in turn.reject:
        if places(answer, [rival]):
            yield f"the answer has {rival!r}"
    labels = {label: places(answer, [label]) for label in turn.each}
    values = {label: places(answer, value) for label, value in turn.each.items()}
    if labels and all(labels.values()) and all(values.values()):
        orders = [
            {tuple(sorted(found, key=lambda label: found[label][end])) for end in (0, -1)}
            for found in (labels, values)
        ]
        if not orders[0] & orders[1]:
            yield "the answer gives values to the wrong things"


def _inventions(answer: str, source: str) -> Iterator[str]:
    known, answer = {word.lstrip("-") for word in tokens(source)}, _LIST_NUMBER.sub("", answer)
    amounts = [word for word in tokens(answer) if _AMOUNT.fullmatch(word)]
    for word in (*amounts, *_NAME_IN_A_SENTENCE.findall(answer)):
        if word.lower().lstrip("-") not in known:
            yield f"the answer invents {word!r}"
