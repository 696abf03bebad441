"""Runs for the page to show, made by real agents with scripted models."""

from contextlib import suppress
from dataclasses import replace

from surefoot import Agent, Message, Response, ToolCall, tool
from surefoot.core import AuthenticationError, MemoryStore, Profile, Usage
from surefoot.testing import ScriptedModel

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=2</script><b>bold</b>'
RAW_CALL = '<tool_call>{"name": "order_status", "arguments": {"order_id": "A-17"}}</tool_call>'
REFUSAL = "The provider refused the key (HTTP 401). Check the key."
LOOKUP = ToolCall("order_status", {"order_id": "A-17"})


@tool(read_only=True)
def order_status(order_id: str) -> str:
    """Look up an order."""
    return f"Order {order_id} is parcel NL-48213, and arrives on 2027-01-05."


@tool(read_only=True)
def fetch(url: str) -> str:
    """Fetch a page."""
    if "down" in url:
        raise ConnectionError("The site is down.")
    return MARKUP


def priced(*parts, cost=0.002):
    message = Message.assistant(*parts)
    usage = Usage(input_tokens=900, output_tokens=40)
    return Response(
        message=message, finish_reason="calls" if message.calls else "stop", usage=usage, cost=cost
    )


def agent(store, *replies, model="small-1", tools=(order_status, fetch), name="support", **options):
    scripted = ScriptedModel(*replies, repeat_last=True, profile=Profile(provider="scripted", name=model))
    return Agent(scripted, tools=list(tools), store=store, name=name, instructions="Be brief.", **options)


async def answered(store, session, **options):
    replies = priced(LOOKUP), priced("It is parcel NL-48213.")
    await agent(store, *replies, **options).run("Where is order A-17?", session=session)


async def mended(store, session):
    replies = priced("I'll look up the order now."), priced(RAW_CALL), priced("It is parcel NL-48213.")
    made = agent(store, *replies, metadata={"tenant": "acme"})
    await made.run("Which parcel is order A-17?", session=session)


async def unsupported(store, session):
    made = agent(store, LOOKUP, "Parcel NL-48213 has the tracking code ZX-99120.", model="tiny-2")
    await made.run("How do I track order A-17?", session=session)


async def failed(store, session):
    made = agent(store, priced(RAW_CALL), AuthenticationError(REFUSAL, status=401), name="billing")
    with suppress(AuthenticationError):
        await made.run("Refund order A-17.", session=session)


async def marked_up(store, session):
    calls = [ToolCall("fetch", {"url": url}) for url in (MARKUP, "down")]
    made = agent(store, calls, "One page came back.", model=MARKUP, name=MARKUP, metadata={MARKUP: MARKUP})
    await made.run(f"Read this: {MARKUP}", session=session)


async def delegated(store, session, call_id="call_1"):
    inner = agent(None, priced(LOOKUP), priced("The clerk found NL-48213."), name="clerk")
    ask = ToolCall("clerk", {"task": "Find order A-17."}, id=call_id)
    tools = [inner.as_tool(name="clerk", description="Finds orders.")]
    made = agent(store, priced(ask), priced("It is NL-48213."), tools=tools)
    await made.run("Have the clerk find order A-17.", session=session)


async def long(store, session, steps):
    calls = [priced(ToolCall("order_status", {"order_id": f"B-{n}"})) for n in range(1, steps)]
    made = agent(store, *calls, priced("Order B-1 was checked."), max_steps=steps + 5)
    await made.run("Check every order.", session=session)


async def entries_of(make):
    store = MemoryStore()
    await make(store, "sample")
    return await store.read("sample")


async def copy(store, session, entries, *, at):
    """Stores a run as if it began at that time."""
    moved = [replace(entry, time=at + entry.time - entries[0].time) for entry in entries]
    await store.append(session, moved, expected=0)
