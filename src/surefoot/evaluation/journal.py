"""Outcomes: kept as they come, with a transcript of each, so that a run can resume, and added up."""

from __future__ import annotations

import hashlib
import json
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from surefoot.core import money
from surefoot.core.errors import StoreError

_Z = 1.959964


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """One attempt at one task. `problem` is empty if it was solved. `definition` changes with the task."""

    task: str
    kind: str
    status: str
    answer: str
    problem: str
    model_calls: int
    input_tokens: int
    output_tokens: int
    seconds: float
    interventions: dict[str, int] = field(default_factory=dict)
    lacked_tools: bool = False
    definition: str = ""
    cached_calls: int = 0
    cached_seconds: float = 0.0  # The part of `seconds` that cached replies took when they were made.
    cost: float | None = None  # US dollars. Cached replies count, as they do in the tokens.

    @property
    def solved(self) -> bool:
        return not self.problem

    @property
    def is_wrong_answer(self) -> bool:
        """It failed, and nothing told the caller so."""
        return self.status == "answered" and not self.solved


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]


def digest_files(paths: Iterable[Path]) -> str:
    """Changes with any of these files, or any Python file in these folders."""
    files = [file for path in paths for file in (sorted(path.rglob("*.py")) if path.is_dir() else [path])]
    return digest([(file.name, hashlib.sha256(file.read_bytes()).hexdigest()) for file in files])


class Journal:
    """The outcomes in NAME.jsonl that were made under `setup`. Those of other setups stay, unseen."""

    def __init__(self, folder: Path, name: str, setup: Mapping[str, Any]) -> None:
        self._file = folder / f"{name}.jsonl"
        self._setup, self._key = setup, digest(setup)
        self._transcripts = folder / f"{name}-{self._key}"
        self.outcomes: dict[str, Outcome] = {}
        with self._writing():  # A folder that cannot be written fails before any task runs.
            for made in reversed([self._transcripts, *self._transcripts.parents]):
                if not made.is_dir():
                    made.mkdir(mode=0o700, exist_ok=True)  # Transcripts hold the results of real tools.
            self._file.touch(mode=0o600)
            for row in rows(self._file):
                if digest(row["setup"]) == self._key:
                    self._apply(row)

    def transcript(self, task: str) -> Path:
        return self._transcripts / f"{task}.txt"

    def add(self, outcome: Outcome, transcript: str) -> None:
        with self._writing():
            self.transcript(outcome.task).write_text(transcript, encoding="utf-8", errors="replace")
        self._append({"outcome": asdict(outcome)})

    def forget(self, tasks: Iterable[str]) -> None:
        self._append({"forget": list(tasks)})

    def _apply(self, row: Mapping[str, Any]) -> None:
        for task in row.get("forget", ()):
            self.outcomes.pop(task, None)
        with suppress(KeyError, TypeError):
            self.outcomes[row["outcome"]["task"]] = Outcome(**row["outcome"])

    def _append(self, row: Mapping[str, Any]) -> None:
        with self._writing(), self._file.open("ab+") as file:
            file.seek(max(0, file.tell() - 1))
            start = b"" if file.read(1) in (b"", b"\n") else b"\n"  # A crash may have torn the last line.
            file.write(start + json.dumps({**row, "setup": self._setup}).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
        self._apply(row)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"Cannot keep results in {self._file.parent}: {error.strerror}. "
                "Name another folder with --results-dir."
            ) from error


def rows(file: Path) -> Iterator[dict[str, Any]]:
    """The whole lines of a journal, oldest first."""
    for line in file.read_bytes().splitlines():
        with suppress(ValueError):
            if isinstance(row := json.loads(line), dict) and "setup" in row:
                yield row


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
    ]
    if any(s.cached_calls for s in each):
        rows.append(["  from the cache", *(f"{s.cached_calls:,}" for s in each)])
    rows += [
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
