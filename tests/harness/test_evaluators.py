import pytest

from surefoot import Agent, Harness, Status, ToolCall
from surefoot.core import ConfigurationError, RunIncomplete, ServerError
from surefoot.harness import CompletionMarker, Evaluators, ModelJudge
from surefoot.testing import ScriptedModel


def agent_with(evaluators, *script, **options):
    return Agent(ScriptedModel(*script, **options), extensions=[Harness(evaluators=evaluators)])


async def test_a_function_sends_the_model_back_with_its_feedback():
    async def has_unit(context, answer):
        return "km" in answer or "Give the unit."

    agent = agent_with([has_unit], "42.", "42 km.")
    result = await agent.run("How far?")
    told = agent.model.requests[1].messages[-1]
    assert (result.text, told.text, told.origin) == ("42 km.", "Give the unit.", "harness")
    assert [item.kind for item in result.interventions] == ["evaluator"]


async def test_the_limit_ends_the_run_as_partial_and_counts_per_prompt():
    agent = agent_with(Evaluators(lambda context, answer: False, max_iterations=3), "42.", repeat_last=True)
    for _ in range(2):
        result = await agent.run("How far?", session="s")
        assert (result.status, result.steps, type(result.error)) == (Status.PARTIAL, 3, RunIncomplete)
        assert result.text.startswith("42.") and "limit of 3 iterations" in result.text


async def test_an_announcement_is_not_judged():
    seen = []
    await agent_with([lambda context, answer: seen.append(answer)], "I'll check that now.", "42.").run("Go")
    assert seen == ["42."]


async def test_a_fresh_context_holds_the_task_the_feedback_and_the_todos():
    add, complete = ToolCall("todo", {"add": ["Measure"]}), ToolCall("todo", {"complete": [1]})
    part = Evaluators(CompletionMarker(), fresh_context=True)
    agent = agent_with(part, add, "Half way.", complete, "42. DONE")
    await agent.run("How far?", session="s")
    task, feedback = agent.model.requests[2].messages
    assert task.text == "How far?" and "DONE" in feedback.text and "[ ] 1. Measure" in feedback.text
    assert [m.role for m in agent.model.requests[3].messages] == ["user", "user", "assistant", "tool"]
    assert "Half way." in [message.text for message in await agent.history("s")]


@pytest.mark.parametrize(
    ("answer", "is_done"),
    [
        ("42.\n\n**DONE**\n", True),
        ("DONE.", True),
        ("UNDONE", False),
        ("It is not DONE.", False),
        ("DONE? No", False),
    ],
)
def test_the_marker_must_end_the_answer(answer, is_done):
    assert (CompletionMarker()(None, answer) is None) == is_done


async def test_open_todos_hold_a_run_but_not_a_plan():
    add, complete = ToolCall("todo", {"add": ["Measure"]}), ToolCall("todo", {"complete": [1]})
    assert (await agent_with(True, add, "Soon.", complete, "42.").run("Go")).text == "42."
    planner = agent_with(True, add, "The plan.")
    await Harness().set_mode(planner, "s", "plan")
    assert (await planner.run("Go", session="s")).text == "The plan."


async def test_a_model_judges():
    judge = ScriptedModel("FAIL: Give the unit.", "<think>Hm.</think>**Pass**")
    agent = agent_with([ModelJudge("It has a unit.", model=judge)], "42.", "42 km.")
    assert (await agent.run("How far?")).text == "42 km."
    assert agent.model.requests[1].messages[-1].text == "Give the unit."
    assert (
        "How far?" in judge.requests[0].messages[0].text
        and "It has a unit." in judge.requests[0].instructions
    )


@pytest.mark.parametrize("reply", [ServerError("Down."), "It would not pass.", "Passable"])
async def test_a_judge_that_gives_no_verdict_passes_nothing(reply):
    part = Evaluators(ModelJudge(model=ScriptedModel(reply)), max_iterations=1)
    result = await agent_with(part, "42.").run("How far?")
    assert result.status == Status.PARTIAL and "could not be checked" in result.text


async def test_a_score_is_no_verdict():
    with pytest.raises(ConfigurationError, match="Return True to accept"):
        await agent_with([lambda context, answer: 0.0], "42.").run("Go")
