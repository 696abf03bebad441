"""The templates, and how they write numbers and times. Whatever they are given is escaped."""

from __future__ import annotations

import json
import time
from collections.abc import Collection
from datetime import datetime
from pathlib import PureWindowsPath
from typing import Any

import jinja2

from surefoot.core.inspection import NO_RECORD, STATUSES, Exchange, request_parts, verbatim
from surefoot.core.money import dollars
from surefoot.stores.marks import as_text
from surefoot.ui.addresses import FILTERS, link
from surefoot.ui.logs import PAGE
from surefoot.ui.timeline import marked

_TONES = {
    "answered": "good",
    "partial": "warn",
    "needs_help": "warn",
    "needs_approval": "wait",
    "needs_results": "wait",
    "failed": "bad",
    "unreadable": "bad",
}


def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("surefoot.ui"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for helper in (ago, clock, counted, duration, indented, model_name, moment, number, price, share, tone):
        environment.filters[helper.__name__] = helper
    environment.filters.update(as_text=as_text, verbatim=verbatim)
    environment.globals.update(link=link, marked=marked, request_parts=request_parts)
    environment.globals.update(FILTERS=FILTERS, NO_RECORD=NO_RECORD, PAGE=PAGE, STATUSES=STATUSES)
    for name in environment.list_templates():  # Or the first page would wait for the compiler.
        environment.get_template(name)
    return environment


def number(count: int) -> str:
    return f"{count:,}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def price(cost: float | None) -> str:
    return "unknown" if cost is None else dollars(cost)


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def clock(when: float) -> str:
    return f"{datetime.fromtimestamp(when):%H:%M:%S}"


def moment(when: float) -> str:
    return f"{datetime.fromtimestamp(when):%Y-%m-%d %H:%M:%S}"


def ago(when: float) -> str:
    minutes = int((time.time() - when) / 60)
    if not 0 <= minutes < 24 * 60:
        return f"{datetime.fromtimestamp(when):%Y-%m-%d %H:%M}"
    if minutes >= 60:
        return f"{minutes // 60} h ago"
    return f"{minutes} min ago" if minutes else "just now"


def share(part: float | None, whole: float) -> float:
    """A bar's length in percent. What is more than nothing stays visible."""
    return round(max(1.5, 100 * part / whole), 2) if part and whole else 0


def model_name(model: object, calls: Collection[Exchange] = ()) -> str:
    """A local server names its model by the path of a file. The last of `calls` may know a better name."""
    name = str(model)
    if not (name.startswith("/") or PureWindowsPath(name).drive):
        return name
    sent = next((call.sent for call in reversed(list(calls)) if not call.is_side), None)
    return sent.profile.name if sent else PureWindowsPath(name).name


def tone(status: str) -> str:
    return _TONES.get(status, "plain")


def indented(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)
