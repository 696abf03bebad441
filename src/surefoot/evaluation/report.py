"""The report of `surefoot eval`, as text and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from surefoot.evaluation.journal import table
from surefoot.evaluation.runner import Column

_NO_TOOLS = (
    "The server has no native tool calling for {}. With hardening off, a plain loop lists the tools in the "
    "prompt and reads well-formed calls, with no repair."
)
_MOST_TASKS_SHOWN = 10


def notes(columns: Sequence[Column]) -> Iterator[str]:
    """What a reader of the scores could otherwise take for the model's doing."""
    every = [outcome for column in columns for outcome in column.outcomes]
    if plain := [column.name for column in columns if any(item.lacked_tools for item in column.outcomes)]:
        yield _NO_TOOLS.format(", ".join(plain))
    if errors := [outcome.answer for outcome in every if outcome.status == "error"]:
        yield f"{len(errors)} of the runs ended in an error. The same command tries them again. {errors[0]}"
    if any("cut_off_answer" in outcome.interventions for outcome in every):
        yield "Hardening reports a cut-off answer as partial, which does not count. Raise --max-tokens."
    if any(outcome.cached_calls for outcome in every):
        yield "A reply from the cache counts with its first time and cost. --fresh asks the model again."


def as_json(columns: Sequence[Column], *, chosen: Column | None = None) -> dict[str, Any]:
    """`setup` and `hardening` are those of the first model, or of the strategy that tuning has chosen."""
    models = [
        {"name": name, "setup": group[0].setup, "hardening": {column.side: _run(column) for column in group}}
        for name, group in _by_model([chosen] if chosen else columns).items()
    ]
    report: dict[str, Any] = {"setup": models[0]["setup"], "hardening": models[0]["hardening"]}
    if len(models) > 1:
        report["models"] = models
    if chosen:
        report["strategies"] = [
            {"profile": column.changes, "chosen": column is chosen, **_run(column)} for column in columns
        ]
    return report


def _run(column: Column) -> dict[str, Any]:
    tasks = [
        {**asdict(outcome), "solved": outcome.solved, "repeat": repeat, "transcript": str(path)}
        for repeat, outcome, path in column.results()
    ]
    return {**asdict(column.summary), "tasks": tasks}


def _by_model(columns: Sequence[Column]) -> dict[str, list[Column]]:
    return {one.name: [column for column in columns if column.name == one.name] for one in columns}


def as_text(columns: Sequence[Column], remarks: Sequence[str]) -> str:
    models = _by_model(columns)
    is_one = len(models) == 1
    rows = table({str(number): column.summary for number, column in enumerate(columns)})
    rows[0] = ["", *(column.way.capitalize() for column in columns)]
    if not is_one:
        rows.insert(0, ["", *(column.name for column in columns)])
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    limits = "temperature {temperature:g}, {max_tokens} tokens a reply, {max_steps} steps a task"
    setup = columns[0].setup
    lines = [f"{setup['model']['name'] if is_one else ', '.join(models)}: {limits.format(**setup)}", ""]
    lines += ["   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    lines += [line for remark in remarks for line in ("", remark)]
    for name, group in models.items():
        lines += _details(group, "" if is_one else f", {name}")
    return "\n".join(lines)


def _details(columns: Sequence[Column], whose: str) -> Iterator[str]:
    if [column.side for column in columns] == ["off", "on"]:
        gains = dict.fromkeys(columns[0].plan.cases, 0)
        for off, on in zip(columns[0].outcomes, columns[1].outcomes, strict=True):
            gains[on.task] += on.solved - off.solved
        yield ""
        yield f"Gained by hardening{whose}: {_listed([task for task in gains if gains[task] > 0])}"
        yield f"Lost by hardening{whose}: {_listed([task for task in gains if gains[task] < 0])}"
    for column in columns:
        yield ""
        for folder in dict.fromkeys(path.parent for _, _, path in column.results()):
            yield f"Transcripts{whose}, {column.way}: {folder}"
        if failed := [outcome.task for outcome in column.outcomes if not outcome.solved]:
            yield f"Not solved: {_listed(failed)}"
        if wrong := [outcome.task for outcome in column.outcomes if outcome.is_wrong_answer]:
            yield f"Of those, answered but wrong: {_listed(wrong)}"


def _listed(tasks: Sequence[str]) -> str:
    names = list(dict.fromkeys(tasks))
    more = len(names) - _MOST_TASKS_SHOWN
    shown = ", ".join(names[:_MOST_TASKS_SHOWN]) or "none"
    return f"{shown} and {more} more" if more > 0 else shown


def misses(columns: Sequence[Column], *, min_solved: float | None, max_wrong: float | None) -> Iterator[str]:
    """The thresholds, in percent, that these columns do not meet."""
    for column in columns:
        s, who = column.summary, f"{column.name}, {column.way}"
        if min_solved is not None and s.solved * 100 < min_solved * s.total:
            yield f"{who}: {s.solved} of {s.total} solved is under --min-solved {min_solved:g}%."
        if max_wrong is not None and s.wrong_answers * 100 > max_wrong * s.answered:
            yield f"{who}: {s.wrong_answers} of {s.answered} wrong is over --max-wrong {max_wrong:g}%."
