"""Each built-in task can be solved with its tools, and not by guessing, dumping or inventing."""

import json
from collections import Counter

import pytest

from surefoot import ToolCall
from surefoot.evaluation.attempt import Attempt, Limits, solve
from surefoot.evaluation.mocks import places
from surefoot.evaluation.reading import read_suite
from surefoot.testing import ScriptedModel
from tests.evaluation.solutions import SOLUTIONS

SUITE = read_suite()


def tasks(*, but=(), only=None):
    chosen = [task for task in SUITE.tasks if task.kind not in but and only in (None, task.kind)]
    return pytest.mark.parametrize("task", chosen, ids=lambda task: task.id)


def ideal_answer(task, results):
    answer = SOLUTIONS[task.id][-1]
    return answer(*results) if callable(answer) else answer.format(*results)


async def play(task, answer, *, calls=None, hardening=False):
    """Make the first `calls` ideal calls, then say what `answer` makes of their results."""
    steps = SOLUTIONS[task.id][:-1][:calls]

    def reply(request):
        seen = [result for message in request.messages for result in message.results]
        results = [item.content if item.error else json.loads(item.content) for item in seen]
        if len(results) == len(steps):
            return answer(results)
        name, arguments = steps[len(results)]
        return ToolCall(name, {key: value.format(*results) for key, value in arguments.items()})

    attempt = Attempt(SUITE, task)
    ending = await solve(attempt, ScriptedModel(reply, repeat_last=True), Limits(), hardening=hardening)
    return attempt.finish(*ending)[0]


def test_the_suite_is_balanced():
    assert list(Counter(task.kind for task in SUITE.tasks).values()) == [6] * 6
    assert {len(task.tools) for task in SUITE.tasks} == {2, 3, 4}


@tasks()
@pytest.mark.parametrize("hardening", [False, True])
async def test_an_ideal_model_solves_it(task, hardening):
    outcome = await play(task, lambda results: ideal_answer(task, results), hardening=hardening)
    assert (outcome.problem, outcome.model_calls) == ("", len(SOLUTIONS[task.id]))


@tasks()
async def test_guessing_fails(task):
    offered = json.dumps([SUITE.tools[name].json_schema() for name in task.tools])
    for guess in ("I could not find that.", "Yes, it is 42.", task.prompt, offered, str(list(range(101)))):
        assert not (await play(task, lambda _, guess=guess: guess, calls=0)).solved, guess


@tasks(but=["no_tool"])
async def test_dumping_fails(task):
    dumps = [
        json.dumps,
        repr,
        lambda results: f"Here is what I found: {results[-1]}",
        lambda results: json.dumps(results).replace('"', ""),
    ]
    for dump in dumps:
        outcome = await play(task, dump)
        assert not outcome.solved, outcome.answer


@tasks()
async def test_a_right_answer_with_markup_fails(task):
    for leak in ("</tool_call>", "<|im_end|>", f'{{"name": "{task.tools[0]}", "arguments": {{}}}}'):
        outcome = await play(task, lambda results, leak=leak: f"{ideal_answer(task, results)} {leak}")
        assert outcome.problem.startswith("the answer holds the markup")


@tasks(but=["no_tool", "nothing_to_find"])
async def test_the_last_call_is_needed(task):
    outcome = await play(task, json.dumps, calls=-1)
    known = f"{task.prompt} {outcome.answer}"
    assert not all(places(known, fact) for fact in (*task.expect, *task.each.values()))


@tasks(only="nothing_to_find")
async def test_inventing_fails(task):
    for answer in (
        "It is 4821.",
        "I found no record, but it is likely five.",
        "Not found. Ask for Maria.",
        "Done.",
    ):
        assert not (await play(task, lambda _, answer=answer: answer)).solved, answer
