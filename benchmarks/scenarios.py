"""Eighteen faults, met by Surefoot and by other libraries: python -m benchmarks.scenarios

Each library has its defaults, one tool and 15 steps, and meets each fault streamed and not. The scenario's
own check judges the text that the run returns. A run that raises has not coped.
"""

import asyncio
import importlib.metadata
import importlib.util
import logging
import os
import re
import sys
from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

from benchmarks.cost.report import table
from surefoot import Agent
from surefoot.models import OpenAIChat
from surefoot.policies import Timeout
from tests.support import peers
from tests.support.scenarios import MAX_STEPS, QUESTION, SCENARIOS, Trial

STALL = 14  # The scenario in which every library is given PATIENCE, as none waits less than 120 s by default.
PATIENCE = 3.0
DEADLINE = 60.0


async def surefoot(url, tool, *, stream, policies=()):
    model = OpenAIChat(peers.MODEL, base_url=url, streaming=stream)
    return (await Agent(model, tools=[tool], max_steps=MAX_STEPS, policies=policies).run(QUESTION)).text


# By distribution: its module, its driver, and the class of its client, which takes `timeout=`.
LIBRARIES = {
    "surefoot": ("surefoot", surefoot, None),
    "forge-guardrails": ("forge", peers.forge, "forge.clients.openai_compat.OpenAICompatClient"),
    "pydantic-ai-slim": ("pydantic_ai", peers.pydantic_ai, "openai.AsyncOpenAI"),
    "openai-agents": ("agents", peers.openai_agents, "openai.AsyncOpenAI"),
    "langchain": ("langchain", peers.langchain, "langchain_openai.ChatOpenAI"),
}


def impatient(client):
    """Makes the driver build its client with `timeout=PATIENCE`."""
    module, _, name = client.rpartition(".")
    kind = getattr(importlib.import_module(module), name)
    build = kind.__init__
    return patch.object(kind, "__init__", lambda *own, **given: build(*own, **given | {"timeout": PATIENCE}))


async def failure(library, scenario, *, stream):
    """What went wrong, or `None` if the library coped."""
    _, driver, client = LIBRARIES[library]
    setting = nullcontext()
    if scenario.number == STALL and client:
        setting = impatient(client)
    elif scenario.number == STALL:
        driver = partial(driver, policies=[Timeout(first_event=PATIENCE, idle=PATIENCE)])
    trial, deadline = Trial(scenario), asyncio.timeout(DEADLINE)
    with trial.server, setting:
        try:
            async with deadline:
                text = await driver(trial.server.url, trial.read_file, stream=stream)
        except Exception as error:
            return "hangs" if deadline.expired() else type(error).__name__
    return None if trial.passed(text) else "wrong result"


def verdict(whole, streamed):
    if whole and streamed:
        return f"no: {', '.join(dict.fromkeys([whole, streamed]))}"
    return "streamed only" if whole else "unstreamed only" if streamed else "yes"


async def main():
    found = {}
    for library in (name for name, (module, *_) in LIBRARIES.items() if importlib.util.find_spec(module)):
        print(f"Running: {library}", file=sys.stderr)
        found[library] = [
            [await failure(library, scenario, stream=stream) for stream in (False, True)]
            for scenario in SCENARIOS.values()
        ]

    def row(label, cell):
        return [label, *(cell(found[name]) if name in found else "missing" for name in LIBRARIES)]

    rows = [
        row(
            f"{scenario.number}. {scenario.title}".replace("<", "&lt;"),
            lambda runs, at=at: verdict(*runs[at]),
        )
        for at, scenario in enumerate(SCENARIOS.values())
    ]
    for at, label in enumerate(("**Coped, unstreamed**", "**Coped, streamed**")):
        rows.append(row(label, lambda runs, at=at: f"{[run[at] for run in runs].count(None)} of {len(runs)}"))
    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in found), end=".\n\n")
    print(table(["The model or server", *LIBRARIES], rows))


if __name__ == "__main__":
    for variable in list(os.environ):  # No key, proxy or telemetry setting of the user's.
        if re.match(r"(?i)OPENAI_|LANGCHAIN_|LANGSMITH_|LOGFIRE_|OTEL_|SUREFOOT_|\w+_PROXY$", variable):
            del os.environ[variable]
    logging.disable()  # The libraries log the faults that they are meant to meet.
    asyncio.run(main())
