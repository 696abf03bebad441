"""A doubtful sign may cost one model call, but never an action, the answer or the run."""

import itertools
import json

import pytest

from surefoot import Agent, Message, Response, ToolCall, tool
from surefoot.control import Control
from surefoot.core import AuthenticationError, Profile, Reasoning
from surefoot.testing import ScriptedModel

FENCED = '```json\n{"name": "close_account", "arguments": {"who": "ada"}}\n```'
CLOSE, LOOK = ToolCall("close_account", {"who": "ada"}), ToolCall("look", {"key": "ada"})


async def run(*script, prompt="Help Ada.", read_only=False, look=lambda key: "ok", polls=False, **options):
    ran = []

    def close_account(who: str) -> str:
        ran.append(who)
        return "closed"

    model = ScriptedModel(*script, repeat_last=True, profile=options.pop("profile", None))
    tools = [tool(close_account, read_only=read_only), tool(look, name="look", polls=polls)]
    result = await Agent(model, tools=tools, **options).run(prompt)
    return result, ran, model.requests


def kinds(result):
    return [item.kind for item in result.interventions]


def looks(*keys):
    return [ToolCall("look", {"key": key}) for key in keys]


async def test_a_shown_call_is_plain_text_from_a_model_that_makes_native_calls():
    text = f"The payload is:\n\n{FENCED}"
    result, ran, requests = await run(LOOK, text, read_only=True)
    assert (result.status, result.text, ran, len(requests), kinds(result)) == ("answered", text, [], 2, [])


async def test_a_shown_call_that_acts_is_asked_about_once():
    text = f"The payload is:\n\n{FENCED}"
    result, ran, requests = await run(text)
    assert (result.status, result.text, ran, len(requests)) == ("answered", text, [], 2)
    assert requests[1].settings.tool_choice is None
    result, ran, _ = await run(text, CLOSE, "Closed.")
    assert (result.text, ran) == ("Closed.", ["ada"])


async def test_a_recovered_call_is_no_proof_of_native_calls():
    in_text = '<tool_call>{"name": "look", "arguments": {"key": "ada"}}</tool_call>'
    _, ran, _ = await run(in_text, f"Next:\n\n{FENCED}", "Found.", read_only=True)
    assert ran == ["ada"]


async def test_a_shown_call_that_waits_for_consent_is_finished():
    text = f"Nothing is closed yet. If you confirm, I will send this:\n\n{FENCED}"
    result, ran, requests = await run(text, CLOSE)
    assert (result.text, ran, len(requests)) == (text, [], 1)


async def test_a_call_that_is_the_whole_reply_runs():
    _, ran, _ = await run(LOOK, FENCED, "Closed.")
    assert ran == ["ada"]


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("Close it.", "It costs 5 EUR. Once you confirm, I'll proceed."),
        ("Close it.", json.dumps({"message": "It costs 5 EUR.\n\nPlease reply yes, and I'll close it."})),
        ("Close it.", "I need to verify the owner. If you can give me the number, I can look."),
        ("Thanks.", "I'll review the figures tomorrow."),
        ("Plan it.", json.dumps({"step": 1, "note": "Let me check the logs."})),
        ("Übersetze: Ich suche gleich danach.", "I'll search for it right away."),
    ],
)
async def test_a_finished_reply_is_not_nudged(prompt, text):
    result, _, requests = await run(text, prompt=prompt)
    assert (result.status, result.text, len(requests)) == ("answered", text, 1)


DOUBTFUL = "The account has 3 open orders. I'll check the refund policy."


@pytest.mark.parametrize(
    "then",
    [
        DOUBTFUL,
        "DONE",
        "Okay, DONE",
        "I'm done.",
        "No tool call is needed.",
        "",
        "Let me check.",
        AuthenticationError("revoked"),
    ],
)
async def test_a_nudge_never_costs_the_answer(then):
    result, _, requests = await run(DOUBTFUL, then)
    assert (result.status, result.text, len(requests)) == ("answered", DOUBTFUL, 2)


@pytest.mark.parametrize("better", ["Refunds take 5 days.", "👍", "Yes."])
async def test_a_new_answer_after_a_nudge_is_taken(better):
    assert (await run(DOUBTFUL, better))[0].text == better


async def test_a_call_that_never_comes_right_leaves_the_questioned_answer():
    result, _, _ = await run(DOUBTFUL, "<tool_call>{oops}</tool_call>")
    assert (result.status, result.text) == ("answered", DOUBTFUL)


async def test_a_late_done_is_no_answer():
    assert (await run(DOUBTFUL, LOOK, "DONE", "Refunds take 5 days."))[0].text == "Refunds take 5 days."


async def test_equal_calls_with_others_between_them_all_run():
    _, ran, _ = await run([ToolCall(c.name, c.arguments) for c in (CLOSE, LOOK) * 4], "Closed.")
    assert len(ran) == 4


