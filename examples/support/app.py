"""A support agent for several shops. Customers chat, staff approve refunds, and each shop has a budget.

pip install ".[web,local]" fastapi uvicorn
uvicorn --factory examples.support.app:create_app

curl -N localhost:8000/api/chat -H 'Authorization: Bearer ann' --json '{"id": "1", "messages":
  [{"id": "1", "role": "user", "parts": [{"type": "text", "text": "Refund my order A-17."}]}]}'
curl localhost:8000/staff/ann/1 -H 'Authorization: Bearer sam'
curl localhost:8000/staff/ann/1 -H 'Authorization: Bearer sam' --json '{"id": "ITS_ID", "approved": true}'
curl localhost:8000/api/chat/1/stream -H 'Authorization: Bearer ann'
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Header, HTTPException, Request, Response
from pydantic import BaseModel, StrictBool

from surefoot import Agent, Result, ToolContext, tool
from surefoot.core import ConfigurationError, Decision, Model
from surefoot.policies import TokenBudget, use_token_budget
from surefoot.web import ag_ui_response, ai_sdk_response


@dataclass
class Order:
    customer: str
    total: float
    status: str = "delivered"


@dataclass
class Shop:
    """A tenant. With several server processes, give its budget `shared=` and `key=`."""

    name: str
    budget: TokenBudget
    orders: dict[str, Order]


@dataclass
class User:
    """As a run's deps, the customer whom it serves. The model never says whose orders it wants."""

    name: str
    shop: Shop
    is_staff: bool = False

    def order(self, order_id: str) -> Order:
        order = self.shop.orders.get(order_id)
        if order is None or order.customer != self.name:
            raise LookupError(f"This customer has no order {order_id}.")
        return order

    def session(self, chat: str) -> str:
        """The browser's id comes last, so it cannot name the conversation of another user."""
        return f"{self.shop.name}:{self.name}:{chat}"


@tool(read_only=True)
def look_up(order_id: str, context: ToolContext[User]) -> dict[str, Any]:
    """Get the total and the status of an order."""
    order = context.deps.order(order_id)
    return {"total": order.total, "status": order.status}


@tool(approval=True)
def refund(order_id: str, context: ToolContext[User]) -> str:
    """Refund an order in full."""
    order = context.deps.order(order_id)
    if order.status == "refunded":
        raise ValueError(f"Order {order_id} was refunded before.")
    order.status = "refunded"
    return f"Refunded {order.total:.2f} for order {order_id}."


def sample_users() -> dict[str, User]:
    acme = Shop("acme", TokenBudget(200_000), {"A-17": Order("ann", 30), "A-18": Order("bob", 12)})
    zenith = Shop("zenith", TokenBudget(50_000), {"Z-1": Order("zoe", 99)})
    staff = [User("sam", acme, is_staff=True), User("zed", zenith, is_staff=True)]
    return {user.name: user for user in [User("ann", acme), User("bob", acme), User("zoe", zenith), *staff]}


def signed_in(request: Request, authorization: Annotated[str, Header()] = "") -> User:
    """The token is simply the user's name. Put your own sign-in here."""
    users: dict[str, User] = request.app.state.users
    if user := users.get(authorization.removeprefix("Bearer ")):
        return user
    raise HTTPException(401, "Sign in first.")


SignedIn = Annotated[User, Depends(signed_in)]


def served_by_staff(request: Request, name: str, user: SignedIn) -> User:
    customer: User | None = request.app.state.users.get(name)
    if not (user.is_staff and customer and customer.shop is user.shop):
        raise HTTPException(403, "Only this shop's staff may do that.")
    return customer


Customer = Annotated[User, Depends(served_by_staff)]


class Answer(BaseModel):
    id: str
    approved: StrictBool
    reason: str = ""


def create_app(model: Model | str = "local", store: str = "sqlite:///refunds.db") -> FastAPI:
    agent = Agent[str, User](
        model,
        tools=[look_up, refund],
        instructions=lambda user: f"You are the support agent of {user.shop.name}, and serve {user.name}.",
        store=store,
    )

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with agent:  # A shutdown then waits for the runs whose tabs have closed.
            yield

    app = FastAPI(lifespan=lifespan)
    app.state.users = sample_users()

    @app.post("/api/chat")
    @app.get("/api/chat/{chat}/stream")
    async def use_chat(request: Request, user: SignedIn) -> Response:
        with use_token_budget(user.shop.budget):
            return await ai_sdk_response(agent, request, session=user.session, deps=user)

    @app.post("/api/ag-ui")
    async def ag_ui(request: Request, user: SignedIn) -> Response:
        with use_token_budget(user.shop.budget):
            return await ag_ui_response(agent, request, session=user.session, deps=user)

    @app.get("/staff/{name}/{chat}")
    async def review(chat: str, customer: Customer) -> Result:
        """How a customer's latest request stands, with the approvals that it waits for."""
        if not await agent.history(customer.session(chat)):
            raise HTTPException(404, "There is no such chat.")
        async with agent.attach(customer.session(chat)) as run:
            async for _ in run:
                pass
        return run.result

    @app.post("/staff/{name}/{chat}")
    async def decide(chat: str, customer: Customer, answer: Answer) -> Result:
        decision = Decision(id=answer.id, approved=answer.approved, reason=answer.reason)
        try:
            with use_token_budget(customer.shop.budget):
                return await agent.run(session=customer.session(chat), decisions=[decision], deps=customer)
        except ConfigurationError as error:  # No such approval, or it has another answer.
            raise HTTPException(409, str(error)) from None

    return app
