"""A coached model, behind a real server."""

import json

import pytest

from surefoot import Agent, Tool, ToolSpec, tool
from surefoot.control import Control
from surefoot.core import Profile, Retraction, TextDelta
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
    server = serve(
        using("volume"), using("louder"), using("louder"), using("volume"), choice(answer="It is 2.")
    )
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


def small(server, tools, way=True, **options):
    model = OpenAIChat("small", base_url=server.url, api_key="", profile={"coached": way})
    return Agent(model, tools=tools, **options)


def written(way, name, /, **arguments):
    call = json.dumps([{"name": name, "arguments": arguments}])
    return f"<tool_call>{call}</tool_call>" if way == "afresh" else using(name, **arguments)


def said(way, text):
    return text if way == "afresh" else choice(answer=text)


both_ways = pytest.mark.parametrize("way", [True, "afresh"])


def recording(name, ran, result="ok", **parameters):
    """A tool that needs each of `parameters`, given by their schemas, and notes its calls."""
    schema = {"type": "object", "properties": parameters, "required": list(parameters)}
    return Tool(lambda **given: ran.append(given) or result, spec=ToolSpec(name, "", schema))


TEXT, NUMBER = {"type": "string"}, {"type": "number"}


@both_ways
async def test_a_made_up_value_is_asked_for_and_the_reply_lets_the_call_run(serve, way):
    ran = []
    book = recording("book_table", ran, guests=NUMBER, time=TEXT | {"description": "When to arrive."})
    server = serve(
        written(way, "book_table", guests=4, time="19:00"),
        written(way, "book_table", guests=4, time="20:00"),
        said(way, "The table is booked."),
    )
    agent = small(server, [book], way)
    result = await agent.run("Book a table for 4, on the terrace.", session="s")
    assert result.text == "Before I can do that, please tell me the time (when to arrive)."
    assert ([item.kind for item in result.interventions], ran) == (["missing_value"], [])
    assert (await agent.run("Um acht.", session="s")).text == "The table is booked."
    assert ran == [{"guests": 4, "time": "20:00"}]


@pytest.mark.parametrize(
    ("prompt", "arguments", "is_asked"),
    [
        ("Send flowers to Ana.", {"recipient": "Ana", "address": "123 Main St"}, True),
        ("Send flowers to Ana.", {"recipient": "Ana", "address": "Ana's address"}, True),
        ("Send some money to Ana.", {"recipient": "Ana", "amount": 100}, True),
        ("Send the refund for my order.", {"order_id": "12345"}, True),
        ("Send a car to the airport.", {"place": "airport", "date": "2031-05-01"}, True),
        ("Send a car to the airport tomorrow.", {"place": "airport", "date": "2031-05-01"}, False),
        ("Send a car at a quarter past six.", {"time": "18:15"}, False),
        ("Send half a dozen roses to Ana.", {"recipient": "Ana", "quantity": 6}, False),
        ("Send a rose to Ana.", {"recipient": "Ana", "quantity": 1}, False),
        ("Send a car to the capital of France.", {"city": "Paris"}, False),
        ("Send my thanks to Ana.", {"recipient": "Ana", "message": "Much obliged!"}, False),
        ("Send Ana any amount.", {"recipient": "Ana", "amount": 100}, False),
        ("Send flowers to Ana, who has not had any.", {"recipient": "Ana", "address": "1 Main St"}, True),
        ("send a car to nyc", {"city": "New York"}, False),
        ("Send me an oak plank.", {"wood": "oak", "length": 1200}, True),
        ("Send the box to my new home.", {"address": "New Road 1, New Town"}, True),
        ("Schick Ana zwei Rosen.", {"recipient": "Ana", "quantity": 2}, False),
    ],
)
async def test_a_value_is_missing_only_if_no_word_could_mean_it(serve, prompt, arguments, is_asked):
    ran = []
    send = recording("send", ran, **{k: TEXT if type(v) is str else NUMBER for k, v in arguments.items()})
    result = await small(serve(using("send", **arguments), choice(answer="Sent.")), [send]).run(prompt)
    assert (ran, result.text == "Sent.") == (([], False) if is_asked else ([arguments], True))


async def test_the_check_of_arguments_can_be_switched_off(serve):
    ran = []
    server = serve(using("pay", amount=100), choice(answer="Paid."))
    agent = small(server, [recording("pay", ran, amount=NUMBER)], control=Control(check_arguments=False))
    assert ((await agent.run("Pay the man.")).text, ran) == ("Paid.", [{"amount": 100}])


@both_ways
async def test_a_made_up_id_is_looked_up_before_the_user_is_asked(serve, way):
    ran = []
    steps = [
        ("reboot", {"host_id": "H-1234"}),
        ("find_host", {"name": "web"}),
        ("reboot", {"host_id": "H-7"}),
    ]
    server = serve(*(written(way, name, **given) for name, given in steps), said(way, "It is rebooting."))
    result = await small(server, [recording("reboot", ran, host_id=TEXT), find_host], way).run(
        "Reboot the web."
    )
    assert (result.text, ran) == ("It is rebooting.", [{"host_id": "H-7"}])


