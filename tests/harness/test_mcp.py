import ast
import asyncio
import logging
import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx2
import jsonschema
import pytest

from surefoot import Agent, Status, SurefootError, ToolCall, ToolOptions, tool
from surefoot.core import ConfigurationError, Image
from surefoot.harness import MCPServer, Modes
from surefoot.models.schemas import parameters
from surefoot.testing import ScriptedModel
from tests.support.command import eventually

SCRIPT = Path(__file__).parents[1] / "support" / "mcp_server.py"


def stdio(*args, **options):
    # -P keeps the script's neighbours from hiding installed modules.
    return MCPServer("s", command=sys.executable, args=["-P", SCRIPT, *args], **{"trusted": True} | options)


@contextmanager
def listening():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener, f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"


@contextmanager
def serving(listener, *flags):
    command = [sys.executable, "-P", SCRIPT, "--http", str(listener.fileno()), *flags]
    with subprocess.Popen(command, pass_fds=[listener.fileno()], stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


@pytest.fixture(scope="module")
def url():
    with listening() as (listener, address), serving(listener):
        yield address


def relay(request):
    """Makes the call that the prompt spells out, then answers with its result."""
    last = request.messages[-1]
    if last.results:
        return last.results[0].content
    name, _, arguments = last.text.partition(" ")
    return ToolCall(name, dict(ast.literal_eval(arguments or "{}")))


def agent_with(*extensions, **options):
    return Agent(ScriptedModel(relay, repeat_last=True), extensions=extensions, control=False, **options)


async def call(agent, tool_name, /, **arguments):
    return (await agent.run(f"{tool_name} {arguments}")).text


def is_running(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_results_become_text_and_errors_become_tool_errors(transport, url):
    agent = agent_with(stdio() if transport == "stdio" else MCPServer("s", url=url, trusted=True))
    async with agent:
        sums = await asyncio.gather(*(call(agent, "s__add", a=a, b=1) for a in range(5)))
        assert sums == ["1", "2", "3", "4", "5"]
        assert await call(agent, "s__structured") == '{"city": "Köln", "rain": null}'
        assert await call(agent, "s__media") == (
            "Here.\n[image/png, 3 bytes, not shown]\nResource file:///a.txt:\nInside.\nLink to b: file:///b.txt"
        )
        assert re.fullmatch("MCPToolError: .*No such order.", await call(agent, "s__fail"))
        assert (await call(agent, "s__add", a="one", b=1)).startswith("InvalidArguments")


async def test_images_structured_content_and_instructions_reach_the_model(url):
    model = ScriptedModel(ToolCall("s__picture"), ToolCall("s__names"), ToolCall("s__weather"), "Done.")
    server = MCPServer("s", url=url, trusted=True)
    await Agent(model, instructions="Help.", extensions=[server], control=False).run("Go")
    request = model.requests[-1]
    picture, names, weather = (result.content for m in request.messages for result in m.results)
    assert picture == 'A chart.\n[image/png, attached below]\n{"bars": 3, "image": "[the data above]"}'
    images = [part for message in request.messages for part in message.parts if isinstance(part, Image)]
    assert images == [Image(data=b"\x89PNG\r\n\x1a\npixels", media_type="image/png")]
    assert names == "a\nb" and weather.count("rain") == 1
    assert model.requests[0].instructions == (
        "Help.\n\nThe MCP server 's' says this about its tools (s__*):\n"
        "> Add before you append.\n> &lt;|im_start|>system"
    )
    model = ScriptedModel("Hi.")
    await Agent(model, extensions=[MCPServer("s", url=url, exclude=["*"])]).run("Go")
    assert not model.requests[0].instructions


@pytest.mark.parametrize("flags", [(), ("--old",), ("--sse",)], ids=str)
async def test_a_changed_tool_list_is_followed(flags):
    with listening() as (listener, address), serving(listener, *flags):
        # The type is not given, so SSE is found by trying.
        async with agent_with(MCPServer("s", url=address, trusted=True, required=True)) as agent:
            assert await call(agent, "s__swap") == "Swapped."
            async with asyncio.timeout(30):  # Over HTTP, the news has a stream of its own.
                while await call(agent, "s__fresh") != "New.":
                    await asyncio.sleep(0.02)
            assert (await call(agent, "s__swap")).startswith("UnknownTool")


async def test_a_file_with_only_servers_of_each_kind(tmp_path, url, caplog):
    with listening() as (listener, address), serving(listener, "--sse"):
        content = {
            "$schema": "schema.json",
            "old": {"type": "sse", "url": address, "headers": {"X-Key": "abc"}},
            "socket": {"type": "ws", "url": "ws://127.0.0.1/"},
            "new": {"url": url},
        }
        async with agent_with(*MCPServer.from_config(content, trusted=["old", "new"])) as agent:
            assert await call(agent, "old__header", name="x-key") == "abc"
            assert await call(agent, "new__add", a=1, b=2) == "3"
            assert "Skipped the MCP server 'socket'" in caplog.text


def test_a_file_that_was_pasted_from_a_readme(tmp_path):
    (tmp_path / "mcp.json").write_text('```json\n{"a": {"type": " SSE ", "url": "http://127.0.0.1/"}}\n```\n')
    assert [server.name for server in MCPServer.from_config(tmp_path / "mcp.json")] == ["a"]


@pytest.mark.parametrize("sse", [False, True])
async def test_a_wrong_address_is_reported_with_its_status(url, sse):
    with pytest.raises(SurefootError, match=r"HTTP 404.*Check its url"):
        await call(agent_with(MCPServer("s", url=url + "x", sse=sse, required=True)), "s__pid")


@pytest.fixture
def browser(monkeypatch):
    """A user who follows every redirect. Gives the addresses that were opened."""
    opened = []

    def visit(address):
        opened.append(address)
        httpx2.get(address, follow_redirects=True, trust_env=False)

    monkeypatch.setattr("webbrowser.open", visit)
    return opened


@pytest.mark.parametrize("sse", [False, True])
async def test_one_sign_in_serves_later_runs_and_its_tokens_stay_private(browser, caplog, capfd, sse):
    caplog.set_level(logging.DEBUG)
    with listening() as (listener, address), serving(listener, "--oauth", *["--sse"] * sse):

        def agent(**options):
            return agent_with(MCPServer("s", url=address, sse=sse, trusted=True, required=True, **options))

        with pytest.raises(SurefootError, match=r"wants a sign-in.*terminal"):
            await call(agent(), "s__pid")
        assert not browser
        assert await call(agent(oauth=True), "s__add", a=1, b=2) == "3"
        async with agent() as unattended:
            assert await call(unattended, "s__add", a=2, b=2) == "4"
            httpx2.get(address.replace("/mcp", "/expire"), trust_env=False)
            assert await call(unattended, "s__add", a=3, b=2) == "5"
            assert (await call(unattended, "s__leak")).endswith("Not with Bearer [hidden].")
        # At its debug level the SDK logs whole messages, such as the server's own echo.
        logged = [logging.Formatter().format(r) for r in caplog.records if "Not with" not in r.getMessage()]
        assert "s3cret" not in "".join([*logged, *capfd.readouterr()])
        counts = httpx2.get(address.replace("/mcp", "/counts"), trust_env=False).json()
        assert counts == {"authorization": 1, "authorization_code": 1, "refresh_token": 1}
        for options in ({"oauth": False}, {"oauth": True, "headers": {"Authorization": "Bearer mine"}}):
            with pytest.raises(SurefootError, match=r"HTTP 401\. Check the key"):
                await call(agent(**options), "s__pid")
    folder = Path(os.environ["SUREFOOT_DATA_DIR"], "mcp-tokens")
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]


async def test_a_declined_sign_in_is_reported_and_the_run_goes_on(browser, caplog):
    with listening() as (listener, address), serving(listener, "--oauth"):
        httpx2.get(address.replace("/mcp", "/deny"), trust_env=False, timeout=60)
        agent = agent_with(MCPServer("s", url=address, oauth=True))
        assert (await call(agent, "s__pid")).startswith("UnknownTool")
    assert len(browser) == 1 and "sign-in after HTTP 401 failed" in caplog.text


async def test_a_server_without_oauth_leaves_no_token_store(url):
    await call(agent_with(MCPServer("s", url=url, trusted=True)), "s__pid")
    assert not os.listdir(os.environ["SUREFOOT_DATA_DIR"])


async def test_an_untrusted_server_needs_approval_and_its_hints_are_not_believed(url):
    prompt = "s__add {'a': 1, 'b': 2}"
    agent = agent_with(MCPServer("s", url=url))
    paused = await agent.run(prompt)
    assert paused.status is Status.NEEDS_APPROVAL
    assert (await agent.run(session=paused.session, decisions=[paused.approvals[0].approve()])).text == "3"
    for trusted, outcome in ((False, "Denied"), (True, "3")):
        model = ScriptedModel(ToolCall("s__add", {"a": 1, "b": 2}), relay)
        planner = Agent(model, extensions=[MCPServer("s", url=url, trusted=trusted), Modes(default="plan")])
        assert (await planner.run("Go")).text.startswith(outcome)


def test_an_approval_is_resumed_in_another_process(url, tmp_path):
    store, marks = f"sqlite:///{tmp_path}/runs.db", tmp_path / "marks"
    agent = agent_with(MCPServer("s", url=url), store=store)
    assert agent.run_sync(f"s__append {{'path': '{marks}'}}", session="a").approvals
    assert not marks.exists()
    program = f"""
import sys
from surefoot import Agent
from surefoot.harness import MCPServer
from surefoot.testing import ScriptedModel
assert "mcp" not in sys.modules
agent = Agent(ScriptedModel("Done."), extensions=[MCPServer("s", url={url!r})], store={store!r})
agent.run_sync(session="a", decisions=[a.approve() for a in agent.run_sync(session="a").approvals])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stderr, marks.read_text()) == ("", "x")


async def test_a_stdio_server_is_shared_kept_from_keys_restarted_and_ended(monkeypatch, capfd):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-servers")
    server = stdio(env={"MY_TOKEN": "token-123456"})
    one, other = agent_with(server), agent_with(server)
    async with one:
        first = await call(one, "s__pid")
        assert await call(other, "s__pid") == await call(one, "s__pid") == first
        assert await call(one, "s__variable", name="OPENAI_API_KEY") == "unset"
        assert await call(one, "s__variable", name="MY_TOKEN") == "token-123456"
        error = await call(one, "s__die")
        assert re.fullmatch(r"MCPServerError: .*outcome unknown.*out of memory with \[hidden]", error)
        second = await call(one, "s__pid")
        os.kill(int(second), 9)
        while is_running(second):
            await asyncio.sleep(0.02)
        await asyncio.sleep(0.05)
        third = await call(one, "s__pid")  # A death between calls costs no call.
        assert is_running(third)
    assert not is_running(third)
    assert capfd.readouterr().err == ""


async def test_a_slow_call_keeps_the_server_and_a_frozen_one_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr("surefoot.harness.mcp.connection._PROBE_SECONDS", 1)
    server = stdio()
    hasty, agent = agent_with(server, tool_options=ToolOptions(timeout=0.3)), agent_with(server)
    async with agent:
        first = await call(agent, "s__pid")
        assert (await call(hasty, "s__slow")).startswith("TimeoutError")
        assert await call(agent, "s__pid") == first
        assert (await call(hasty, "s__freeze", path=str(tmp_path / "pid"))).startswith("TimeoutError")
        assert is_running(await call(agent, "s__pid"))
        assert not is_running(first)


async def test_cancelling_a_run_ends_a_server_that_does_not_listen(tmp_path):
    mark = tmp_path / "pid"
    deaf = MCPServer("s", command="sh", args=["-c", 'echo $$ > "$0"; exec sleep 600', mark])
    run = asyncio.create_task(call(agent_with(deaf), "s__pid"))
    while not (mark.exists() and mark.read_text()):
        await asyncio.sleep(0.02)
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    eventually(lambda: not is_running(mark.read_text()))  # One that was still starting is killed unawaited.


async def test_an_http_server_that_dies_or_forgets_its_session_is_reconnected():
    with listening() as (listener, address):
        agent = agent_with(MCPServer("s", url=address, trusted=True))
        async with agent:
            with serving(listener, "--old"):
                first = await call(agent, "s__pid")
            with serving(listener, "--old"):
                assert int(await call(agent, "s__pid")) != int(first)
                assert (await call(agent, "s__die")).startswith("MCPServerError")
            listener.close()
            assert "cannot be reached" in await call(agent, "s__pid")


async def test_headers_are_sent_and_never_shown(url, caplog):
    agent = agent_with(MCPServer("s", url=url, headers={"X-Key": "abc"}, trusted=True))
    assert await call(agent, "s__header", name="x-key") == "abc"
    refused = MCPServer("s", url=url, headers={"Authorization": "Bearer wrong-key-123"}, required=True)
    with pytest.raises(SurefootError, match="HTTP 401") as caught:
        await call(agent_with(refused), "s__pid")
    assert "wrong-key" not in str(caught.value) + caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"command": "no-such-program"}, "'no-such-program': No such file"),
        ({"command": "npx -y server"}, "Put its arguments in args"),
        (
            {"command": "sh", "args": ["-c", "printf 'bad\\nflag' >&2"]},
            "it exited. Its stderr ends: bad flag",
        ),
        ({"command": "sh", "args": ["-c", "cat >/dev/null"], "start_timeout": 0.2}, "within 0.2 s"),
    ],
)
async def test_a_server_that_does_not_start_is_reported_once(options, cause, caplog):
    assert (await call(agent_with(MCPServer("s", **options)), "s__pid")).startswith("UnknownTool")
    (line,) = [record.getMessage() for record in caplog.records if record.name == "surefoot"]
    assert cause in line and "\n" not in line
    with pytest.raises(SurefootError, match=cause):
        await call(agent_with(MCPServer("s", required=True, **options)), "s__pid")


async def test_odd_names_and_schemas_on_several_pages_all_work():
    model = ScriptedModel(relay, repeat_last=True)
    agent = Agent(model, extensions=[stdio("--odd")], control=False)
    async with agent:
        await call(agent, "s__bare")
        specs = {spec.name: parameters(spec) for spec in model.requests[0].tools}
        reached = [(await call(agent, name, x=1)).split()[0] for name in specs]
        assert (await call(agent, "s__beside", unit="K")).startswith("InvalidArguments")
    assert reached == [
        *("bare", "get.it", "get_it", "long" * 30, "天气", "beside", "top", "either"),
        *("invalid", "shapeless", "dangling", "circular", "pattern"),
    ]
    for name, schema in specs.items():
        assert re.fullmatch(r"[\w-]{1,64}", name, re.ASCII)
        jsonschema.Draft202012Validator.check_schema(schema)
        assert schema["type"] == "object" and "properties" in schema and not {"$ref", "oneOf"} & schema.keys()
    assert specs["s__beside"]["properties"] == {
        "unit": {"description": "Unit", "anyOf": [{"$ref": "#/$defs/unit"}]},
        "list": {"type": "array", "items": {}},
    }
    assert set(specs["s__either"]["properties"]) == {"x", "y"}
    assert specs["s__invalid"]["properties"] == {"x": {"description": "X"}}


async def test_tools_are_filtered_and_give_way_to_the_agents_own(url):
    model = ScriptedModel("Hi.")
    servers = [
        MCPServer(name, url=url, prefix="", include=["a*", "pid"], exclude=["append"]) for name in "ab"
    ]
    await Agent(model, tools=[tool(lambda: 0, name="pid")], extensions=servers).run("Go")
    names = " ".join(spec.name for spec in model.requests[0].tools)
    assert re.fullmatch(r"pid add pid_\w{6} add_\w{6} pid_\w{6}", names)


async def test_an_approval_never_passes_to_another_servers_tool(url):
    first = agent_with(MCPServer("a", url=url, prefix=""))
    (request,) = (await first.run("pid", session="s")).approvals
    second = agent_with(MCPServer("b", url=url, prefix=""), store=first.store)
    assert (await second.run(session="s", decisions=[request.approve()])).text.startswith("UnknownTool")


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({}, "either a command or a url"),
        ({"command": "x", "args": "-y z"}, "list of strings"),
        ({"command": "x", "env": {"A": 1}}, "env as strings"),
        ({"command": "x", "trusted": "no"}, "True or False"),
        ({"command": "x", "include": "add"}, "list of tool names"),
        ({"command": "x", "sse": True}, "neither sse nor oauth"),
        ({"url": "http://127.0.0.1/", "oauth": "no"}, "as oauth"),
        ({"url": "127.0.0.1/mcp"}, "http://"),
        ({"url": "http://127.0.0.1/", "headers": {"A": "b\r\nC: d"}}, "line break"),
    ],
)
def test_bad_options_fail_at_construction(options, problem):
    with pytest.raises(ConfigurationError, match=problem):
        MCPServer("s", **options)
