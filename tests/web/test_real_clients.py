"""The `ai` and `@ag-ui/client` packages from npm, driven by clients.mjs."""

import asyncio
import json
from pathlib import Path

import pytest

from surefoot import Agent, ToolCall
from surefoot.core import AuthenticationError
from surefoot.testing import ScriptedModel
from tests.web.shop import ANSWER, Shop, look_up, refund

pytestmark = [pytest.mark.npm, pytest.mark.parametrize("client", ["ai6", "ai7", "ag-ui"])]

PACKAGES = Path(__file__).parents[2] / ".tools" / "web"
SCRIPT = Path(__file__).with_name("clients.mjs").read_bytes()
ASK = "send Refund order 17, and check order 18."
REFUNDED = ["refund", {"order": "17"}, "Refunded 30 € for order 17."]


def found(order):
    return ["look_up", {"order": order}, {"order": order, "total": 30, "status": "shipped"}]


async def play(client, http, *actions, after_each=lambda: None):
    pipe = asyncio.subprocess.PIPE
    command = ["node", "--input-type=module", "-", client, str(http.base_url).rstrip("/"), *actions]
    process = await asyncio.create_subprocess_exec(*command, cwd=PACKAGES, stdin=pipe, stdout=pipe)
    process.stdin.write(SCRIPT)
    process.stdin.close()
    pages = []
    try:
        async with asyncio.timeout(60):
            async for line in process.stdout:
                pages.append(json.loads(line))
                after_each()
            assert await process.wait() == 0
    finally:
        if process.returncode is None:
            process.kill()
    return pages


async def test_parallel_calls_leaked_reasoning_and_an_approval_end_in_the_results_text(client, site):
    shop = Shop()
    agent = shop.agent(
        ["<think>I need both orders.</think>", look_up("17"), look_up("18")],
        [refund(), look_up("19")],
        f"The refund went through.</think>{ANSWER}",
    )
    asked, done, again, reloaded = await play(
        client, await site(agent), ASK, "approve", "attach", "reload", "attach"
    )
    assert (asked["asking"], asked["texts"], asked["error"]) == (["refund_17"], [], None)
    assert asked["calls"] == [found("17"), found("18"), ["refund", {"order": "17"}, None]]
    assert done == {
        "texts": [(await agent.run(session="ann:007")).text],
        "reasoning": ["I need both orders.", "The refund went through."],
        "calls": [found("17"), found("18"), REFUNDED, found("19")],
        "asking": [],
        "error": None,
    }
    assert done["texts"] == [ANSWER] and done == again == reloaded and shop.refunds == ["17"]


async def test_an_approval_is_answered_after_a_reload_and_the_chat_goes_on(client, site):
    shop = Shop()
    http = await site(shop.agent(refund(), "Then I leave it as it is.", "You are welcome."))
    *_, denied, thanked = await play(client, http, ASK, "reload", "attach", "deny", "send Thanks.")
    assert denied["calls"] == [["refund", {"order": "17"}, "The call was refused."]]
    assert (thanked["texts"], shop.refunds) == (["Then I leave it as it is.", "You are welcome."], [])


@pytest.mark.parametrize("way_back", [["attach"], ["retry"], ["reload", "attach"]])
async def test_a_connection_that_breaks_in_a_tool_loses_and_repeats_nothing(client, way_back, site):
    shop = Shop()
    shop.may_finish.clear()
    http = await site(shop.agent(["One moment.", refund()], ANSWER, approval=False))

    def finish_soon():
        asyncio.get_running_loop().call_later(0.2, shop.may_finish.set)

    broken, whole = await play(client, http, "break-at refund_17", ASK, *way_back, after_each=finish_soon)
    assert broken["error"] and ANSWER not in broken["texts"]
    assert (whole["texts"], whole["calls"], whole["error"]) == (["One moment.", ANSWER], [REFUNDED], None)
    assert shop.refunds == ["17"]


async def test_a_sub_agents_call_is_approved(client, site):
    shop = Shop()
    billing = shop.agent(refund(), "Order 17 is refunded.", name="billing", description="Refunds orders.")
    hand_over = ToolCall("billing", {"task": "Refund order 17."}, id="outer")
    agent = Agent(ScriptedModel(hand_over, "Order 17 is refunded."), tools=[billing.as_tool()])
    asked, done = await play(client, await site(agent), ASK, "approve")
    assert asked["asking"] == ["outer/refund_17"]
    assert [outcome for *_, outcome in done["calls"]] == ["Order 17 is refunded.", "Approved."]
    assert (done["texts"], shop.refunds) == (["Order 17 is refunded."], ["17"])


async def test_a_failure_is_shown_and_a_retry_goes_on(client, site):
    http = await site(Shop().agent(AuthenticationError("Bad key sk-secret."), "Hello."))
    failed, retried = await play(client, http, "send Hi", "retry")
    assert failed["error"] == "Something went wrong on the server. Try again."
    assert (retried["texts"], retried["error"]) == (["Hello."], None)
