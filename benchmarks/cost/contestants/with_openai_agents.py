from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

from benchmarks.cost.work import PROMPT, Run, Setup


def agent(setup: Setup) -> Run:
    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel(setup.model, AsyncOpenAI(base_url=setup.url, api_key="unused"))
    reader = Agent(name="reader", model=model, tools=[function_tool(setup.tool)])

    async def run() -> str:
        return (await Runner.run(reader, PROMPT, max_turns=setup.steps + 10)).final_output

    async def run_streamed() -> str:
        text = []
        async for event in Runner.run_streamed(reader, PROMPT, max_turns=setup.steps + 10).stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                text.append(event.data.delta)
        return "".join(text)

    return run_streamed if setup.stream else run
