"""The log rebuilds each request and raw reply, says what ended a run, and replays."""

import json
import logging
import re
from pathlib import Path

import pytest

import surefoot
from surefoot import Agent, Harness, Message, Request, Response, ToolCall, tool
from surefoot.control import Control
from surefoot.core import (
    AuthenticationError,
    ConfigurationError,
    Continue,
    Deny,
    MemoryStore,
    ModelWrapper,
    Profile,
    StoreError,
)
from surefoot.core.inspection import exchanges, summarize
from surefoot.policies import Retry
from surefoot.stores import export_session, fork_session, import_session
from surefoot.testing import FaultyModel, ScriptedModel, replay
from surefoot.testing.playback import HARDENING_KINDS

AS_TEXT = '<tool_call>{"name": "look", "arguments": {"key": "a"}}</tool_call>'
PROFILES = {
    "native": Profile(),
    "prompted": Profile(native_tools=False),
    "coached": Profile(coached=True),
    "afresh": Profile(coached="afresh", native_tools=False),
    "small": Profile(context_window=2500),
}


@tool(read_only=True)
def look(key: str) -> str:
    """Look a key up."""
    return f"The entry for {key} is long. " * 30


def crash() -> str:
    """Always fails."""
    raise RuntimeError("the disk is on fire")


def looking(times, **options):
    calls = [ToolCall("look", {"key": f"k{number}"}) for number in range(times)]
    return ScriptedModel(*calls, "They are long.", repeat_last=True, **options)


class Seen(ModelWrapper):
    """Keeps what each call sent and got."""

    def __init__(self, model):
        super().__init__(model)
        self.calls = []

    async def stream(self, request):
        self.calls.append([request, None])
        async for event in self.model.stream(request):
            if isinstance(event, Response):
                self.calls[-1][1] = event.message
            yield event


def flat(request):
    specs = [(spec.name, spec.description, dict(spec.parameters)) for spec in request.tools]
    return list(request.messages), specs, request.instructions, request.settings, request.output_schema


async def stored_bytes(agent):
    return len(await export_session(agent.store, "s"))


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("seed", range(6))
async def test_every_call_is_rebuilt_and_replays_the_same(profile, seed):
    model = Seen(FaultyModel(looking(7, profile=PROFILES[profile]), seed=seed, rate=0.3))
    options = {"tools": [look], "store": MemoryStore(), "instructions": "Be brief.", "settings": {"seed": 1}}
    options |= {"extensions": [Harness()] * (seed % 2), "policies": [Retry(max_attempts=1)]}
    interventions = []
    for prompt in ("Look them up.", "Thanks. Are they long?"):
        result = None
        while result is None or summarize(await options["store"].read("s")).status == "failed":
            try:  # A new agent for each step, as on a fleet of workers.
                result = await Agent(model, **options).step(prompt, session="s")
            except surefoot.SurefootError:
                result = None
        interventions += result.interventions

    store = MemoryStore()
    await import_session(store, await export_session(options["store"], "s"))
    calls = list(exchanges(await store.read("s")))
    assert [flat(call.sent.request) for call in calls] == [flat(request) for request, _ in model.calls]
    assert [None if call.error else call.reply.message for call in calls] == [got for _, got in model.calls]
    played = replay(store, "s")
    assert played.difference is None
    assert sorted(i.kind for i in played.interventions) == sorted(i.kind for i in interventions)


@pytest.mark.parametrize("profile", ["native", "prompted", "coached"])
async def test_the_record_grows_no_faster_than_the_log(profile):
    sizes = {}
    for record_raw in (True, False):
        agent = Agent(looking(40, profile=PROFILES[profile]), tools=[look], record_raw=record_raw)
        await agent.run("Look them up.", session="s")
        sizes[record_raw] = await stored_bytes(agent)
    assert sizes[False] < sizes[True] < sizes[False] * (1.05 if profile == "native" else 2.1)


async def test_the_raw_parts_can_be_left_out():
    agent = Agent(
        ScriptedModel(AS_TEXT, "Long."), tools=[look], instructions="A secret plan.", record_raw=False
    )
    await agent.run("Look.", session="s", metadata={"tenant": "acme"})
    export = await export_session(agent.store, "s")
    assert ("secret plan" in export, "<tool_call>" in export, "acme" in export) == (False, False, True)
    played = replay(agent.store, "s")
    assert (played.has_record, played.difference) == (False, None)


