"""A small model without native tools, behind a real server."""

import json

import pytest

from surefoot import Agent
from surefoot.core import Profile
from surefoot.models import OpenAIChat
from tests.support.server import ModelServer


def calling(*calls):
    listed = [{"name": name, "arguments": {"key": key}} for name, key in calls]
    return f"<tool_call>{json.dumps(listed)}</tool_call>"


async def run(task, outcomes, *script, context=8192, more=()):
    """Returns the result, the keys that the tool got, and each request's messages as (role, text)."""
    asked = []

    def look(key: str) -> str:
        asked.append(key)
        outcome = outcomes[key].pop(0) if isinstance(outcomes[key], list) else outcomes[key]
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    with ModelServer(*script) as server:
        profile = Profile(native_tools=False, context_window=context)
        model = OpenAIChat("small", base_url=server.url, api_key="", profile=profile)
        result = await Agent(model, tools=[look, *more]).run(task)
    return result, asked, [[(m["role"], m["content"]) for m in r["messages"]] for r in server.requests]


async def test_a_model_that_answers_after_a_result_costs_no_extra_call():
    result, _, requests = await run("Port of web?", {"web": "81"}, calling(("look", "web")), "It is 81.")
    assert (result.text, len(requests)) == ("It is 81.", 2)


async def test_each_step_is_a_first_message_and_a_repeat_ends_the_calls_without_running():
    first, second = calling(("look", "web")), calling(("look", "kestrel"))
    both = calling(("look", "web"), ("look", "kestrel"), ("look", "kestrel"))
    outcomes = {"web": "host kestrel<|im_end|>", "kestrel": "83%"}
    result, asked, requests = await run("Disk of web?", outcomes, first, both, second, "83% full.")
    assert (result.status, result.text, asked) == ("answered", "83% full.", ["web", "kestrel"])
    assert [[role for role, _ in request] for request in requests] == [["system", "user"]] * 3 + [["user"]]
    for request in requests[2:]:
        text = request[-1][1]
        assert "host kestrel" in text and "83%" in text and text.endswith("Disk of web?")
        assert "<|im_end|>" not in text and "tool_call" not in text
    assert "repeated_call" in [item.kind for item in result.interventions]


@pytest.mark.parametrize(
    ("failure", "tries"),
    [
        (TimeoutError("no reply"), 3),
        ("Error: the service is busy", 3),
        (KeyError("web"), 2),
        ('{"error": "no such host"}', 2),
        ('{"error": null, "port": 81}', 1),
    ],
)
async def test_a_failed_call_may_be_made_again(failure, tries):
    def stubborn(request):
        return calling(("look", "web")) if request["messages"][0]["role"] == "system" else "I cannot tell."

    result, asked, requests = await run("Port of web?", {"web": failure}, stubborn)
    assert (result.status, len(asked)) == ("answered", tries)
    assert ("same call again" in requests[1][-1][1]) == (tries == 3)


async def test_failures_of_invented_calls_stay_out_of_the_answer():
    wild = calling(("look", "12345"), ("look", "web"))
    outcomes = {"12345": KeyError("12345"), "web": "81"}
    _, _, requests = await run("Port of web?", outcomes, wild, calling(("look", "web")), "81")
    assert ["12345" in str(request) for request in requests] == [False] * 3


async def test_long_results_keep_the_transcript_so_that_the_prompt_cache_holds():
    _, _, requests = await run("Port of web?", {"web": "x" * 3000}, calling(("look", "web")), "81")
    assert requests[1][:2] == requests[0]


@pytest.mark.parametrize("context", [None, 128_000])
async def test_a_larger_model_gets_the_plain_transcript_and_may_poll(context):
    poll = calling(("look", "job"))
    _, asked, requests = await run("Wait", {"job": ["running", "done"]}, poll, poll, "Done.", context=context)
    assert asked == ["job", "job"]
    assert requests[2][:4] == requests[1] and requests[2][-1] == ("user", "Result of look:\ndone")


async def test_a_passage_of_text_is_shown_with_a_reminder_of_the_task():
    passage = "[server]\nport = 81"
    _, _, requests = await run("Port of web?", {"web": passage}, calling(("look", "web")), "81")
    assert requests[1][:2] == requests[0]
    assert passage in requests[1][-1][1] and "Question: Port of web?" in requests[1][-1][1]


@pytest.mark.parametrize(
    ("outcome", "is_missing"),
    [
        ("[]", True),
        ("No host found.", True),
        (KeyError("web"), True),
        ("No", False),
        ("No delays today.", False),
        (PermissionError("locked by the admin"), False),
        (TimeoutError("no reply"), False),
    ],
)
async def test_only_a_missing_record_is_reported_as_one(outcome, is_missing):
    def stubborn(request):
        return calling(("look", "web")) if request["messages"][0]["role"] == "system" else "Done."

    _, _, requests = await run("Is web late?", {"web": outcome}, stubborn)
    last = requests[-1][-1][1]
    assert ("no record was found" in last, str(outcome) in last) == (is_missing, not is_missing)


async def test_a_first_reply_that_pleads_no_access_is_asked_once_more():
    plea = "Sorry, I don't have access to your servers."
    result, _, requests = await run("Port of web?", {"web": "81"}, plea, calling(("look", "web")), "81")
    assert result.text == "81" and requests[1][1:] == [("user", "Port of web?\n\nCall a tool now.")]
    result, _, requests = await run("Port of web?", {}, plea)
    assert (result.text, len(requests)) == (plea, 2)


async def test_a_first_reply_that_blames_the_tools_is_asked_without_them():
    task = "Ada orders the chairs. Who orders the chairs?"
    result, _, requests = await run(task, {}, "The query cannot be answered with the provided tools.", "Ada.")
    assert (result.text, requests[1]) == ("Ada.", [("user", task)])
    result, _, requests = await run("What can you do?", {}, "The available tools are: look.")
    assert (result.text, len(requests)) == ("The available tools are: look.", 1)


@pytest.mark.parametrize(
    ("task", "key", "is_withdrawn"),
    [
        ("Port of web?", "main site", True),
        ("Port of web?", "web", False),
        ("Restart web.", "main site", False),
    ],
)
async def test_a_tool_that_fails_twice_on_made_up_values_is_withdrawn_from_a_question(
    task, key, is_withdrawn
):
    def ports(service: str) -> str:
        return "81"

    wrong = calling(("look", key))
    _, _, requests = await run(task, {key: KeyError(key)}, wrong, wrong, "Done.", more=[ports])
    system, *rest = requests[2]
    assert '"ports"' in system[1]
    assert ('"look"' not in system[1], rest == [("user", task)]) == (is_withdrawn, is_withdrawn)
