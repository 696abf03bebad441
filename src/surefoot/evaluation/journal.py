"""Keeps outcomes as they come, so that a run can resume, and a transcript of each."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from surefoot.core.errors import StoreError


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