async def test_keys_stay_out():
    extra = {"api_key": "KEY-1", "mcp_servers": [{"authorization_token": "KEY-2"}], "top_k": 3}
    model = ScriptedModel(RuntimeError("Bearer KEY-3"), repeat_last=True)
    agent = Agent(model, settings={"extra": extra}, policies=[Retry(max_attempts=1)])
    with pytest.raises(surefoot.SurefootError):
        await agent.run("Hi.", session="s", metadata={"accessToken": "KEY-4", "user": "ada"})
    export = await export_session(agent.store, "s")
    assert "KEY-" not in export and "top_k" in export and "ada" in export


async def test_metadata_adds_up_and_is_stored_once():
    agent = Agent(ScriptedModel("Hi.", repeat_last=True), name="desk", metadata={"app": "shop"})
    for metadata in ({"tenant": 7}, None, {"tenant": 7}):
        await agent.run("Hello.", session="s", metadata=metadata)
    entries = await agent.store.read("s")
    summary = summarize(entries)
    assert (summary.agent, summary.model, summary.metadata) == (
        "desk",
        "scripted",
        {"app": "shop", "tenant": 7},
    )
    assert [entry.kind for entry in entries if entry.kind in ("run", "call")] == ["run", "call"]
    with pytest.raises(ConfigurationError, match="must be JSON"):
        await agent.run("Hello.", metadata={"at": object()})


class Broken:
    def __init__(self):
        self.is_broken = True

    def prepare(self, context, request):
        if self.is_broken:
            raise KeyError("KEY-1")
        return request


async def test_a_run_that_an_error_ended_is_failed_until_it_is_resumed():
    refusal, broken = AuthenticationError("The key was refused."), Broken()
    model = ScriptedModel(refusal, ToolCall("look", {"key": "a"}), refusal, "It is long.")
    agent = Agent(model, tools=[look], extensions=[broken])

    async def state():
        summary = summarize(await agent.store.read("s"))
        return summary.status, summary.error

    with pytest.raises(KeyError):
        await agent.run("Look.", session="s")
    assert await state() == ("failed", "KeyError was raised.")
    broken.is_broken = False
    with pytest.raises(AuthenticationError):
        await agent.run(session="s")
    assert await state() == ("failed", "The key was refused.")
    assert (await agent.run(session="s")).status == "partial"
    assert await state() == ("failed", "The key was refused.")
    await fork_session(agent.store, "s", new="night")
    assert (await agent.run(session="s")).text == "It is long."
    assert await state() == ("answered", "")
    assert [replay(agent.store, name).difference for name in ("night", "s")] == [None, None]


async def test_a_tools_crash_is_a_warning(caplog):
    await Agent(ScriptedModel(ToolCall("crash"), "It failed."), tools=[crash]).run("Go.", session="s")
    (record,) = caplog.records
    assert (record.levelno, record.exc_info[0]) == (logging.WARNING, RuntimeError)
    assert record.getMessage() == "Tool crash raised RuntimeError in conversation 's'"


async def test_a_reply_without_end_is_kept_as_far_as_it_came():
    agent = Agent(ScriptedModel("again and " * 5000, "Fine.", chunk_size=500))
    await agent.run("Hi.", session="s")
    first, _ = exchanges(await agent.store.read("s"))
    assert 12_000 < len(first.reply.text) < 50_000
    assert replay(agent.store, "s").difference is None


async def test_a_replay_names_the_first_difference(tmp_path):
    agent = Agent(ScriptedModel(AS_TEXT, "<think>Hm.</think>It is long."), tools=[look])
    await agent.run("Look.", session="s")
    (export := tmp_path / "night.jsonl").write_text(await export_session(agent.store, "s"))
    played = replay(export)
    assert [item.kind for item in played.interventions] == ["call_recovered", "markup_removed"]
    assert (played.difference, played.result.text) == (None, "It is long.")
    assert replay(export, control=False).difference == "Step 1 calls nothing, and had called look(key='a')."
    assert replay(export, control=Control(sanitize=False)).difference.startswith("Step 2 says '<think>")