async def test_not_found_for_a_made_up_id_becomes_a_question(serve):
    server = serve(using("get_port", host_id="H-1234"), choice(answer="That host was not found."))
    result = await small(server, [get_port]).run("What is the port of my host?")
    assert result.text == "Before I can do that, please tell me the host id."


async def test_the_user_is_not_asked_for_an_id_that_a_tool_gives(serve):
    server = serve(
        choice(question="Which host id do you mean?"),
        using("find_host", name="Atlas"),
        using("get_port", host_id="H-7"),
        choice(answer="It is 8443."),
    )
    assert (await choosing(server).run("What port does Atlas use?")).text == "It is 8443."


@both_ways
@pytest.mark.parametrize(
    ("prompt", "text"), [("Wait for the build.", "It passed."), ("How is the build?", "It is running.")]
)
async def test_a_wait_goes_on_only_if_it_was_asked_for(serve, way, prompt, text):
    states = iter(["running", "passed"])
    state = tool(lambda: next(states), name="get_build", read_only=True)
    server = serve(written(way, "get_build"), said(way, "It is running."), said(way, "It passed."))
    assert (await small(server, [state], way).run(prompt)).text == text


async def test_a_job_is_not_started_twice_while_it_is_watched(serve):
    ran, states = [], iter(["35%", "100%"])
    start = recording("start_scan", ran, "queued")
    report = tool(lambda: next(states), name="scan_report", polls=True)
    both = choice(calls=[{"name": name, "arguments": {}} for name in ("start_scan", "scan_report")])
    server = serve(using("start_scan"), using("scan_report"), both, choice(answer="It is clean."))
    assert ((await small(server, [start, report]).run("Scan it.")).text, ran) == ("It is clean.", [{}])


async def test_a_figure_from_before_a_change_is_looked_up_again(serve):
    jobs = [14]
    count = tool(lambda: {"jobs": jobs[0]}, name="get_queue", read_only=True)
    flush = tool(lambda: jobs.insert(0, 6) or "ok", name="flush")
    server = serve(using("get_queue"), using("flush"), choice(answer="14 left."), choice(answer="6 left."))
    assert (await small(server, [count, flush]).run("Flush the queue. How many are left?")).text == "6 left."
    assert "jobs: 6" in server.requests[-1]["messages"][-1]["content"]


async def test_a_condition_is_checked_before_the_action(serve):
    ran = []
    tools = [recording("order", ran, item=TEXT), recording("count_stock", [], 58, item=TEXT)]
    server = serve(using("order", item="ink"), using("count_stock", item="ink"), choice(answer="We have 58."))
    result = await small(server, tools).run("If we are low on ink, order more.")
    assert (result.text, ran) == ("We have 58.", [])


@pytest.mark.parametrize(
    ("prompt", "guess", "text"),
    [
        ("And that of Vega?", "It is 8443.", "It is 9000."),
        ("Is that a port?", "Yes, 8443 is.", "Yes, 8443 is."),
    ],
)
async def test_a_follow_up_about_something_new_is_looked_up(serve, prompt, guess, text):
    ports = tool(lambda host: {"Atlas": 8443, "Vega": 9000}[host], name="get_port")
    first = using("get_port", host="Atlas"), choice(answer="It is 8443.")
    server = serve(*first, choice(answer=guess), using("get_port", host="Vega"), choice(answer="It is 9000."))
    agent = small(server, [ports])
    await agent.run("What is the port of Atlas?", session="s")
    shown = ""
    async with agent.stream(prompt, session="s") as stream:
        async for event in stream:
            if isinstance(event, Retraction):
                shown = shown[: -event.length]
            shown += event.text if isinstance(event, TextDelta) else ""
    assert shown == text


@both_ways
async def test_the_task_said_again_is_no_answer(serve, way):
    task = "Lock the back door now."
    server = serve(written(way, "lock"), task, task, said(way, "It is locked."))
    result = await small(server, [recording("lock", [])], way).run(task)
    assert result.text == "It is locked."


@pytest.mark.parametrize(
    ("prompt", "has_tools"), [("What port has H-7?", False), ("Who owns host H-7?", True)]
)
async def test_a_single_lookup_takes_two_calls_when_asked_afresh(serve, prompt, has_tools):
    show = tool(lambda host: {"port": 8443, "team_id": "T-2"}, name="get_host")
    owner = tool(lambda team_id: "Ops", name="get_team", description="Get who owns something.")
    server = serve(written("afresh", "get_host", host="H-7"), "Here it is.")
    assert (await small(server, [show, owner], "afresh").run(prompt)).text == "Here it is."
    assert ("<tools>" in json.dumps(server.requests[1])) == has_tools


