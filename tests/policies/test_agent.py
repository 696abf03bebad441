"""Policies in an agent, against a real server."""

import asyncio
import itertools
import socket
import time
from email.utils import formatdate

import pytest

from surefoot import Agent, ToolCall, core
from surefoot.models import OpenAIChat
from surefoot.policies import (
    Fallback,
    RateLimit,
    RateLimitExceeded,
    Retry,
    Timeout,
    TokenBudget,
    TokenBudgetExceeded,
    TokenBudgetPolicy,
    use_token_budget,
    wrap,
)
from surefoot.testing import ScriptedModel
from tests.policies.parts import kinds
from tests.support.server import Raw, call, error, event

QUICK = Retry(initial_backoff=0.001)
SSE = {"content-type": "text/event-stream"}
HALF = event({"choices": [{"index": 0, "delta": {"content": "The file says"}}]})
both_ways = pytest.mark.parametrize("streaming", [True, False])


def read_file(path: str) -> str:
    """Read a file."""
    return "The launch is on Friday."


def client(server, streaming=True):
    return OpenAIChat("test", base_url=server.url, api_key="key", streaming=streaming)


def agent(server, *policies, streaming=True):
    return Agent(client(server, streaming), tools=[read_file], max_steps=15, policies=list(policies))


def half_a_reply(request):
    return HALF if request.get("stream") else '{"choices": [{"mess'


async def shown(agent):
    text = ""
    async with agent.stream("When?") as run:
        async for item in run:
            if isinstance(item, core.TextDelta):
                text += item.text
            elif isinstance(item, core.Retraction):
                text = text[: -item.length]
    assert text == run.result.text
    return run.result


@both_ways
@pytest.mark.parametrize("header", [{"retry-after": "0.02"}, {"retry-after-ms": "20"}])
async def test_two_429s_are_waited_out(serve, streaming, header):
    times = []

    def refuse(request):
        times.append(time.monotonic())
        return error(429, "Slow down", headers=header)

    server = serve(refuse, refuse, call("read_file", path="a"), "Friday.")
    result = await shown(agent(server, streaming=streaming))
    assert (result.text, kinds(result), len(server.requests)) == ("Friday.", ["retry", "retry"], 4)
    assert times[1] - times[0] >= 0.02


@pytest.mark.parametrize(
    "when", ["86400", formatdate(time.time() + 86400, usegmt=True)], ids=["seconds", "date"]
)
async def test_an_absurd_retry_after_fails_at_once(serve, when):
    server = serve(error(429, "Slow down", headers={"retry-after": when}))
    with pytest.raises(core.ProviderRateLimitError) as caught:
        await agent(server).run("When?")
    assert caught.value.retry_after > 80000 and len(server.requests) == 1


@both_ways
async def test_a_stalled_reply_is_redone(serve, streaming):
    def stall(request):
        yield half_a_reply(request)
        server.closing.wait()

    server = serve(lambda request: Raw(stall(request), headers=SSE if streaming else {}), "Friday.")
    timeout = Timeout(idle=0.3) if streaming else Timeout(first_event=0.6)
    result = await shown(agent(server, timeout, QUICK, streaming=streaming))
    assert (result.text, kinds(result)) == ("Friday.", ["redo" if streaming else "retry"])


@both_ways
async def test_a_reply_that_closes_early_is_redone(serve, streaming):
    server = serve(lambda request: Raw(half_a_reply(request), headers=SSE if streaming else {}), "Friday.")
    result = await shown(agent(server, QUICK, streaming=streaming))
    assert (result.text, kinds(result)) == ("Friday.", ["redo" if streaming else "retry"])


@pytest.mark.parametrize("beat", [": ping\n\n", event({"choices": [{"index": 0, "delta": {"content": ""}}]})])
async def test_a_stream_of_keep_alives_times_out(serve, beat):
    def beats():
        while not server.closing.wait(0.01):
            yield beat

    server = serve(lambda request: Raw(beats(), headers=SSE))
    with pytest.raises(core.ModelTimeoutError, match="first_event"):
        await agent(server, Timeout(first_event=0.2), Retry(max_attempts=1)).run("When?")


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (error(401, "Wrong key"), core.AuthenticationError),
        (error(429, "Pay up", code="insufficient_quota"), core.NoCreditError),
    ],
)
async def test_a_bad_key_or_an_empty_account_costs_one_request(serve, reply, expected):
    server = serve(reply)
    with pytest.raises(expected):
        await agent(server).run("When?")
    assert len(server.requests) == 1


