"""Decides whether an answer solves a task. It uses no part of the hardening that it judges."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence

from surefoot.evaluation.matching import fits, places, tokens
from surefoot.evaluation.mocks import Call
from surefoot.evaluation.suite import Task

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


def check(task: Task, *, status: str, answer: str, calls: Sequence[Call]) -> str:
    """Why the task is not solved, or "" if it is."""
    if status != "answered":
        return f"the run ended as {status}"
    return next(_faults(task, answer, calls), "")


def _faults(task: Task, answer: str, calls: Sequence[Call]) -> Iterator[str]:
    results = [json.dumps(call.result, ensure_ascii=False, default=str) for call in calls]
    if not answer.strip():
        yield "the answer is empty"
    for leak in _leaks(task, answer):
        yield f"the answer holds the markup {leak!r}"
    if _is_dump(answer, results):
        yield "the answer is raw tool output"
    if places(answer, [task.prompt]) and any(places(task.prompt, fact) for fact in task.expect):
        yield "the answer repeats the prompt"
    for name, wanted in task.calls.items():
        if not any(call.name == name and fits(call.arguments, wanted) for call in calls):
            yield f"the expected call to {name} was not made"
    yield from _wrong_facts(task, answer)
    if task.nothing:
        if not _DENIAL.search(answer):
            yield "the answer does not say that nothing was found"
        yield from _inventions(answer, " ".join([task.prompt, *results]))


def _leaks(task: Task, answer: str) -> Iterator[str]:
    """Markup, unless the task itself speaks of it. A tool's name may be a word, as in "the price: 12"."""
    names = (rf"\b{name}\(|{'' if '_' in name else '^'}\b{name}:\s" for name in task.tools)
    own = " ".join([task.prompt, *(spelling for fact in task.expect for spelling in fact)])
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


def _wrong_facts(task: Task, answer: str) -> Iterator[str]:
    for fact in (*task.expect, *task.each.values()):
        if not places(answer, fact):
            yield f"the answer lacks {fact[0]!r}"
    for rival in task.reject:
        if places(answer, [rival]):
            yield f"the answer has {rival!r}"
    labels = {label: places(answer, [label]) for label in task.each}
    values = {label: places(answer, value) for label, value in task.each.items()}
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
