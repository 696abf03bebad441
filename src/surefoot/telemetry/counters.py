"""Surefoot's own counters, under `surefoot.*`."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.metrics import Counter


def count(name: str, attributes: Mapping[str, str]) -> None:
    """Add one to the counter `surefoot.{name}`."""
    # Nobody can have set up a meter provider without importing this, so skip the cost of importing it.
    if "opentelemetry.metrics" in sys.modules:
        _counter(name).add(1, attributes)


@cache
def _counter(name: str) -> Counter:
    from opentelemetry.metrics import get_meter

    return get_meter("surefoot").create_counter(f"surefoot.{name}")
