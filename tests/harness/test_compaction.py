import itertools
import json
import random
import subprocess
import sys
from dataclasses import replace

import pytest

from surefoot import Agent, Harness, Message, Response, Status, ToolCall, tool
from surefoot.core import ContextLengthError, Profile, ServerError, Usage
from surefoot.harness import Compaction
from surefoot.models import OpenAIChat
from surefoot.testing import ScriptedModel
from tests.support.server import Chat, call, error
from tests.test_scenarios import assert_valid

TASK = "Audit every ledger page, and report to Ottoline."


@tool(read_only=True)
async def page(number: int, size: int = 1000, note: str = "") -> str:
    return f"Page {number}: " + "x" * size


def read(number, **arguments):
    return ToolCall("page", {"number": number, **arguments})


def kinds(result):
    return [item.kind for item in result.interventions]


class SmallContext:
    """A script that counts three bytes as a token, refuses what passes the window, and reports usage."""

    def __init__(self, window, replies):
        self.window, self.replies = window, iter(replies)
        self.refused, self.summaries, self.steps = 0, 0, []

    def __call__(self, body):
        tokens = len(json.dumps([body["messages"], body.get("tools")], ensure_ascii=False).encode()) // 3
        if tokens + (body.get("max_tokens") or body.get("max_completion_tokens") or 0) > self.window:
            self.refused += 1
            return error(400, "Too long.", code="context_length_exceeded")
        assert_valid(body["messages"])
        if "tools" in body:
            self.steps.append(body)
        else:
            self.summaries += 1
        reply = next(self.replies) if "tools" in body else Chat("Pages were read. " * 200)
        raw = reply.render(body, len(self.steps))
        raw.body["usage"]["prompt_tokens"] = tokens
        return raw


async def test_500_steps_fit_8k_tokens_and_keep_the_task_the_todos_and_the_mode(serve, tmp_path):
    sizes = random.Random(1).choices([50, 1000, 4000, 30_000], [5, 10, 3, 1], k=498)
    pages = [call("page", number=number, size=size) for number, size in enumerate(sizes)]
    script = SmallContext(8192, [call("todo", add=["Total the columns"]), *pages, Chat("All is in order.")])
    model = OpenAIChat("m", base_url=serve(script).url, streaming=False)
    harness = Harness(working_directory=tmp_path, compaction=Compaction(context_window=8192))
    agent = Agent(model, tools=[page], extensions=[harness], max_steps=600)
    await harness.set_mode(agent, "s", "plan")
    result = await agent.run(TASK, session="s")

    assert (result.status, result.steps, script.refused) == (Status.ANSWERED, 500, 0)
    assert 0 < script.summaries < 50 and "summary_failed" not in kinds(result)
    for body in script.steps[1:]:
        text = json.dumps(body["messages"])
        assert TASK in text and "Total the columns" in text and "The mode is now plan" in text
    stored = [result.content for message in await agent.history("s") for result in message.results][1:]
    assert [content.count("x") for content in stored] == sizes


async def test_an_unknown_window_is_learned_from_the_servers_refusal(serve):
    script = SmallContext(4000, [*(call("page", number=n, size=400) for n in range(80)), Chat("Read.")])
    model = OpenAIChat("m", base_url=serve(script).url, streaming=False)
    result = await Agent(model, tools=[page], extensions=[Compaction()], max_steps=100).run(TASK)
    assert (result.text, script.refused) == ("Read.", 1)


