"""Typed answers for many inputs at once, within one rate limit and one token budget.

python examples/extract.py [MODEL]
"""

import asyncio
import sys

from pydantic import BaseModel

from surefoot import Agent
from surefoot.policies import RateLimit, TokenBudget, TokenBudgetPolicy

NOTES = ["Two dozen rolls for Friday, please.", "We need 3 rye loaves on Monday."]


class Order(BaseModel):
    product: str
    quantity: int
    day: str


async def main(model: str = "local") -> None:
    budget = TokenBudget(10_000)
    agent = Agent(
        model,
        instructions="Read the order in the note.",
        output=Order,
        policies=[TokenBudgetPolicy(budget), RateLimit(requests=5, per=1)],
    )
    for result in await asyncio.gather(*map(agent.run, NOTES)):
        print(result.output or result.error)
    print(f"{budget.used} tokens used")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:2]))
