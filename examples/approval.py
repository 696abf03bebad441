"""A refund that waits for a person. Stop the program at the question: the next start picks it up again.

python examples/approval.py [MODEL]

Delete refunds.db to start over.
"""

import asyncio
import sys
from contextlib import suppress

from surefoot import Agent, Status, tool


@tool(approval=True)
def refund(order_id: str) -> str:
    """Refund an order."""
    print(f"Refunding {order_id}")
    return "The refund is on its way."


async def main(model: str = "local") -> None:
    agent = Agent(model, tools=[refund], store="sqlite:///refunds.db")
    session = "order-17"
    result = await agent.run(None if await agent.history(session) else "Refund order 17.", session=session)
    while result.status == Status.NEEDS_APPROVAL:
        decisions = [
            request.approve() if input(f"Refund {request.call.arguments}? [y/N] ") == "y" else request.deny()
            for request in result.approvals
        ]
        result = await agent.run(session=session, decisions=decisions)
    print(result.text)


if __name__ == "__main__":
    with suppress(EOFError, KeyboardInterrupt):
        asyncio.run(main(*sys.argv[1:2]))
