"""Answers and arguments are held against what the conversation shows."""

import pytest

from benchmarks.evidence import outcome_of, read_cases
from surefoot import Agent, ToolCall, ToolOptions, tool
from surefoot.control import Control
from surefoot.core import ConfigurationError, Image, Profile, UnsupportedAnswer
from surefoot.testing import ScriptedModel

CLAIM = "I have cancelled order A-17."
LOOK, CANCEL = ToolCall("get_order", {"order_id": "A-17"}), ToolCall("cancel_order", {"order_id": "A-17"})


def shop(*script, broken=False, profile=None, flags=(), **options):
    cancelled = []

    def get_order(order_id: str) -> str:
        if broken:
            raise ConnectionError("db.internal:5432 is down")
        return f"{order_id}: open, 49.90 EUR, parcel P-20417. Internal note: difficult customer."

    def cancel_order(order_id: str) -> str:
        cancelled.append(order_id)
        return "ok"

    model = ScriptedModel(*script, repeat_last=True, profile=profile)
    tools = [tool(get_order, read_only=True), tool(cancel_order, **dict(flags))]
    return Agent(model, tools=tools, **options), cancelled


def kinds(result):
    return [item.kind for item in result.interventions]


@pytest.mark.parametrize("case", read_cases(), ids=lambda case: case["id"])
async def test_the_labelled_cases(case):
    assert await outcome_of(case) == ("stopped" if case["fault"] else "passed")


async def test_a_false_claim_is_named_and_a_call_is_forced_once():
    agent, cancelled = shop(CLAIM, CANCEL, CLAIM, profile=Profile(constrained_decoding=True))
    result = await agent.run("Cancel order A-17.")
    assert (result.status, result.text, cancelled) == ("answered", CLAIM, ["A-17"])
    requests = agent.model.requests
    assert [request.settings.tool_choice for request in requests] == [None, "required", None]
    assert CLAIM in requests[1].messages[-1].text
    assert [(e.text, e.call) for e in result.evidence if e.kind == "claim"] == [(CLAIM, CANCEL)]


async def test_a_claim_that_persists_ends_as_partial_and_reads_back_the_same():
    agent, _ = shop(LOOK, CLAIM)
    result = await agent.run("Cancel order A-17.")
    assert result.status == "partial" and result.text.startswith(CLAIM) and result.steps == 3
    assert isinstance(result.error, UnsupportedAnswer) and result.error.unsupported == [CLAIM]
    assert "cancelled" not in result.public_text
    log = await agent.store.read(result.session)
    assert {e.data["type"] for e in log if e.kind == "control.violation"} == {"invalid_citation"}
    again = await shop("Unused.", store=agent.store)[0].run(session=result.session)
    assert (again.evidence, again.error.unsupported) == (result.evidence, [CLAIM])


async def test_a_mere_done_does_not_put_a_claim_right():
    result = await shop(CLAIM, "Done.")[0].run("Cancel order A-17.")
    assert (result.status, result.error.unsupported) == ("partial", [CLAIM])


async def test_evidence_links_each_value_to_its_source():
    agent, _ = shop(
        LOOK, "Parcel P-20417 costs €49.90, and we close at 6 pm.", instructions="We close at 18:00."
    )
    result = await agent.run("What about order A-17?")
    assert {(e.text, e.source, e.call and e.call.name) for e in result.evidence} == {
        ("P-20417", "result", "get_order"),
        ("€49.90", "result", "get_order"),
        ("6 pm", "instructions", None),
    }


async def test_quoting_a_wrong_id_in_feedback_does_not_make_it_right():
    result = await shop(LOOK, "The parcel is P-20471.")[0].run("Which parcel has order A-17?")
    assert (result.status, result.error.unsupported) == ("partial", ["P-20471"])


async def test_a_doubtful_value_costs_one_call_and_is_marked():
    result = await shop(LOOK, "It costs $54.30.")[0].run("What does order A-17 cost?")
    assert (result.status, result.text, result.steps) == ("answered", "It costs $54.30.", 3)
    assert [item.text for item in result.evidence if item.source is None] == ["$54.30"]


async def test_a_picture_may_hold_any_value():
    agent, cancelled = shop(CANCEL, CLAIM)
    result = await agent.run(["Cancel this order.", Image(data=b"png")])
    assert (result.status, cancelled, kinds(result)) == ("answered", ["A-17"], [])