async def test_a_doubt_is_dropped_at_the_last_step():
    result, _, _ = await run(DOUBTFUL, max_steps=1)
    assert (result.status, result.text) == ("answered", DOUBTFUL)


@pytest.mark.parametrize("before", [(), (LOOK,)])
async def test_a_bare_announcement_ends_as_partial_and_keeps_its_text(before):
    result, _, _ = await run(*before, "Sure. Let me check that.")
    assert result.status == "partial" and result.text.startswith("Sure. Let me check that.\n\n")
    assert "partial" in result.text and "Nothing was found" not in result.text


async def test_the_switches_leave_a_reply_alone():
    result, _, requests = await run("Let me check that.", control=Control(nudges=False))
    assert (result.status, len(requests)) == ("answered", 1)
    thinking = "<think>Easy.</think>Yes."
    in_text = '<tool_call>{"name": "close_account", "arguments": {"who": "ada"}}</tool_call>'
    result, ran, _ = await run(in_text, thinking, control=Control(sanitize=False))
    assert (result.text, ran) == (thinking, ["ada"])


async def test_a_tag_that_was_asked_for_stays():
    text = "<reasoning>It is late.</reasoning>\nnegative"
    assert (await run(text, instructions="Explain in <reasoning> tags."))[0].text == text
    assert (await run(text))[0].text == "negative"


async def test_an_answer_does_not_begin_with_the_line_left_after_reasoning():
    assert (await run([Reasoning("Easy."), "\n\n  Yes."]))[0].text == "  Yes."
    assert (await run("\n\nYes."))[0].text == "\n\nYes."


def missing(key):
    raise FileNotFoundError(key)


@pytest.mark.parametrize(
    ("calls", "look"),
    [
        (looks(*["job"] * 9), lambda key: "running"),
        (looks(*["job", "sleep"] * 8, "job"), lambda key: "running"),
        (looks(*"abcdefghijkl"), missing),
        (looks(*(f"touch the file f{n}" for n in range(30))), lambda key: ""),
        (looks(*(key for n in range(20) for key in (f"edit {n}", "test"))), lambda key: "Failed logins: 0"),
    ],
)
async def test_honest_repetition_finishes(calls, look):
    result, _, _ = await run(*calls, "Finished.", look=look, prompt="Which one?")
    assert (result.status, result.text, result.steps) == ("answered", "Finished.", len(calls) + 1)


async def test_a_tool_that_polls_may_wait_long():
    calls = [LOOK, CLOSE] * 20
    result, _, _ = await run(*calls, "Finished.", polls=True)
    assert (result.text, kinds(result)) == ("Finished.", [])


@pytest.mark.parametrize("key", ["same", "make  # run number {}", "status (try {})", "ping, attempt {}"])
async def test_a_true_loop_gets_an_early_note_and_ends(key):
    numbers = itertools.count()
    result, _, requests = await run(lambda _: ToolCall("look", {"key": key.format(next(numbers))}))
    assert (result.status, result.steps, kinds(result)) == ("needs_help", 10, ["stuck", "help_request"])
    assert "same result again" in requests[4].messages[-1].text


async def test_calls_that_differ_in_one_word_get_one_note():
    result, _, _ = await run(*looks(*(f"echo still here {n}" for n in range(20))), "Finished.")
    assert (result.text, kinds(result)) == ("Finished.", ["stuck"])


@pytest.mark.parametrize(("copies", "runs"), [(2, 2), (3, 3), (4, 1), (40, 1)])
async def test_a_flood_of_one_call_runs_once(copies, runs):
    _, ran, _ = await run([ToolCall(CLOSE.name, CLOSE.arguments) for _ in range(copies)], "Closed.")
    assert len(ran) == runs


@pytest.mark.parametrize("part", [str, Reasoning])
@pytest.mark.parametrize("passage", ["no ", " ".join(f"line {n}" for n in range(300))])
async def test_a_reply_that_repeats_itself_is_abandoned(part, passage):
    result, _, requests = await run(part("Well. " + passage * (200_000 // len(passage))), "It is 3.")
    assert (result.text, kinds(result)) == ("It is 3.", ["runaway_reply"])
    assert sum(len(message.text) for message in requests[1].messages) < 2 * len(passage) + 200


async def test_a_second_runaway_ends_as_partial():
    stopped = Response(message=Message.assistant("The count is " + "-+" * 40), finish_reason="repetition")
    result, _, requests = await run(stopped)
    assert (result.status, len(requests)) == ("partial", 2) and result.text.startswith("The count is -+\n")


async def test_repetition_that_the_task_wants_arrives():
    lines = "I will not talk in class.\n" * 1000
    assert (await run(lines, prompt="Write the line 1000 times."))[0].text == lines


async def test_a_small_context_is_no_reason_to_coach():
    in_text = '<tool_call>{"name": "close_account", "arguments": {"who": "ada"}}</tool_call>'
    profile = Profile(native_tools=False, context_window=4096)
    _, ran, _ = await run(in_text, in_text, "Closed twice.", profile=profile)
    assert ran == ["ada", "ada"]
