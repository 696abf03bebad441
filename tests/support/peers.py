"""Other agent libraries, each with its defaults, one tool and a limit of steps.

A driver is `await driver(base_url, tool, stream=..., question=...)`. It returns the final text, and raises
whatever its library raises. Each imports its library only when called.

The model speaks Chat Completions, as the scripted server does. With `default_model=True` the library chooses
its own model class, and is told nothing but `OPENAI_BASE_URL` and `OPENAI_API_KEY`.
"""

import os

from tests.support.scenarios import MAX_STEPS, QUESTION

MODEL, KEY = "any", "client-key"


def _set_environment(url):
    os.environ.update(
        OPENAI_BASE_URL=url,
        OPENAI_API_KEY=KEY,
        LANGSMITH_TRACING="false",
        LANGCHAIN_TRACING_V2="false",
        OPENAI_AGENTS_DISABLE_TRACING="1",
        PYDANTIC_AI_NO_BANNER="1",
    )


async def pydantic_ai(url, tool, *, stream, question=QUESTION, default_model=False):
    _set_environment(url)
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.models.openai import OpenAIChatModel

    async def consume(context, events):
        async for _ in events:
            pass

    model = f"openai:{MODEL}" if default_model else OpenAIChatModel(MODEL)
    async with Agent(model, tools=[tool]) as agent:
        limits = UsageLimits(request_limit=MAX_STEPS)
        result = await agent.run(
            question, usage_limits=limits, event_stream_handler=consume if stream else None
        )
    return result.output


async def openai_agents(url, tool, *, stream, question=QUESTION, default_model=False):
    _set_environment(url)
    from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
    from openai import AsyncOpenAI

    set_tracing_disabled(True)
    async with AsyncOpenAI(base_url=url, api_key=KEY) as client:
        model = None if default_model else OpenAIChatCompletionsModel(MODEL, client)
        agent = Agent("reader", model=model, tools=[function_tool(tool)])
        if not stream:
            return (await Runner.run(agent, question, max_turns=MAX_STEPS)).final_output
        result = Runner.run_streamed(agent, question, max_turns=MAX_STEPS)
        async for _ in result.stream_events():
            pass
        return result.final_output


async def langchain(url, tool, *, stream, question=QUESTION, default_model=False):
    _set_environment(url)
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = f"openai:{MODEL}" if default_model else ChatOpenAI(model=MODEL, streaming=stream)
    agent = create_agent(model, tools=[tool])
    task = {"messages": [("user", question)]}, {"recursion_limit": 2 * MAX_STEPS}
    if default_model and stream:  # Asking for messages is what makes the model stream.
        parts = agent.astream(*task, stream_mode=["messages", "values"])
        state = [value async for mode, value in parts if mode == "values"][-1]
    else:
        state = await agent.ainvoke(*task)
    return str(state["messages"][-1].text)


async def forge(url, tool, *, stream, question=QUESTION):
    """It needs Python 3.12."""
    from forge import ContextManager, TieredCompact, ToolDef, ToolSpec, Workflow, WorkflowRunner, respond_tool
    from forge.clients.openai_compat import OpenAICompatClient

    schema = {"properties": {"path": {"type": "string"}}, "required": ["path"]}
    spec = ToolSpec.from_json_schema(tool.__name__, tool.__doc__, schema)
    tools = {spec.name: ToolDef(spec=spec, callable=tool), "respond": respond_tool()}
    workflow = Workflow("reader", "Reads files.", tools, [], "respond", "Answer the question.")
    client = OpenAICompatClient(MODEL, url, api_key=KEY)
    context = ContextManager(TieredCompact(), budget_tokens=50_000)
    try:
        runner = WorkflowRunner(client, context, max_iterations=MAX_STEPS, stream=stream)
        return await runner.run(workflow, question)
    finally:
        await client.aclose()


PEERS = {
    "pydantic-ai": pydantic_ai,
    "openai-agents": openai_agents,
    "langchain": langchain,
    "forge": forge,
}
