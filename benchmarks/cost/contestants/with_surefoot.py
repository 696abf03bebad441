import os

from benchmarks.cost.work import PROMPT, Run, Setup
from surefoot import Agent
from surefoot.core import Retraction, TextDelta
from surefoot.models import OpenAIChat


def plain(setup: Setup, **options: object) -> Run:
    model = OpenAIChat(setup.model, base_url=setup.url, streaming=setup.stream)
    # Hardening keeps the last steps of the limit for an answer, so the limit is well out of the way.
    agent = Agent(model, tools=[setup.tool], max_steps=2 * setup.steps + 10, **options)

    async def run() -> str:
        result = await agent.run(PROMPT)
        assert not result.interventions, result.interventions
        return result.text

    async def run_streamed() -> str:
        text = []
        async with agent.stream(PROMPT) as events:
            async for event in events:
                if isinstance(event, TextDelta):
                    text.append(event.text)
                elif isinstance(event, Retraction):
                    text = ["".join(text)[: -event.length]]
        assert not events.result.interventions, events.result.interventions
        return "".join(text)

    return run_streamed if setup.stream else run


def full(setup: Setup) -> Run:
    from surefoot import Harness

    store = f"sqlite:///{setup.folder}/{os.getpid()}.db"
    return plain(setup, extensions=[Harness(working_directory=setup.folder)], store=store)