async def test_a_call_that_was_put_right_is_not_tried_again(serve):
    ran = []

    def reserve(desk: str) -> str:
        ran.append(desk)
        if desk == "D4":
            raise ValueError("Taken. D9 is free.")
        return "ok"

    steps = [written("afresh", "reserve", desk=desk) for desk in ("D4", "D9", "D4")]
    result = await small(serve(*steps, "You have D9."), [reserve], "afresh").run("Reserve D4, or another.")
    assert (result.text, ran) == ("You have D9.", ["D4", "D9"])


@both_ways
async def test_a_tool_that_only_sounds_like_a_lookup_is_never_called_unasked(serve, way):
    ran = []
    server = serve(written(way, "get_taxi"), *[said(way, "The taxi is pending.")] * 2)
    result = await small(server, [recording("get_taxi", ran, "pending")], way).run("Get a taxi, and wait.")
    assert (result.text, ran) == ("The taxi is pending.", [{}])


@pytest.mark.parametrize("outcome", ["ok", "Transfer pending"])
async def test_an_action_that_worked_is_not_copied_even_where_the_answer_was_due(serve, outcome):
    ran = []
    server = serve(*[written("afresh", "pay")] * 3, "Bob is paid.")
    result = await small(server, [recording("pay", ran, outcome)], "afresh").run("Pay Bob.")
    assert (result.text, ran) == ("Bob is paid.", [{}])


@pytest.mark.parametrize(
    ("prompt", "name", "outcome", "text"),
    [
        ("Is the front door locked?", "get_lock", "locked", "The front door is locked."),
        ("How long until it arrives?", "get_order", "processing", "It is being processed."),
        ("Where is it? I can't wait!", "get_order", "pending", "It is pending."),
        ("Wait until nginx is running.", "get_state", "running", "It runs."),
        ("Write to Bob and ask if he is free.", "send_mail", "sent", "I asked him."),
    ],
)
async def test_a_good_run_is_left_alone(serve, prompt, name, outcome, text):
    tools = [
        tool(lambda to: outcome, name=name, read_only=name.startswith("get")),
        tool(lambda to: [], name="list_sent"),
    ]
    to = prompt.split()[2]
    result = await small(serve(using(name, to=to), choice(answer=text)), tools).run(prompt)
    assert (result.text, result.interventions) == (text, [])


async def test_a_repeat_leaves_the_rest_of_the_task_open(serve):
    ran = []
    tools = [recording(name, ran) for name in ("lock_door", "close_blinds", "open_garage")]
    server = serve(
        using("lock_door"), using("lock_door"), using("close_blinds"), choice(answer="Both are shut.")
    )
    agent = small(server, tools)
    assert (await agent.run("Lock the door and close the blinds.")).text == "Both are shut."
    assert len(ran) == 2 and "If a part of the task is left" in server.requests[2]["messages"][-1]["content"]


async def test_the_request_for_an_answer_shows_no_code_to_quote(serve):
    server = serve(using("lock_door", door="back"), using("lock_door", door="back"), "It is locked.")
    await small(server, [recording("lock_door", [], door=TEXT)]).run("Lock the back door.")
    assert 'lock door, with door "back". Result: ok' in server.requests[2]["messages"][-1]["content"]


async def test_a_wait_goes_on_whatever_the_state_is_called(serve):
    states = iter([{"stage": "kneading"}, {"stage": "baking"}, {"stage": "out", "loaves": 12}])
    oven = tool(lambda: next(states), name="get_oven", read_only=True)
    server = serve(*[using("get_oven")] * 2, choice(answer="It is still baking."), using("get_oven"), "12.")
    assert (await small(server, [oven]).run("Wait for the bread, and count it.")).text == "12."


async def test_a_message_is_not_sent_again_in_other_words(serve):
    ran = []
    texts = ["Dinner is ready", "Dinner is ready, come!", "Bring bread"]
    server = serve(*(written("afresh", "send", message=text) for text in texts[::2] + texts[1:2]), "Sent.")
    await small(server, [recording("send", ran, message=TEXT)], "afresh").run("Send my two messages.")
    assert ran == [{"message": text} for text in texts[::2]]


async def test_an_action_is_not_taken_twice_when_a_broken_call_forces_another(serve):
    ran = []
    tools = [recording("refill", ran), tool(lambda: 31, name="get_level")]
    steps = [using("refill"), using("get_level", tank=1), using("refill"), using("get_level")]
    server = serve(*steps, choice(answer="It is at 31."))
    profile = Profile(coached=True, constrained_decoding=True)
    agent = Agent(OpenAIChat("small", base_url=server.url, api_key="", profile=profile), tools=tools)
    assert ((await agent.run("Refill it.")).text, ran) == ("It is at 31.", [{}])


async def test_an_action_that_is_only_announced_is_offered_again(serve):
    ran = []
    server = serve(
        choice(answer="Sending the text to Ana: hello."), using("send_text"), choice(answer="Sent.")
    )
    assert ((await small(server, [recording("send_text", ran)]).run("Text Ana hello.")).text, ran) == (
        "Sent.",
        [{}],
    )
