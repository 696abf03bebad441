"""Tools whose effects a test can count and delay."""

import asyncio

from surefoot import Agent, ToolCall, tool
from surefoot.testing import ScriptedModel

ANSWER = "Order 17 is refunded: 30 € are on their way back to you, and order 18 has shipped."


class Shop:
    def __init__(self):
        self.refunds = []
        self.has_started, self.may_finish = asyncio.Event(), asyncio.Event()
        self.may_finish.set()

    def agent(self, *script, approval=True, **options):
        @tool(read_only=True)
        async def look_up(order: str) -> dict:
            """Look an order up."""
            return {"order": order, "total": 30, "status": "shipped"}

        @tool(approval=approval)
        async def refund(order: str) -> str:
            """Refund an order."""
            self.has_started.set()
            await self.may_finish.wait()
            self.refunds.append(order)
            return f"Refunded 30 € for order {order}."

        self.model = ScriptedModel(*script)
        return Agent(self.model, tools=[look_up, refund], **options)


def look_up(order):
    return ToolCall("look_up", {"order": order}, id=f"look_{order}")


def refund(order="17"):
    return ToolCall("refund", {"order": order}, id=f"refund_{order}")
