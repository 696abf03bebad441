"""One question to a real small model, in a plain loop and with Surefoot. The README shows its output."""

import asyncio

from surefoot import Agent
from surefoot.evaluation.plain import PlainPrompted
from surefoot.models import Local


def order_status(order_id: str) -> str:
    """Look up the status of an order."""
    return {"A-17": "shipped, arrives on Tuesday"}[order_id]


async def main() -> None:
    model = Local("HuggingFaceTB/SmolLM2-1.7B-Instruct")
    options = {"tools": [order_status], "max_steps": 6, "settings": {"temperature": 0, "max_tokens": 400}}
    agents = {
        "A plain loop": Agent(PlainPrompted(model), control=False, **options),
        "Surefoot": Agent(model, **options),
    }
    for name, agent in agents.items():
        result = await agent.run("When does order A-17 arrive?")
        calls = [call.name for message in await agent.history(result.session) for call in message.calls]
        print(f"{name}\n  calls: {', '.join(calls)}\n  {result.status}: {result.text}")


if __name__ == "__main__":
    asyncio.run(main())
