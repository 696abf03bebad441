from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.cost.work import PROMPT, Run, Setup


def agent(setup: Setup) -> Run:
    model = OpenAIChatModel(setup.model, provider=OpenAIProvider(base_url=setup.url, api_key="unused"))
    runner, limits = Agent(model, tools=[setup.tool]), UsageLimits(request_limit=setup.steps + 10)

    async def run() -> str:
        return (await runner.run(PROMPT, usage_limits=limits)).output

    async def run_streamed() -> str:
        async with runner.run_stream(PROMPT, usage_limits=limits) as result:
            return "".join([piece async for piece in result.stream_text(delta=True, debounce_by=None)])

    return run_streamed if setup.stream else run
