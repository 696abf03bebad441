"""A stronger model takes over where hardening would give up."""

import signal
import subprocess
import sys

import pytest

from surefoot import Agent, Message, Response, ToolCall
from surefoot.core import Profile, Usage
from surefoot.testing import ScriptedModel

PAY = ToolCall("pay", {"amount": 5})


def named(name, *script):
    return ScriptedModel(*script, repeat_last=True, profile=Profile(name=name))


def counted(text):
    return Response(message=Message.assistant(text), usage=Usage(input_tokens=7))


@pytest.mark.parametrize(
    "failing",
    [ToolCall("delete"), "<tool_call>{oops}</tool_call>", "I have deleted it.", "", "Let me check."],
)
async def test_the_stronger_model_goes_on_and_the_next_prompt_starts_on_the_first(failing):
    paid = []

    def pay(amount: int) -> str:
        paid.append(amount)
        return "ok"

    def delete() -> str:
        raise ConnectionError("down")

    def weak(request):
        return "Hello." if request.messages[-1].text == "Hi" else failing if paid else PAY

    strong = named("strong", PAY, counted("That is settled."))
    agent = Agent(named("weak", weak), tools=[pay, delete], escalate_to=strong)
    result = await agent.run("Pay 5.", session="s")
    assert (result.status, result.text, paid) == ("answered", "That is settled.", [5])
    assert [item.kind for item in result.interventions].count("escalation") == 1
    assert result.usage_by_model == {"weak": Usage(), "strong": Usage(input_tokens=7)}
    assert (await agent.run("Hi", session="s")).text == "Hello."


async def test_a_good_run_never_calls_the_stronger_model_and_two_failures_end_the_run():
    strong = named("strong", "")
    assert (await Agent(named("weak", "Hello."), escalate_to=strong).run("Hi")).text == "Hello."
    assert not strong.requests
    assert (await Agent(named("weak", ""), escalate_to=strong).run("Hi")).status == "partial"


PROGRAM = """
import os, signal, sys
from surefoot import Agent, ToolCall
from surefoot.core import Profile
from surefoot.testing import ScriptedModel

def note(line):
    with open("calls.txt", "a") as file:
        print(line, file=file)
    return "ok"

def pay(): return note("pay")
def send_receipt(): return note("send_receipt")

def weak(request):
    note("weak")
    return "I have sent the receipt." if len(request.messages) > 1 else ToolCall("pay")

def strong(request):
    if sys.argv[1] == "first":
        os.kill(os.getpid(), signal.SIGKILL)
    done = [result.name for message in request.messages for result in message.results]
    return "I have sent the receipt." if "send_receipt" in done else ToolCall("send_receipt")

models = [ScriptedModel(f, repeat_last=True, profile=Profile(name=f.__name__)) for f in (weak, strong)]
agent = Agent(models[0], escalate_to=models[1], tools=[pay, send_receipt], store="sqlite:///runs.db")
result = agent.run_sync("Pay, and send the receipt." if sys.argv[1] == "first" else None, session="s")
print(result.status, *result.usage_by_model)
"""


def test_a_kill_at_the_handover_loses_nothing_and_repeats_nothing(tmp_path):
    first, second = (
        subprocess.run([sys.executable, "-c", PROGRAM, when], cwd=tmp_path, capture_output=True, text=True)
        for when in ("first", "again")
    )
    assert (first.returncode, second.stdout) == (-signal.SIGKILL, "answered weak strong\n")
    assert (tmp_path / "calls.txt").read_text().split() == ["weak", "pay", "weak", "weak", "send_receipt"]
