"""A coached model, behind a real server."""

import json

import pytest

from surefoot import Agent, tool
from surefoot.core import Profile, TextDelta
from surefoot.models import OpenAIChat
from tests.support.server import ModelServer, Raw


def calling(key):
    return f"<tool_call>{json.dumps({'name': 'run_step', 'arguments': {'key': key}})}</tool_call>"


async def run(outcomes, *script):
    asked = []

    def run_step(key: str) -> str:
        asked.append(key)
        return outcomes[key]

    with ModelServer(*script) as server:
        profile = Profile(native_tools=False, coached="afresh")
        model = OpenAIChat("small", base_url=server.url, api_key="", profile=profile)
        return await Agent(model, tools=[run_step]).run("Port of web?"), asked, server.requests


async def test_a_repeat_ends_the_calls_and_no_result_is_dropped_for_its_wording():
    result, asked, requests = await run({"web": "Failed logins: 0"}, calling("web"), calling("web"), "None.")
    assert (result.text, asked) == ("None.", ["web"])
    assert "Failed logins: 0" in requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("keys", [["test", "fix", "test"], ["job"] * 8])
async def test_a_call_is_made_again_after_a_change_or_while_waiting(keys):
    outcomes = {"test": "1 failed", "fix": "ok", "job": "running"}
    result, asked, _ = await run(outcomes, *map(calling, keys), "Finished.")
    assert (result.text, asked) == ("Finished.", keys)


@pytest.mark.parametrize(
    ("size", "chosen", "coached"),
    [(1.7e9, None, "afresh"), (3e9, None, True), (70e9, None, False), (1.7e9, False, False)],
)
async def test_the_size_that_a_server_tells_decides(serve, size, chosen, coached):
    listing = Raw({"data": [{"id": "file.gguf", "meta": {"n_params": int(size)}}]})
    server = serve("Hi.", routes={"/props": Raw({"chat_template_caps": {}}), "/v1/models": listing})
    model = OpenAIChat("m", base_url=server.url, api_key="", profile={"coached": chosen})
    await model.load()
    assert model.profile.coached == coached


def choice(**made):
    return json.dumps({"thought": "Let me see.", **made})


def using(name, /, **arguments):
    return choice(calls=[{"name": name, "arguments": arguments}])


@tool(read_only=True)
def find_host(name: str) -> str:
    """Find a host's id."""
    return "H-7"


@tool(read_only=True)
def get_port(host_id: str) -> int:
    """Get a host's port."""
    return {"H-7": 8443}[host_id]


def choosing(server, native=False):
    profile = Profile(native_tools=native, coached=True, constrained_decoding=True)
    model = OpenAIChat("small", base_url=server.url, api_key="", profile=profile)
    return Agent(model, tools=[find_host, get_port])


def choices(request):
    schema = request["response_format"]["json_schema"]["schema"]
    return {key for option in schema["anyOf"] for key in option["properties"]} - {"thought"}


@pytest.mark.parametrize("native", [False, True])
async def test_a_lookup_takes_two_calls_when_the_model_chooses(serve, native):
    server = serve(using("get_port", host_id="H-7"), choice(answer="It is 8443."))
    result = await choosing(server, native).run("Port of H-7?")
    assert (result.status, result.text) == ("answered", "It is 8443.")
    assert [item.kind for item in result.interventions] == ([] if native else ["prompted_tools"])
    assert [choices(request) for request in server.requests] == [{"calls", "answer", "question"}] * 2
    assert not any("tools" in request for request in server.requests)


async def test_after_a_failure_it_may_not_answer_and_hears_of_the_other_tools(serve):
    steps = [
        using("get_port", host_id="web"),
        using("find_host", name="web"),
        using("get_port", host_id="H-7"),
    ]
    server = serve(*steps, choice(answer="It is 8443."))
    assert (await choosing(server).run("Port of web?")).text == "It is 8443."
    _, failed, found, _ = server.requests
    assert choices(failed) == {"calls", "question"}
    assert failed["messages"][-1]["content"].endswith("find_host.")
    assert "Now call get_port again" in found["messages"][-1]["content"]


async def test_a_question_that_only_repeats_the_prompt_leads_to_a_lookup(serve):
    server = serve(
        choice(question="What is the port of H-7?"), using("get_port", host_id="H-7"), choice(answer="8443.")
    )
    assert (await choosing(server).run("What is the port of H-7?")).text == "8443."
    assert choices(server.requests[1]) == {"calls"}


@pytest.mark.parametrize(
    ("prompt", "text"), [("Port of H-7?", "It is 8443."), ("Port of H-7, as JSON?", "[8443]")]
)
async def test_a_raw_result_is_no_answer_unless_data_was_asked_for(serve, prompt, text):
    server = serve(using("get_port", host_id="H-7"), choice(answer="[8443]"), "It is 8443.")
    assert (await choosing(server).run(prompt)).text == text


async def test_a_wait_that_is_over_is_not_polled_again(serve):
    states = iter(["running", "running", "finished"])
    status = tool(lambda: {"state": next(states)}, name="job", polls=True)
    server = serve(*[using("job")] * 4, "It has finished.")
    model = OpenAIChat("small", base_url=server.url, api_key="", profile={"coached": True})
    result = await Agent(model, tools=[status]).run("Wait for the job.")
    assert (result.text, result.steps) == ("It has finished.", 4)
    assert "Result: state: finished" in server.requests[-1]["messages"][-1]["content"]


async def test_a_repeated_change_leaves_room_to_check_again(serve):
    level = [1]
    check = tool(lambda: level[0], name="volume", description="Show the volume.")
    louder = tool(lambda: level.insert(0, level[0] + 1) or "ok", name="louder")
    server = serve(using("volume"), using("louder"), using("louder"), choice(answer="It is 2."))
    model = OpenAIChat("small", base_url=server.url, api_key="", profile={"coached": True})
    result = await Agent(model, tools=[check, louder]).run("Turn it up, and check.")
    assert (result.text, level) == ("It is 2.", [2, 1])
    assert "You called volume(). Result: 2" in server.requests[-1]["messages"][-1]["content"]


async def test_only_the_answer_of_a_choice_is_streamed_as_text(serve):
    server = serve(choice(question='Which "host" do you mean?'))
    async with choosing(server).stream("Port?") as stream:
        events = [event async for event in stream]
    assert "".join(e.text for e in events if isinstance(e, TextDelta)) == 'Which "host" do you mean?'


async def test_a_choice_that_was_cut_off_runs_nothing(serve):
    ran = []

    def delete(path: str) -> str:
        ran.append(path)
        return "gone"

    server = serve(using("delete", path="logs/old")[:-9], choice(answer="I deleted nothing."))
    model = OpenAIChat("small", base_url=server.url, api_key="", profile={"coached": True})
    result = await Agent(model, tools=[delete]).run("Delete logs/old.")
    assert (ran, result.text) == ([], "I deleted nothing.")
