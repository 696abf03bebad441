"""The short cuts that keep a run cheap must change nothing else."""

import asyncio
import dataclasses
import gc
import inspect
import itertools
import json
import subprocess
import sys
import threading
import weakref
from typing import Annotated

import pytest

import surefoot
from surefoot import Agent, Message, Request, ToolCall, ToolSpec, tool
from surefoot.core import ModelConnectionError, ToolResult, threads
from surefoot.models import OpenAIChat, complete, transport
from surefoot.testing import ScriptedModel
from tests.support.server import call

PLAIN_RUN = """
import sys
from surefoot import Agent
from surefoot.models import resolve_model

def read_file(path: str, limit: int = 10) -> str:
    '''Read a file.'''
    return "port = 8443"

result = Agent(resolve_model("m", base_url=sys.argv[1]), tools=[read_file]).run_sync("Which port?")
assert (result.text, result.steps) == ("8443", 2)
print(*sys.modules)
"""
UNUSED = {
    *("typer", "click", "rich", "prompt_toolkit", "platformdirs", "pathspec", "yaml"),
    *("jsonschema", "pydantic", "docstring_parser", "opentelemetry", "sqlite3", "mcp", "redis", "psycopg"),
    *("surefoot.cli", "surefoot.gateway", "surefoot.harness", "surefoot.stores"),
    *("surefoot.models.local", "surefoot.models.anthropic"),
}


def test_a_plain_run_loads_only_what_it_uses(serve):
    server = serve(call("read_file", path="app.cfg"), "8443")
    done = subprocess.run([sys.executable, "-c", PLAIN_RUN, server.url], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert server.requests[1]["messages"][-1]["content"] == "port = 8443"
    assert UNUSED & set(done.stdout.split()) == set()


@pytest.mark.parametrize("package", [surefoot, surefoot.harness, surefoot.models, surefoot.policies])
def test_names_that_load_late_act_like_any_others(package):
    assert set(package.__all__) <= set(dir(package))
    assert all(getattr(package, name) for name in package.__all__)
    with pytest.raises(AttributeError, match="Nothing"):
        package.Nothing  # noqa: B018


def echo(annotation, default):
    async def show(**given):
        return repr(given)

    kind = inspect.Parameter.KEYWORD_ONLY
    show.__signature__ = inspect.Signature(
        [
            inspect.Parameter("value", kind, annotation=annotation, default=default),
            inspect.Parameter("also", kind, annotation=str, default="x"),
        ]
    )
    show.__doc__ = "Show it.\n\nArgs:\n    value: Anything."
    return tool(show)


async def results_of(made, calls):
    agent = Agent(ScriptedModel([ToolCall("show", c) for c in calls], "Done."), tools=[made], control=False)
    history = await agent.history((await agent.run("Go.")).session)
    return [result.content for message in history for result in message.results]


@pytest.mark.parametrize(
    ("kind", "default"),
    [*itertools.product([str, int, float, bool], [inspect.Parameter.empty, None]), (str, "é"), (int, 3)],
)
async def test_scalar_parameters_act_as_under_pydantic(kind, default):
    quick, thorough = echo(kind, default), echo(Annotated[kind, "anything"], default)
    assert json.dumps(quick.spec.parameters) == json.dumps(thorough.spec.parameters)
    values = ["", "1", "yes", "\ud800", 0, 1, 10**30, 1.0, 1.5, True, None, [1], {}]
    calls = [{}, {"other": 1}, *({"value": v, **more} for v in values for more in ({}, {"other": 1}))]
    results = await results_of(quick, calls)
    assert len(results) == len(calls)
    assert results == await results_of(thorough, calls)


async def test_a_schema_that_is_changed_in_place_is_sent_as_changed(serve):
    server, choices = serve("Yes."), ["a"]
    spec = ToolSpec("pick", "", {"type": "object", "properties": {"it": {"enum": choices}}})
    model, request = OpenAIChat("m", base_url=server.url), Request(messages=[Message.user("?")], tools=[spec])
    await complete(model, request)
    choices.append("b")
    await complete(model, request)
    sent = [r["tools"][0]["function"]["parameters"]["properties"]["it"]["enum"] for r in server.requests]
    assert sent == [["a"], ["a", "b"]]


async def test_a_thread_is_used_again_but_never_waited_for():
    first = await threads.in_thread(threading.current_thread)
    assert await threads.in_thread(threading.current_thread) is first
    everyone = threading.Barrier(50, timeout=30)
    assert len(set(await asyncio.gather(*(threads.in_thread(everyone.wait) for _ in range(50))))) == 50


async def test_an_idle_thread_keeps_nothing_and_ends(monkeypatch):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0)
    for _ in range(200):  # Each races with the end of the last one's thread.
        thread = await threads.in_thread(threading.current_thread)
    await asyncio.to_thread(thread.join, 30)
    assert not thread.is_alive()

    monkeypatch.undo()
    kept = weakref.ref(await threads.in_thread(threading.Event))
    async with asyncio.timeout(10):
        while kept():
            await asyncio.sleep(0.01)
            gc.collect()


async def test_a_history_is_checked_again_where_it_differs(serve):
    def exchange(call_id):
        result = ToolResult(call_id=call_id, name="look", content="seen")
        return [Message.assistant(ToolCall("look", id=call_id)), Message("tool", (result,))]

    server, known = serve("Yes."), [Message.user("?"), *exchange("a")]
    model = OpenAIChat("m", base_url=server.url)
    for messages in (known, known + exchange("a"), known[:2], [known[0], exchange("b")[0], known[2]], known):
        await complete(model, Request(messages=messages))
        await complete(model, Request(messages=[dataclasses.replace(message) for message in messages]))
        assert server.requests[-2] == server.requests[-1]


async def test_many_requests_at_once_are_all_in_flight_together(serve):
    everyone = threading.Barrier(100, timeout=60)
    server = serve(lambda request: str(everyone.wait()))
    model, request = OpenAIChat("m", base_url=server.url), Request(messages=[Message.user("?")])
    await model.load()
    for _ in range(2):  # The second time, some of the clients have been closed.
        replies = await asyncio.gather(*(complete(model, request) for _ in range(100)))
        assert len({reply.text for reply in replies}) == 100


async def test_a_login_in_the_url_is_sent(serve):
    server = serve("Yes.")
    for url in (server.url, server.url.replace("://", "://me:pw@")):
        await complete(OpenAIChat("m", base_url=url), Request(messages=[Message.user("?")]))
    assert [headers.get("authorization") for headers in server.headers] == [None, "Basic bWU6cHc="]


async def test_a_crowd_of_requests_gets_more_time_to_connect(serve, monkeypatch):
    model, request = OpenAIChat("m", base_url=serve("Yes.").url), Request(messages=[Message.user("?")])
    monkeypatch.setattr(transport, "CONNECT_TIMEOUT", 0)
    with pytest.raises(ModelConnectionError, match="ConnectTimeout"):
        await complete(model, request)
    replies = await asyncio.gather(*(complete(model, request) for _ in range(100)))
    assert {reply.text for reply in replies} == {"Yes."}
