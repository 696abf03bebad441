"""A todo list that the model keeps and the application can read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from surefoot.core import Entry
from surefoot.core.context import ToolContext
from surefoot.core.errors import require
from surefoot.core.tools import Tool, tool
from surefoot.harness.views import HasStore, replay

_MAX_TEXT = 300
_DONE_SHOWN = 5  # A list that showed all finished work would grow with the run.


@dataclass(frozen=True, slots=True, kw_only=True)
class TodoItem:
    """`reason` says how a finished item was settled."""

    id: int
    text: str
    done: bool = False
    reason: str = ""

    def __str__(self) -> str:
        line = f"[{'x' if self.done else ' '}] {self.id}. {self.text}"
        return f"{line} ({self.reason})" if self.reason else line


class TodoList:
    def __init__(self) -> None:
        self.items: dict[int, TodoItem] = {}
        self.last_id = 0
        self.calls: set[str] = set()

    def apply(self, entry: Entry) -> None:
        if entry.kind != "todo.change":
            return
        data = entry.data
        self.calls.add(data["call_id"])
        for text in data["add"]:
            self.last_id += 1
            self.items[self.last_id] = TodoItem(id=self.last_id, text=text)
        for number in data["complete"]:
            self.items[number] = replace(self.items[number], done=True, reason=data["reason"])
        for number in data["remove"]:
            self.items.pop(number, None)

    @property
    def open(self) -> list[TodoItem]:
        return [item for item in self.items.values() if not item.done]

    def render(self) -> str:
        earlier = {item.id for item in [item for item in self.items.values() if item.done][:-_DONE_SHOWN]}
        lines = [str(item) for item in self.items.values() if item.id not in earlier]
        return "\n".join([f"({len(earlier)} more done)", *lines] if earlier else lines)


class Todo:
    """One tool, `todo`, that adds, completes, removes and lists items. Ids are never reused."""

    def __init__(self, *, max_open: int = 50) -> None:
        require(type(max_open) is int and max_open >= 1, "max_open must be a whole number, 1 or more.")
        self._max_open = max_open

    @cached_property
    def tools(self) -> list[Tool]:
        return [tool(self._change, name="todo", idempotent=True)]

    async def todos(self, agent: HasStore, session: str) -> list[TodoItem]:
        """The items of a conversation, oldest first."""
        return list((await replay(agent, session, TodoList)).items.values())

    async def _change(
        self,
        context: ToolContext,
        add: Sequence[str] = (),
        complete: Sequence[int] = (),
        reason: str = "",
        remove: Sequence[int] = (),
    ) -> str:
        """Track a long task: add items, complete ids (with a reason) or remove ids. Returns the list."""
        todos = context.view(TodoList)
        if (add or complete or remove) and context.call.id not in todos.calls:
            texts, reason = [" ".join(text.split()) for text in add], " ".join(reason.split())
            if not all(texts) or any(len(text) > _MAX_TEXT for text in (*texts, reason)):
                raise ValueError(f"an item or a reason takes 1 to {_MAX_TEXT} characters")
            ids = {*todos.items, *range(todos.last_id + 1, todos.last_id + len(texts) + 1)}
            if unknown := sorted({*complete, *remove} - ids):
                raise LookupError(f"there is no item {unknown[0]}. The list:\n{todos.render() or '(empty)'}")
            staying = {item.id for item in todos.open} | (ids - todos.items.keys())
            if texts and len(staying - {*complete, *remove}) > self._max_open:
                raise ValueError(f"at most {self._max_open} items can be open; complete or remove some first")
            change = {"add": texts, "complete": complete, "reason": reason, "remove": remove}
            context.record("todo.change", {"call_id": context.call.id, **change})
        return context.view(TodoList).render() or "The list is empty."