async def test_another_model_takes_over_against_the_recorded_results():
    agent = Agent(looking(2), tools=[look], instructions="Be brief.")
    await agent.run("Look.", session="s")
    other = ScriptedModel([ToolCall("look", {"key": "k1"}), ToolCall("look", {"key": "new"})], "One is long.")
    played = replay(agent.store, "s", model=other, from_step=2)
    first, last = other.requests
    assert (first.instructions, len(first.messages), first.tools) == ("Be brief.", 3, (look.spec,))
    assert [result.content for result in last.messages[-1].results] == [
        look("k1"),
        "LookupError: The recording has no result for this call.",
    ]
    assert (played.result.text, played.difference[:12]) == ("One is long.", "Step 2 calls")
    with pytest.raises(ConfigurationError, match="has 3 steps"):
        replay(agent.store, "s", model=other, from_step=4)


class Strict:
    """Denies a call, sends the first answer back, and asks a model on the side."""

    def gate(self, context, call):
        return Deny("Not that one.") if call.arguments.get("key") == "k0" else None

    async def after_step(self, context, step):
        if step.is_answer and context.steps == 3:
            await context.complete(Request(messages=[Message.user("Good?")]), model=ScriptedModel("No."))
            context.intervene("sent_back")
            return Continue("Say more.")
        return None


async def test_what_other_extensions_did_is_no_difference():
    agent = Agent(looking(2), tools=[look], extensions=[Strict()])
    await agent.run("Look.", session="s")
    side = [call for call in exchanges(await agent.store.read("s")) if call.is_side]
    assert [(call.sent.request.messages[0].text, call.reply.text) for call in side] == [("Good?", "No.")]
    played = replay(agent.store, "s")
    assert (played.difference, played.result.steps) == (None, 4)


@pytest.mark.parametrize(
    ("script", "options"),
    [
        ([ToolCall("crash")], {}),
        ([ToolCall("crash")], {"escalate_to": ScriptedModel("It keeps failing.")}),
        ([ToolCall("look", {"key": "a"})], {"max_steps": 4}),
        (["Done."], {"must_call": ["look"]}),
        (["I'll look that up now."], {"control": Control(nudges=False)}),
        (["Not a number.", "3"], {"output": int}),
        ([ToolCall("pay"), "Paid."], {"tools": [tool(crash, name="pay", approval=True)]}),
    ],
)
async def test_each_kind_of_ending_replays(script, options):
    agent = Agent(ScriptedModel(*script, repeat_last=True), **{"tools": [look, crash]} | options)
    result = await agent.run("Go.", session="s")
    played = replay(agent.store, "s")
    assert (played.difference, played.interventions) == (None, result.interventions)


def test_a_replay_knows_every_intervention_of_hardening():
    source = "".join(path.read_text() for path in (Path(surefoot.__file__).parent / "control").rglob("*.py"))
    assert set(re.findall(r'(?:Intervention|intervene)\(\s*"(\w+)"', source)) - HARDENING_KINDS == {
        "output_retry"
    }


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    yield path


async def test_import_refuses_a_wrong_shape_by_its_line_or_the_conversation_works():
    agent = Agent(ScriptedModel(AS_TEXT, "Long.", profile=PROFILES["prompted"]), tools=[look])
    await agent.run("Look.", session="s")
    lines, refused = (await export_session(agent.store, "s")).splitlines(), 0
    for number, line in enumerate(lines[1:], 2):
        for *parents, key in filter(None, leaves(json.loads(line)["data"])):
            place = (fields := json.loads(line))["data"]
            for parent in parents:
                place = place[parent]
            place[key] = None
            store = MemoryStore()
            try:
                await import_session(
                    store, "\n".join([*lines[: number - 1], json.dumps(fields), *lines[number:]])
                )
            except StoreError as error:
                assert str(error).startswith(f"Line {number} ")
                refused += 1
                continue
            assert all(call.sent.request for call in exchanges(await store.read("s")) if call.sent)
            assert (await Agent(ScriptedModel("Yes."), store=store).run("Sure?", session="s")).text == "Yes."
    assert refused > 50
