"""The harness's own instructions."""

from __future__ import annotations

from dataclasses import replace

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
        return replace(request, instructions="\n\n".join(filter(None, (self._text, request.instructions))))