async def test_reported_usage_corrects_the_estimate():
    async def largest_request(bytes_per_token):
        def reply(request):
            size = sum(
                len(result.content) + 100 for message in request.messages for result in message.results
            )
            sizes.append(size)
            message = Message.assistant(read(len(sizes)) if len(sizes) < 40 else "Read.")
            return Response(message=message, usage=Usage(input_tokens=(size + 400) // bytes_per_token))

        sizes = []
        await reader(reply, window=8000).run(TASK)
        return max(sizes)

    assert await largest_request(1) < 8000 < 20_000 < await largest_request(4)


def reader(reply, *, window=2000, summary="Notes.", extensions=(), **options):
    """An agent with a small context, whose summaries come from a model of their own."""
    model = ScriptedModel(reply, repeat_last=True, chunk_size=10_000, profile=Profile(context_window=window))
    part = Compaction(model=ScriptedModel(summary, repeat_last=True))
    return Agent(model, tools=[page], extensions=[*extensions, part], max_steps=100, **options)


def reading(count, **arguments):
    replies = iter([*(read(number, **arguments) for number in range(count)), "Read."])
    return lambda request: next(replies)


async def test_results_shrink_before_anything_is_summarized_and_messages_stay_the_same_objects():
    agent = reader(reading(10, size=3000), window=8000, summary=AssertionError("No summary is needed."))
    assert kinds(await agent.run(TASK)) == ["compaction"]
    requests = [request.messages for request in agent.model.requests]
    first, *_, last = (result.content for message in requests[-1] for result in message.results)
    assert first.startswith("Page 0") and len(first) <= 200 and len(last) > 3000
    pairs = itertools.pairwise(requests)
    assert sum(any(a is not b for a, b in zip(*pair, strict=False)) for pair in pairs) == 1


@pytest.mark.parametrize("summary", [ServerError("Down."), ContextLengthError("Too long."), " "])
async def test_excerpts_stand_in_for_a_summary_that_fails(summary):
    agent = reader(reading(20), summary=summary)
    result = await agent.run(TASK)
    assert result.text == "Read." and "summary_failed" in kinds(result)
    task, notes = agent.model.requests[-1].messages[:2]
    assert task.text == TASK and "page gave: Page" in notes.text


async def test_another_agent_resumes_with_the_same_view():
    first = reader(reading(20))
    await first.run(TASK, session="s")
    second = reader("Yes.", summary=AssertionError("The summary is in the log."), store=first.store)
    await second.run("Sure?", session="s")
    before, after = first.model.requests[-1].messages, second.model.requests[0].messages
    assert "Notes." in before[1].text and list(after[: len(before)]) == list(before)


async def test_a_call_too_big_for_the_context_leaves_it_with_its_result():
    agent = reader(reading(1, note="n" * 50_000))
    assert (await agent.run(TASK)).text == "Read."
    assert [message.role for message in agent.model.requests[-1].messages] == ["user", "user"]


async def test_the_first_task_outlives_later_prompts():
    agent = reader(lambda request: "Yes. " * 150)
    for prompt in (TASK, *["Go on"] * 15):
        await agent.run(prompt, session="s")
    shown = agent.model.requests[-1].messages
    assert len(shown) < 25 and (shown[0].text, shown[-1].text) == (TASK, "Go on")


async def test_a_prompt_that_cannot_fit_fails_at_once():
    agent = reader(ContextLengthError("Too long."))
    with pytest.raises(ContextLengthError):
        await agent.run("word " * 10_000)
    assert len(agent.model.requests) == 1


class Frame:
    def prepare(self, context, request):
        return replace(request, messages=[Message.user("Before"), *request.messages, Message.user("After")])


class Redact:
    def prepare(self, context, request):
        hidden = [Message.user("Audit.") if m.text == TASK else replace(m) for m in request.messages]
        return replace(request, messages=hidden)


@pytest.mark.parametrize(
    ("outer", "head", "tail"), [(Frame, ["Before", TASK], "After"), (Redact, ["Audit."], "")]
)
async def test_what_an_outer_extension_changed_stays_changed(outer, head, tail):
    summaries = []
    agent = reader(reading(20), extensions=[outer()], summary=lambda r: summaries.append(r) or "Notes.")
    await agent.run(TASK)
    shown = agent.model.requests[-1].messages
    assert [message.text for message in shown[: len(head)]] == head and shown[-1].text == tail
    assert "Notes." in shown[len(head)].text
    assert (TASK in repr(summaries)) == (outer is Frame)
    assert [c.id for m in shown for c in m.calls] == [r.call_id for m in shown for r in m.results]


@pytest.mark.parametrize(("effort", "sent"), [("none", ["none"]), ("high", ["high"]), (None, [None, "none"])])
async def test_a_summary_keeps_the_reasoning_setting_and_has_room_after_thought(serve, effort, sent):
    steps, summaries = iter([*(call("page", number=n, note="y" * 900) for n in range(22)), "Done."]), []

    def thinker(body):
        if "tools" in body:
            return next(steps)
        summaries.append(body.get("reasoning_effort"))
        is_spent = summaries[-1] != "none" and body["max_tokens"] < 1500
        return Chat("", finish="length") if is_spent else "Pages were read."

    model = OpenAIChat("m", base_url=serve(thinker).url, streaming=False)
    options = {"extensions": [Compaction(context_window=8192)], "settings": {"reasoning_effort": effort}}
    result = await Agent(model, tools=[page], **options).run(TASK)
    assert result.text == "Done." and "summary_failed" not in kinds(result)
    assert summaries[: len(sent)] == sent


@pytest.mark.parametrize(
    ("provider", "name", "fits", "too_many"),
    [
        ("anthropic", "claude-haiku-4-5-20251001", 150_000, 170_000),
        ("bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", 150_000, 170_000),
        ("vertex", "claude-haiku-4-5@20251001", 150_000, 170_000),
        ("vertex", "google/gemini-2.5-flash", 750_000, 900_000),
        ("anthropic", "claude-opus-9-9", 750_000, 850_000),
        ("openai", "gpt-5", 200_000, 230_000),
        ("xai", "grok-3", 90_000, 120_000),
        ("vllm", "gpt-4o", 200_000, None),
        ("openai", "unheard-of", 200_000, None),
    ],
)
async def test_a_hosted_models_window_is_looked_up(provider, name, fits, too_many):
    for tokens in filter(None, (fits, too_many)):
        long = [read(n, size=16_000) for n in range(tokens // 5000)]
        model = ScriptedModel(
            long, "Done.", "Done.", chunk_size=10**7, profile=Profile(provider=provider, name=name)
        )
        result = await Agent(model, tools=[page], extensions=[Compaction()]).run(TASK)
        assert ("compaction" in kinds(result)) == (tokens == too_many)


def test_the_windows_are_not_loaded_for_a_first_reply_or_a_short_run():
    program = """
import sys
from surefoot import Agent, ToolCall
from surefoot.core import Profile
from surefoot.harness import Compaction
from surefoot.testing import ScriptedModel

def today() -> str:
    return "Friday"

long = "long " * 30_000
for prompt, *calls in ([long], ["short", ToolCall("today")], [long, ToolCall("today")]):
    model = ScriptedModel(*calls, "Done.", profile=Profile(provider="openai", name="gpt-5"))
    Agent(model, tools=[today], extensions=[Compaction()]).run_sync(prompt)
    print("genai_prices" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == ["False", "False", "True"], done.stderr
