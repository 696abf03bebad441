"""The harness's own instructions."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from surefoot.core import Context
from surefoot.core.errors import require
from surefoot.core.model import Request

DEFAULT_INSTRUCTIONS = (
    "Use tools to find facts and to act. Never guess what a tool would return. "
    "If a call fails, read the error and try another way. "
    "On a long task, add a one-line progress update to your calls. "
    "End with the answer, and say what is left undone."
)


class Instructions:
    """Puts `text` before the agent's own instructions. `None` gives `DEFAULT_INSTRUCTIONS`, blank none."""

    def __init__(self, text: str | None = None) -> None:
        require(isinstance(text, str | None), "instructions takes text, or None for the default.")
        self._text = DEFAULT_INSTRUCTIONS if text is None else text.strip()

    def prepare(self, context: Context, request: Request) -> Request:
        return replace(request, instructions=_joined(self._text, request.instructions))


class Ahead:
    """A part whose additions to the instructions go before the caller's."""

    def __init__(self, part: Any) -> None:
        self._part = part

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_part"), name)

    def prepare(self, context: Context, request: Request) -> Request:
        own: Request = self._part.prepare(context, replace(request, instructions=""))
        return replace(own, instructions=_joined(own.instructions, request.instructions))


def _joined(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