async def test_an_unreachable_server_gives_a_typed_error():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        model = OpenAIChat("test", base_url=f"http://127.0.0.1:{reserved.getsockname()[1]}/v1", api_key="key")
        with pytest.raises(core.ModelConnectionError, match="Cannot reach"):
            await Agent(model, policies=[QUICK]).run("When?")


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (lambda: RateLimit(requests=1, per=1000, mode="reject"), RateLimitExceeded),
        (lambda: TokenBudgetPolicy(TokenBudget(16, estimator=lambda text: 1)), TokenBudgetExceeded),
    ],
)
async def test_a_rejection_after_results_gives_a_partial_answer(serve, policy, expected):
    server = serve(call("read_file", path="a"), "Friday.")
    result = await agent(server, policy()).run("When is the launch?")
    assert result.status == "partial" and "Friday" in result.text and isinstance(result.error, expected)
    assert len(server.requests) == 1


def test_the_contexts_budget_binds_any_agent_once(serve):
    server, own = serve("Friday."), TokenBudget(1000)
    wrapped = Agent(wrap(client(server), TokenBudgetPolicy(own)))
    for each in (agent(server), agent(server, TokenBudgetPolicy(own)), wrapped):
        with use_token_budget(TokenBudget(1000)) as budget:
            each.run_sync("When?")
        assert (budget.used, own.used) == (15, 0)


async def test_an_agent_inside_a_tool_draws_on_the_callers_budget(serve):
    async def delegate() -> str:
        """Ask another agent."""
        return (await agent(serve("Friday.")).run("When?")).text

    budget, server = TokenBudget(1000), serve(call("delegate"), "Friday.")
    await Agent(client(server), tools=[delegate], policies=[TokenBudgetPolicy(budget)]).run("When?")
    assert budget.used == 3 * 15


async def test_a_fallback_without_native_tools_gets_them_in_its_prompt(serve):
    server = serve(error(500, "Down"))
    asked = '<tool_call>{"name": "read_file", "arguments": {"path": "a"}}</tool_call>'
    small = ScriptedModel(asked, "Friday.", profile=core.Profile(name="small", native_tools=False))
    result = await shown(agent(server, Fallback(small), QUICK))
    assert result.text == "Friday." and "fallback_model" in kinds(result)
    assert len(server.requests) == 4 and not any(request.tools for request in small.requests)


async def test_a_reply_that_breaks_off_is_redone_by_the_fallback(serve):
    result = await shown(agent(serve(Raw(HALF, headers=SSE)), Fallback(client(serve("Friday.")))))
    assert (result.text, kinds(result)) == ("Friday.", ["redo", "fallback_model"])


async def test_cancelling_at_every_await_leaks_no_task_or_connection():
    connections, was_asked = set(), asyncio.Event()

    async def stall(reader, writer):
        connections.add(writer)
        try:
            if await reader.read(4) == b"POST":
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n" + HALF.encode())
                was_asked.set()
                await reader.read()
        except ConnectionError:
            pass
        finally:
            connections.discard(writer), writer.close()

    async with await asyncio.start_server(stall, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        model, replies = OpenAIChat("test", base_url=url, api_key="key"), 0
        for turns in itertools.count():
            was_asked.clear()
            policies = [RateLimit(requests=1, per=1), TokenBudgetPolicy(TokenBudget(99))]
            task = asyncio.create_task(Agent(model, policies=policies).run("When?"))
            for _ in range(turns):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task], timeout=5)
            assert task.cancelled(), turns
            for _ in range(200):
                if not connections and asyncio.all_tasks() == {asyncio.current_task()}:
                    break
                await asyncio.sleep(0.005)
            else:
                pytest.fail(f"After {turns} turns: {connections or asyncio.all_tasks()}")
            if (replies := replies + was_asked.is_set()) == 20:
                break


class Breaking(ScriptedModel):
    """A model of the user's own, whose client raises its own errors in the middle of the first reply."""

    async def stream(self, request):
        async for item in super().stream(request):
            yield item
            if len(self.requests) == 1:
                raise OSError("reset")


async def test_any_error_in_the_middle_of_a_reply_is_redone():
    result = await shown(Agent(Breaking("It was on Monday.", "On Friday.")))
    assert (result.text, [item.kind for item in result.interventions]) == ("On Friday.", ["redo"])


async def test_any_error_of_a_model_ends_a_run_as_partial_or_typed():
    failure = RuntimeError("bad key sk-secret")
    model = ScriptedModel(ToolCall("read_file", {"path": "a"}), failure, repeat_last=True)
    seen = []
    retry = Retry(initial_backoff=0, should_retry=lambda error: seen.append(error) or True)
    own = Agent(model, tools=[read_file], policies=[retry])

    result = await own.run("When?")
    assert result.status == "partial" and "Friday" in result.text
    assert seen == [failure] * 3 and result.error.__cause__ is failure
    assert "RuntimeError" in str(result.error) and "sk-secret" not in repr(result)
    with pytest.raises(core.ModelError, match="RuntimeError"):
        await own.run("When?")


async def test_a_script_that_runs_out_fails_the_test_at_once():
    model = ScriptedModel(ToolCall("read_file", {"path": "a"}))
    with pytest.raises(AssertionError, match="request 2"):
        await Agent(model, tools=[read_file]).run("When?")
