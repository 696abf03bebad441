"""Agents for worker processes. A prompt is a JSON script of calls, so the model needs no state of its own."""

import asyncio
import json
import os
import time
from pathlib import Path

from pydantic import BaseModel

from surefoot import Agent, Message, Response, ToolCall, ToolContext, ToolSpec, tool
from surefoot.core import AuthenticationError, ServerError
from surefoot.core.model import Profile
from surefoot.harness import FileMemory
from surefoot.policies import Retry


def script(*calls, answer=None):
    """Each call is a tool's name, then its arguments."""
    return json.dumps({"calls": calls, "answer": answer})


def note(folder, name, text=""):
    with open(Path(folder, name), "a") as file:
        file.write(f"{text}\n")


def notes(folder, name):
    path = Path(folder, name)
    return path.read_text().splitlines() if path.exists() else []


async def until_exists(path):
    while not path.exists():
        await asyncio.sleep(0.02)


class Follower:
    profile = Profile(provider="test", name="follower")

    def __init__(self, folder):
        self._folder = folder

    async def stream(self, request):
        said = [
            (index, m.text) for index, m in enumerate(request.messages) if m.role == "user" and not m.origin
        ]
        start, text = next((item for item in reversed(said) if item[1].startswith("{")), (0, script()))
        plan, turn = json.loads(text), request.messages[start:]
        results = [result for message in turn for result in message.results]
        if (self._folder / "model-refuses").exists():
            note(self._folder, "refusals")
            raise AuthenticationError("The key is wrong. Set another.")
        if results and (self._folder / "model-is-down").exists():
            note(self._folder, "outages")
            raise ServerError("The provider is down.")
        if len(results) < len(plan["calls"]):
            name, arguments = plan["calls"][len(results)]
            yield Response(message=Message.assistant(ToolCall(name, arguments)), finish_reason="calls")
        else:
            heard = [text for index, text in said if index >= start and not text.startswith("{")]
            answer = plan["answer"] or " | ".join(["Done", *(r.content[:80] for r in results[-3:]), *heard])
            yield Response(message=Message.assistant(answer), finish_reason="stop")


class Total(BaseModel):
    cents: int


def build(store, folder, name, **options):
    folder = Path(folder)

    async def charge(order: str, context: ToolContext, seconds: float = 0) -> str:
        """Has a side effect."""
        note(folder, "charges", f"{context.session} {order} {os.getpid()}")
        await asyncio.sleep(seconds)
        return f"charged {order}"

    @tool(approval=True)
    def refund(order: str) -> str:
        """Needs approval."""
        note(folder, "refunds", order)
        return f"refunded {order}"

    async def hold(gate: str) -> str:
        """Has a side effect, then waits until the file `gate` exists."""
        note(folder, "held", f"{gate} {os.getpid()}")
        try:
            await until_exists(folder / gate)
        except asyncio.CancelledError:
            note(folder, "interrupted", gate)
            raise
        return f"passed {gate}"

    @tool(read_only=True)
    async def look(gate: str) -> str:
        """Waits until the file `gate`-PID exists. It may run again."""
        note(folder, "looks", f"{os.getpid()} {time.time()}")
        await until_exists(folder / f"{gate}-{os.getpid()}")
        return f"seen by {os.getpid()}"

    @tool(read_only=True)
    def fetch(page: int, size: int) -> str:
        """A long result."""
        return f"page {page} ".ljust(size - 8, "x") + "the end."

    @tool(read_only=True)
    def whoami(context: ToolContext) -> str:
        """What the worker gave as deps."""
        return str(context.deps)

    ask = ToolSpec("ask", "The caller runs this.", {"type": "object", "properties": {}})
    return Agent(
        Follower(folder),
        name=name,
        tools=[charge, refund, hold, look, fetch, whoami, ask],
        store=store,
        policies=[Retry(max_attempts=1)],
        **{"extensions": [FileMemory(working_directory=folder)], **options},
    )


def __getattr__(name):
    if name != "agent":
        raise AttributeError(name)
    return build(*json.loads(os.environ["FLEET_AGENT"]))
