"""What the parts share, such as reading a conversation from outside a run."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Protocol

from surefoot.core import Entry, Store
from surefoot.core.conversation import V
from surefoot.core.errors import require
from surefoot.core.messages import Message


class HasStore(Protocol):
    """An agent, or anything else with a store."""

    @property
    def store(self) -> Store: ...


def store_of(agent: HasStore, session: str) -> Store:
    require(
        hasattr(agent, "store") and isinstance(session, str) and session,
        "Pass the agent and the name of a session, as in harness.todos(agent, result.session).",
    )
    return agent.store


async def replay(agent: HasStore, session: str, factory: Callable[[], V]) -> V:
    """A view of the log and of what waits in the inbox, so that a change reads back at once."""
    store = store_of(agent, session)
    # The inbox comes first, as a run may move its items into the log between the two reads.
    waiting: list[Entry] = list(await store.inbox(session))
    view = factory()
    for entry in await store.read(session):
        view.apply(entry)
        if entry in waiting:
            waiting.remove(entry)
    for entry in waiting:
        view.apply(entry)
    return view


def takes(function: object, count: int) -> bool:
    """Whether a function of the user's can be called with so many arguments, as far as one can tell."""
    if not callable(function):
        return False
    try:
        inspect.signature(function, follow_wrapped=False).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # A built-in without a signature.
        pass
    return True


async def ask(function: Callable[..., object], *arguments: object) -> object:
    """Call a function of the user's, sync or async."""
    value = function(*arguments)
    return await value if inspect.isawaitable(value) else value


def offset(history: Sequence[Message], shown: Sequence[Message]) -> int:
    """How much later the end of the history stands in a request that outer extensions have changed."""
    last = next((index for index in reversed(range(len(history))) if history[index].role != "tool"), None)
    if last is not None:
        for position in reversed(range(len(shown))):
            if shown[position] is history[last]:
                return position - last
    return len(shown) - len(history)


def boundary(messages: Sequence[Message], position: int) -> int:
    """The nearest position at or before this one that does not part a call from its result."""
    position = max(0, min(position, len(messages)))
    while 0 < position < len(messages) and messages[position].role == "tool":
        position -= 1
    return position