async def test_an_invented_id_is_refused_once_and_then_shown_to_the_approver():
    agent, cancelled = shop(CANCEL, CANCEL, "Done.", flags={"approval": True})
    result = await agent.run("Cancel my order.")
    assert "order_id='A-17' has no source" in agent.model.requests[1].messages[-1].results[0].content
    assert (cancelled, "has no source" in result.approvals[0].reason) == ([], True)
    await agent.run(session=result.session, decisions=[result.approvals[0].approve()])
    assert cancelled == ["A-17"]


@pytest.mark.parametrize("needs_approval", [False, True])
async def test_a_very_short_id_goes_straight_to_an_approver_if_there_is_one(needs_approval):
    call = ToolCall("cancel_order", {"order_id": "17"})
    agent, cancelled = shop(call, "Which order?", flags={"approval": needs_approval})
    result = await agent.run("Cancel my order.")
    assert ["has no source" in request.reason for request in result.approvals] == [True] * needs_approval
    assert cancelled == []


@pytest.mark.parametrize(
    "value", ["<order_id>", "your_order_id", "[Order number]", "{{order}}", "order_id", "XXXX"]
)
async def test_a_placeholder_never_runs(value):
    agent, cancelled = shop(ToolCall("cancel_order", {"order_id": value}))
    result = await agent.run("Cancel my order.")
    assert (result.status, cancelled) == ("needs_help", [])
    assert "information is missing" in result.text


@pytest.mark.parametrize(
    ("switch", "script"),
    [("check_claims", [CLAIM]), ("check_values", ["It is $5."]), ("check_arguments", [])],
)
async def test_each_check_has_a_switch(switch, script):
    script = script or [ToolCall("cancel_order", {"order_id": "B-99"}), "Done."]
    assert kinds(await shop(*script)[0].run("Order A-17, please."))
    assert not kinds(await shop(*script, control=Control(**{switch: False}))[0].run("Order A-17, please."))


@pytest.mark.parametrize("control", [True, False])
async def test_a_tool_waits_for_those_that_it_requires(control):
    flags = {"requires": ["get_order"]}
    agent, cancelled = shop(CANCEL, "No.", [LOOK, CANCEL], "Done.", flags=flags, control=control)
    await agent.run("Cancel A-17.", session="s")
    assert not cancelled and "get_order first" in agent.model.requests[1].messages[-1].results[0].content
    await agent.run("Try again.", session="s")
    assert cancelled == ["A-17"]
    agent, cancelled = shop([LOOK, CANCEL], "No.", flags=flags, control=control, broken=True)
    await agent.run("Cancel A-17.")
    assert not cancelled


async def test_an_answer_counts_only_after_the_calls_that_must_succeed():
    result = await shop("It is open.", LOOK, "It is open.", must_call=["get_order"])[0].run("Is A-17 open?")
    assert (result.status, result.evidence[0].call) == ("answered", LOOK)
    result = await shop("It is open.", must_call=["get_order"])[0].run("Is A-17 open?")
    assert (result.status, result.error.unsupported) == ("partial", ["get_order"])


@pytest.mark.parametrize(
    "options",
    [
        {"must_call": ["verify"]},
        {"must_call": "get_order"},
        {"flags": {"requires": ["verify"]}},
        {"must_call": ["get_order"], "control": False},
        {"flags": {"requires": ["cancel_order"]}},
        {"escalate_to": 7},
    ],
)
def test_bad_options_fail_at_once(options):
    with pytest.raises(ConfigurationError):
        shop("Hi.", **options)


async def test_the_public_text_holds_no_result_and_no_error():
    result = await shop(LOOK, "")[0].run("Order A-17?")
    assert "Internal note" in result.text and "Internal note" not in result.public_text
    result = await shop(LOOK, broken=True)[0].run("Order A-17?")
    assert "db.internal" in result.text and "db.internal" not in result.public_text
    assert (await shop("Hello.")[0].run("Hi")).public_text == "Hello."


async def test_hidden_errors_stay_out_of_both_texts_also_from_a_sub_agent():
    hide = ToolOptions(hide_errors=True)
    result = await shop(LOOK, broken=True, tool_options=hide)[0].run("Order A-17?")
    assert result.status == "needs_help" and "db.internal" not in result.text + result.public_text
    clerk = shop(LOOK, broken=True)[0].as_tool(name="clerk", description="Looks orders up.")
    model = ScriptedModel(ToolCall("clerk", {"task": "Order A-17?"}), "", repeat_last=True)
    result = await Agent(model, tools=[clerk], tool_options=hide).run("Order A-17?")
    assert result.status == "partial" and "db.internal" not in result.text
