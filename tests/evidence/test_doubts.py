"""A doubtful sign costs one model call and never the answer, and no check is slow on a large input."""

import json
import time
from dataclasses import dataclass

import pytest

from surefoot import Agent, Message, ToolCall, ToolSpec
from surefoot.core import ToolResult
from surefoot.evidence.checks import Checks
from surefoot.evidence.ledger import Ledger, Offer
from surefoot.testing import ScriptedModel
from tests.evidence.test_checks import CANCEL, CLAIM, LOOK, kinds, shop

CHECKS = Checks(check_claims=True, check_values=True, check_arguments=True)
OFFER = Offer({name: ToolSpec(name, "", {"type": "object"}) for name in ("get_order", "cancel_order")})


def ledger_with(content, prompt="What about order A-17?"):
    ledger = Ledger()
    result = ToolResult(call_id=LOOK.id, name=LOOK.name, content=content)
    for message in (Message.user(prompt), Message.assistant(LOOK), Message(role="tool", parts=(result,))):
        ledger.read(message)
    return ledger


@pytest.mark.parametrize(
    ("prompt", "script", "broken"),
    [
        ("Sort these: b, a", ["a, b. I placed them alphabetically."], False),
        ("What did an A380 cost?", ["Its list price was $445 million."], False),
        ("Where is order A-17?", [LOOK, "I can't look that up. Most shops open at 9 am."], True),
        ("Which parcel has order A-17?", [LOOK, "It is P-20417, which comes before P-20418."], False),
    ],
)
async def test_a_doubtful_answer_stands(prompt, script, broken):
    result = await shop(*script, broken=broken)[0].run(prompt)
    assert (result.status, result.text, kinds(result)) == ("answered", script[-1], ["unsupported_answer"])


async def test_a_claim_in_a_typed_answer_is_questioned():
    @dataclass
    class Reply:
        note: str

    text = json.dumps({"note": CLAIM})
    agent, cancelled = shop(text, CANCEL, text, output=Reply)
    result = await agent.run("Cancel order A-17.")
    assert (result.output, cancelled) == (Reply(CLAIM), ["A-17"])


async def test_an_unsupported_answer_of_a_sub_agent_backs_nothing():
    clerk = shop(CLAIM)[0].as_tool(name="clerk", description="Handles orders.")
    model = ScriptedModel(ToolCall("clerk", {"task": "Cancel order A-17."}), CLAIM, repeat_last=True)
    result = await Agent(model, tools=[clerk]).run("Cancel order A-17.")
    assert [item.source for item in result.evidence if item.kind == "claim"] == [None]


@pytest.mark.parametrize(
    "sentence", ["It is ${}.013.", "It leaves at 3:{:02}.", "ZZ-5{} has been cancelled."]
)
def test_a_large_result_is_not_read_again_for_each_value(sentence):
    content = json.dumps([{"id": f"ORD-{n}", "price": n * 1.37, "at": "10:15"} for n in range(10_000)])

    def seconds(count):
        text, start = " ".join(map(sentence.format, range(count))), time.process_time()
        CHECKS.of_answer(text, ledger_with(content), OFFER)
        return time.process_time() - start

    assert seconds(1) * 15 + 0.2 > seconds(60)


@pytest.mark.parametrize("unit", ["\n", "1,", "a-", '"', "```\n", "I fixed a "])
def test_repetitive_text_does_not_backtrack(unit):
    text, start = unit * 20_000, time.process_time()
    CHECKS.of_answer(f"It has been cancelled. ZZ-501 is $5. {text}", ledger_with("ok", prompt=text), OFFER)
    assert time.process_time() - start < 2
