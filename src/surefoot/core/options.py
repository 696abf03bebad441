"""Checks on options, so that a wrong one fails where it is given and not in a run."""

from __future__ import annotations

import math
from typing import TypeGuard

from surefoot.core.errors import require


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def require_count(name: str, value: object, *, least: int = 1) -> None:
    require(
        type(value) is int and value >= least,
        f"{name} must be a whole number, {least} or more, not {value!r}.",
    )


def require_flag(name: str, value: object) -> None:
    require(isinstance(value, bool), f"{name} must be True or False, not {value!r}.")


def require_seconds(name: str, value: object, *, zero: bool = False) -> None:
    require(
        is_number(value) and value >= 0 and (zero or value > 0),
        f"{name} must be a number of seconds, {'0 or more' if zero else 'more than 0'}, not {value!r}.",
    )
