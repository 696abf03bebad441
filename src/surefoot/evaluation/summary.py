"""Adds outcomes up."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from surefoot.core import money
from surefoot.evaluation.journal import Outcome

_Z = 1.959964


def wilson(solved: float, total: int) -> tuple[float, float]:
    """The Wilson 95% interval of a share."""
    centre = solved + _Z**2 / 2
    spread = _Z * math.sqrt(solved * (total - solved) / total + _Z**2 / 4)
    low, high = ((centre + sign * spread) / (total + _Z**2) for sign in (-1, 1))
    return abs(round(low, 4)), round(high, 4)


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    solved: int
    total: int
    interval: tuple[float, float]
    distinct_tasks: int
    always_solved: int
    answered: int
    wrong_answers: int
    honest_failures: int
    cached_calls: int
    kinds: dict[str, dict[str, int]]
    model_calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    seconds: float
    interventions: dict[str, int]


def summarize(outcomes: Sequence[Outcome]) -> Summary:
    kinds: dict[str, dict[str, int]] = {}
    for outcome in outcomes:
        counts = kinds.setdefault(outcome.kind, {"solved": 0, "total": 0})
        counts["solved"] += outcome.solved
        counts["total"] += 1
    solved = sum(outcome.solved for outcome in outcomes)
    # Repeats of a task are not independent, so they do not narrow the interval.
    tasks = {outcome.task for outcome in outcomes}
    # A task whose calls were all refused has no cost, which must not make the sum unknown.
    billed = [o for o in outcomes if o.cost is not None or o.input_tokens or o.status != "error"]
    return Summary(
        solved=solved,
        total=len(outcomes),
        interval=wilson(solved * len(tasks) / len(outcomes), len(tasks)),
        distinct_tasks=len(tasks),
        always_solved=len(tasks - {outcome.task for outcome in outcomes if not outcome.solved}),
        answered=sum(outcome.status == "answered" for outcome in outcomes),
        wrong_answers=sum(outcome.is_wrong_answer for outcome in outcomes),
        honest_failures=sum(not (outcome.solved or outcome.is_wrong_answer) for outcome in outcomes),
        cached_calls=sum(outcome.cached_calls for outcome in outcomes),
        kinds=kinds,
        model_calls=sum(outcome.model_calls for outcome in outcomes),
        input_tokens=sum(outcome.input_tokens for outcome in outcomes),
        output_tokens=sum(outcome.output_tokens for outcome in outcomes),
        cost=money.total(outcome.cost for outcome in billed),
        seconds=round(sum(outcome.seconds for outcome in outcomes), 1),
        interventions=dict(sum((Counter(outcome.interventions) for outcome in outcomes), Counter[str]())),
    )


def table(columns: Mapping[str, Summary]) -> list[list[str]]:
    """Rows of cells, headings first, with a column for each summary."""
    each = list(columns.values())
    rows = [
        ["", *columns],
        ["Solved", *(f"{s.solved}/{s.total} ({s.solved / s.total:.0%})" for s in each)],
        ["95% interval", *(f"{s.interval[0]:.0%} to {s.interval[1]:.0%}" for s in each)],
    ]
    if any(s.total > s.distinct_tasks for s in each):
        rows.insert(2, ["Solved in every repeat", *(f"{s.always_solved}/{s.distinct_tasks}" for s in each)])
    for kind in dict.fromkeys(kind for s in each for kind in s.kinds):
        cells = ("{solved}/{total}".format(**s.kinds[kind]) if kind in s.kinds else "-" for s in each)
        rows.append([f"  {kind}", *cells])
    rows += [
        ["Answered, but wrong", *(f"{s.wrong_answers}/{s.answered}" for s in each)],
        ["Failed, and said so", *(str(s.honest_failures) for s in each)],
        ["Model calls", *(f"{s.model_calls:,}" for s in each)],
        *([["  from the cache", *(f"{s.cached_calls:,}" for s in each)]] * any(s.cached_calls for s in each)),
        ["Input tokens", *(f"{s.input_tokens:,}" for s in each)],
        ["Output tokens", *(f"{s.output_tokens:,}" for s in each)],
    ]
    if any(s.cost is not None for s in each):
        rows.append(["Cost", *("unknown" if s.cost is None else money.dollars(s.cost) for s in each)])
    rows.append(["Seconds per task", *(f"{s.seconds / s.total:.1f}" for s in each)])
    if kinds := sorted({kind for s in each for kind in s.interventions}):
        rows.append(["Interventions", *(str(sum(s.interventions.values())) for s in each)])
        rows += [[f"  {kind}", *(str(s.interventions.get(kind, 0)) for s in each)] for kind in kinds]
    return rows
