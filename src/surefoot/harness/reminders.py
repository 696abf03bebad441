"""What a model must hear again when its context has lost the messages that said it."""

from __future__ import annotations

from surefoot.core import Context
from surefoot.harness.modes import ModeState
from surefoot.harness.todo import TodoList


def reminders(context: Context) -> str:
    items = "\n".join(map(str, context.view(TodoList).open))
    return "\n\n".join(filter(None, (context.view(ModeState).notice, items and f"Open todos:\n{items}")))
