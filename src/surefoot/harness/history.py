"""What to do when the provider keeps a conversation too. The loop itself stores every reply and result."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Literal

from surefoot.core import Context
from surefoot.core.errors import require
from surefoot.core.model import Request, Settings
from surefoot.harness.views import boundary, offset

_FIELDS = ("conversation", "previous_response_id")


class History:
    """Settles a clash between the log and a conversation that `settings.extra` names on the server.

    "raise" refuses the run. "warn" leaves the server's out and sends the log. "use" sends only what
    the server lacks. The log is kept either way.
    """

    def __init__(self, *, server_conversation: Literal["raise", "warn", "use"] = "raise") -> None:
        require(
            server_conversation in ("raise", "warn", "use"),
            'server_conversation must be "raise", "warn" or "use".',
        )
        self._choice = server_conversation

    def prepare(self, context: Context, request: Request) -> Request:
        extra = request.settings.extra
        field = next((name for name in _FIELDS if extra.get(name)), None)
        if field is None:
            return request
        if self._choice == "use":
            history, shown = context.messages, request.messages
            start = len(history) - len(context.turn)
            # A conversation grows with each reply. A response id stays where it was when the turn began.
            if field == "conversation":
                newest = (i + 1 for i in reversed(range(len(history))) if history[i].role == "assistant")
                return replace(request, messages=shown[max(0, next(newest, 0) + offset(history, shown)) :])
            return replace(request, messages=shown[boundary(shown, start + offset(history, shown)) :])
        problem = (
            f"settings.extra names a conversation on the server ({field}), which repeats the "
            'history. Drop it, or pass Harness(history=History(server_conversation="use")).'
        )
        require(self._choice == "warn", problem)
        warnings.warn(f"{problem} It is left out of the request.", stacklevel=1)
        return replace(request, settings=without_server_conversation(request.settings))


def without_server_conversation(settings: Settings) -> Settings:
    return replace(
        settings, extra={name: value for name, value in settings.extra.items() if name not in _FIELDS}
    )
