from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from benchmarks.cost.work import PROMPT, Run, Setup


def agent(setup: Setup) -> Run:
    graph = create_agent(ChatOpenAI(model=setup.model, base_url=setup.url, api_key="unused"), [setup.tool])
    given = {"messages": [{"role": "user", "content": PROMPT}]}
    config = {"recursion_limit": 2 * setup.steps + 10}

    async def run() -> str:
        return (await graph.ainvoke(given, config))["messages"][-1].content

    async def run_streamed() -> str:
        pieces = graph.astream(given, config, stream_mode="messages")
        return "".join([piece.content async for piece, about in pieces if about["langgraph_node"] == "model"])

    return run_streamed if setup.stream else run
