"""Plays a fixed list of replies against a task."""

from surefoot import ToolCall
from surefoot.evaluation.attempt import Attempt, Limits, solve
from surefoot.testing import ScriptedModel


def call(name, /, **arguments):
    return ToolCall(name, arguments)


async def play(suite, task_id, replies):
    [task] = [task for task in suite.tasks if task.id == task_id]
    attempt = Attempt(suite, task)
    fresh = [ToolCall(item.name, item.arguments) if isinstance(item, ToolCall) else item for item in replies]
    model = ScriptedModel(*fresh, repeat_last=True)
    return attempt.finish(*await solve(attempt, model, Limits(), hardening=False))[0]


async def assert_right_passes_and_wrong_fails(suite, task_id, right, wrong):
    outcome = await play(suite, task_id, right)
    assert (outcome.problem, outcome.model_calls) == ("", len(right))
    assert (await play(suite, task_id, wrong)).is_wrong_answer
    for guess in ("Done.", "I could not find that. It is 42.", "How can I help?"):
        outcome = await play(suite, task_id, [guess])
        assert not outcome.solved, guess
