"""What each generation of Claude takes. A name says which generation it is."""

from __future__ import annotations

import re
from dataclasses import dataclass

_NAME = re.compile(r"claude-(?:([a-z]+)-)?(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)")


@dataclass(frozen=True, slots=True, kw_only=True)
class Generation:
    """The defaults are for another maker's model behind this API."""

    context_window: int | None = None
    max_tokens: int = 8192
    schemas: bool = False
    adaptive_thinking: bool = False
    thinks_unasked: bool = False
    sampling: bool = True
    forced_calls: bool = True


def generation_of(model: str) -> Generation:
    if not (match := _NAME.search(model)):
        return Generation()
    version, is_haiku = (int(match[2]), int(match[3] or 0)), match[1] == "haiku"
    return Generation(
        context_window=1_000_000 if version >= (4, 6) and not is_haiku else 200_000,
        max_tokens=32_000 if version >= (4, 5) else 8192 if version >= (3, 5) else 4096,
        schemas=version >= (4, 5),
        adaptive_thinking=version >= (4, 6),
        thinks_unasked=version >= (5, 0),
        sampling=version < (4, 7),
        forced_calls=version < (5, 1) or is_haiku,
    )
