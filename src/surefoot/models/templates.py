"""What a server's chat template gives away."""

from __future__ import annotations

import re

_OPEN_AT_THE_END = re.compile(r"<think>(?:\\n|\s|['\"]|-?[}%]}|\{[{%]-?\s*end(?:if)?\b)*$")


def opens_reasoning(template: object) -> bool:
    """Whether a Jinja or Go template ends the prompt inside a reasoning block."""
    return isinstance(template, str) and bool(_OPEN_AT_THE_END.search(template[-300:]))
