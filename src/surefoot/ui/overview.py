"""Counts the latest runs for the charts. Each figure carries the address of the list of its runs."""

from __future__ import annotations

import bisect
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from surefoot.core import money
from surefoot.core.inspection import FAILED, Summary
from surefoot.core.result import Status
from surefoot.core.store import SessionInfo
from surefoot.stores.search import ANY
from surefoot.ui.addresses import Address, time_filter

MOST_RUNS = 1000
_MOST_COLUMNS = 36
_SPANS = {
    "5 minutes": timedelta(minutes=5),
    "hour": timedelta(hours=1),
    "6 hours": timedelta(hours=6),
    "day": timedelta(days=1),
    "week": timedelta(weeks=1),
    "30 days": timedelta(days=30),
}


@dataclass(frozen=True, slots=True)
class Figure:
    label: str
    runs: int
    link: str
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Period:
    label: str
    runs: int
    failed: int
    cost: float | None  # Of the runs whose price is known.
    link: str


class Overview:
    """`runs` are the latest first. If `is_cut`, older ones pass the filters too, and links leave them out."""

    def __init__(
        self, runs: Sequence[tuple[SessionInfo, Summary]], address: Address, *, is_cut: bool
    ) -> None:
        self.is_cut = is_cut
        self.count = len(runs)
        self.oldest, self.latest = runs[-1][0].updated, runs[0][0].updated
        self._runs = runs
        self._summaries = [summary for _, summary in runs]
        # An address holds a time to the microsecond, and rounding must not lose the oldest run.
        self._address = address.changed(since=time_filter(self.oldest - 2e-6)) if is_cut else address
        self._query = self._address.query()
        self.link = self._address.link("/")
        self.cost = _known_cost(self._summaries)
        self.unpriced = sum(bool(one.charges) and one.cost is None for one in self._summaries)

    def totals(self) -> list[Figure]:
        statuses = Counter(summary.status for summary in self._summaries)
        mended = sum(bool(summary.interventions) for summary in self._summaries)
        broken = sum(bool(summary.tool_errors) for summary in self._summaries)
        return [
            self._figure("Answered", statuses[Status.ANSWERED], status=Status.ANSWERED),
            self._figure("Failed", statuses[FAILED], status=FAILED),
            self._figure("With interventions", mended, intervention=self._query.intervention or ANY),
            self._figure("With a failed tool", broken, tool_error=self._query.tool_error or ANY),
        ]

    def endings(self) -> list[Figure]:
        counts = Counter(summary.status for summary in self._summaries)
        return [self._figure(status, runs, status=status) for status, runs in counts.most_common()]

    def interventions(self) -> list[Figure]:
        counts = Counter(pair for summary in self._summaries for pair in dict.fromkeys(summary.interventions))
        # A list takes one kind and one model, so a filter on either rules out the figures of the others.
        return [
            self._figure(kind, runs, model, intervention=kind, model=model)
            for (kind, model), runs in counts.most_common()
            if self._query.intervention in ("", ANY, kind) and self._query.model in ("", model)
        ]

    def failing_tools(self) -> list[Figure]:
        counts: Counter[str] = Counter()
        errors: dict[str, Counter[str]] = {}
        for summary in self._summaries:
            counts.update({tool: 1 for tool, _ in summary.tool_errors})
            for tool, error in summary.tool_errors:
                errors.setdefault(tool, Counter())[error] += 1
        return [
            self._figure(
                tool, runs, ", ".join(error for error, _ in errors[tool].most_common(2)), tool_error=tool
            )
            for tool, runs in counts.most_common()
            if self._query.tool_error in ("", ANY, tool)
        ]

    def periods(self) -> tuple[str, list[Period]]:
        """How long a period is, and the runs that were last updated in each."""
        name, span = _span_for(self.latest - self.oldest)
        oldest = datetime.fromtimestamp(self.oldest)
        midnight = oldest.replace(hour=0, minute=0, second=0, microsecond=0)
        edges = [midnight + (oldest - midnight) // span * span]
        while edges[-1].timestamp() <= self.latest:
            edges.append(edges[-1] + span)
        times = [edge.timestamp() for edge in edges]
        groups: list[list[Summary]] = [[] for _ in edges[1:]]
        for info, summary in self._runs:
            groups[bisect.bisect_right(times, info.updated) - 1].append(summary)

        periods = []
        for edge, (start, end), group in zip(edges, itertools.pairwise(times), groups, strict=False):
            bounds = {"since": time_filter(start)} if start > self._query.since else {}
            bounds |= {"until": time_filter(end)} if end < self._query.until else {}
            label = f"{edge:%b} {edge.day}" + (f", {edge:%H:%M}" if span < _SPANS["day"] else "")
            failed = sum(summary.status == FAILED for summary in group)
            link = self._address.link("/", **bounds)
            periods.append(Period(label, len(group), failed, _known_cost(group), link))
        return name, periods

    def _figure(self, label: str, runs: int, detail: str = "", **filters: str) -> Figure:
        return Figure(label, runs, self._address.link("/", **filters), detail)


def _known_cost(summaries: Sequence[Summary]) -> float | None:
    return money.total(cost for summary in summaries if (cost := summary.cost) is not None)


def _span_for(seconds: float) -> tuple[str, timedelta]:
    for name, span in _SPANS.items():
        if seconds < span.total_seconds() * _MOST_COLUMNS:
            return name, span
    days = int(seconds / 86_400 / _MOST_COLUMNS) + 1
    return f"{days} days", timedelta(days=days)
