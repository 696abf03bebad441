"""Reads a JSON Lines file of tasks, submits them, and reports on each.

A task gets the same session on every reading, so the same command can be run again.
"""

from __future__ import annotations

import asyncio
import hashlib
import json
import re
import sys
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from surefoot.cli import terminal
from surefoot.cli.outcome import EXIT_ERROR, EXIT_FOR_STATUS, print_json, result_fields
from surefoot.core.ancestry import require_name
from surefoot.core.conversation import Conversation
from surefoot.core.errors import ConfigurationError, SurefootError, require
from surefoot.core.messages import Message
from surefoot.core.result import Result, Status
from surefoot.core.store import Store
from surefoot.durable import Fleet
from surefoot.durable.ledger import is_finished
from surefoot.harness.workspace.decoding import BinaryFileError, exact_encoding

MAX_BYTES = 100 * 2**20
_SHAPE = 'Write one task a line, like {"prompt": "Refund order 17"}.'

T = TypeVar("T")

_SUBMITTING, _WAITING = 16, 64  # Tasks at a time.
_SKIPPED, _SUBMITTED, _ERROR = "skipped", "submitted", "error"


@dataclass(frozen=True, slots=True)
class Task:
    line: int
    session: str
    prompt: str


def read_tasks(path: Path) -> list[Task]:
    """All of them, or an error for the first bad line."""
    tasks: dict[str, Task] = {}
    seen: Counter[str] = Counter()
    stem = "".join(filter(str.isprintable, path.stem))[:60]
    for number, line in enumerate(re.split(r"\r\n?|\n", _text(path)), 1):
        if not (line := line.strip().lstrip("\ufeff")):  # Files that were joined have a mark each.
            continue
        try:
            fields = _fields(line)
            session = _session(fields, stem, seen)
            if session in tasks:
                raise ValueError(f"line {tasks[session].line} has the same id or session. Change one.")
        except ValueError as problem:
            raise ConfigurationError(f"{path}, line {number}: {problem} Nothing was started.") from None
        tasks[session] = Task(number, session, fields["prompt"])
    require(tasks, f"{path} has no tasks. {_SHAPE}")
    return list(tasks.values())


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        require(len(data) <= MAX_BYTES, f"{path} is over {MAX_BYTES >> 20} MB. Split it.")
        return data.decode(exact_encoding(data), "replace")
    except BinaryFileError:
        raise ConfigurationError(f"{path} is not text. {_SHAPE}") from None
    except OSError as error:
        raise ConfigurationError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _fields(line: str) -> dict[str, Any]:
    if line.startswith("["):
        raise ValueError(f"it begins a JSON array. {_SHAPE}")
    try:
        value = json.loads(line)
    except (ValueError, RecursionError) as error:
        detail = f" ({error.msg}, column {error.colno})" if isinstance(error, json.JSONDecodeError) else ""
        raise ValueError(f"it is not JSON{detail}. {_SHAPE}") from None
    fields = {"prompt": value} if isinstance(value, str) else value
    prompt = fields.get("prompt", fields.get("task")) if isinstance(fields, dict) else None
    if not (isinstance(prompt, str) and prompt.strip()):
        raise ValueError(f'it has no "prompt" with text. {_SHAPE}')
    return {**fields, "prompt": prompt}


def _session(fields: dict[str, Any], stem: str, seen: Counter[str]) -> str:
    if (session := fields.get("session")) is None:
        if (name := fields.get("id")) is None:
            # Not the line's number, so that lines may be added and moved.
            digest = hashlib.sha256(fields["prompt"].encode(errors="surrogatepass")).hexdigest()[:16]
            seen[digest] += 1
            name = digest if seen[digest] == 1 else f"{digest}-{seen[digest]}"
        elif isinstance(name, float) and name.is_integer() and abs(name) < 2**53:
            name = int(name)  # As pandas writes a column that has gaps.
        session = f"{stem}-{name}" if type(name) in (str, int) and name != "" else None
    try:
        require_name(session)
    except ConfigurationError:
        raise ValueError("its id or session is no name. Use 1 to 190 printable characters.") from None
    return str(session)


class Batch:
    def __init__(self, fleet: Fleet, store: Store, tasks: Sequence[Task], *, as_json: bool) -> None:
        self._fleet, self._store, self._tasks, self._as_json = fleet, store, tasks, as_json
        self._starts: dict[Task, str | SurefootError] = {}

    async def submit(self) -> None:
        async for task, start in _each(self._tasks, self._start, _SUBMITTING, "Submitting"):
            self._starts[task] = start
        counts = Counter(self._starts.values())
        terminal.note(f"Submitted {counts[_SUBMITTED]}, and skipped {counts[_SKIPPED]} that had finished.")

    def report_starts(self) -> int:
        return _exit_code({self._print(task, start) for task, start in self._starts.items()})

    async def report_results(self) -> int:
        counts: Counter[str] = Counter()
        async for task, end in _each(self._tasks, self._end, _WAITING, "Finished"):
            counts[self._print(task, end)] += 1
        terminal.note(", ".join(f"{count} {status}" for status, count in counts.most_common()) + ".")
        return _exit_code(set(counts))

    async def _start(self, task: Task) -> str | SurefootError:
        log = Conversation(self._store, task.session)
        await log.catch_up()
        # Not only as the latest prompt: somebody may have gone on with the conversation.
        was_sent = Message.user(task.prompt) in log.messages
        if was_sent and await is_finished(log):
            return _SKIPPED
        try:
            await self._fleet.submit(None if was_sent else task.prompt, session=task.session)
        except ConfigurationError as error:  # About this task. A server's failure stops them all.
            return error
        return _SUBMITTED

    async def _end(self, task: Task) -> Result | SurefootError:
        if isinstance(refusal := self._starts[task], SurefootError):
            return refusal
        try:
            return await self._fleet.wait(task.session)
        except SurefootError as error:
            return error

    def _print(self, task: Task, end: Result | SurefootError | str) -> str:
        fields: dict[str, Any] = {"status": end}
        text = ""
        if isinstance(end, Result):
            fields, text = result_fields(end), end.text
        elif isinstance(end, SurefootError):
            text = str(end)
            fields = {"status": _ERROR, "error": {"type": type(end).__name__, "message": text}}
        if self._as_json:
            is_skipped = self._starts[task] == _SKIPPED
            print_json({"line": task.line, "session": task.session, **fields, "skipped": is_skipped})
        else:
            print(*filter(None, (task.session, fields["status"], terminal.one_line(text))), sep="\t")
        sys.stdout.flush()
        return str(fields["status"])


def _exit_code(statuses: set[str]) -> int:
    if _ERROR in statuses:
        return EXIT_ERROR
    return max((EXIT_FOR_STATUS[Status(status)] for status in statuses - {_SKIPPED, _SUBMITTED}), default=0)


async def _each(
    tasks: Sequence[Task], work: Callable[[Task], Awaitable[T]], at_once: int, verb: str
) -> AsyncIterator[tuple[Task, T]]:
    """In the file's order, while progress counts in any order."""
    slots = asyncio.Semaphore(at_once)
    with _progress(verb, len(tasks)) as advance:

        async def one(task: Task) -> T:
            async with slots:
                value = await work(task)
            advance()
            return value

        running = [asyncio.create_task(one(task)) for task in tasks]
        try:
            for task, job in zip(tasks, running, strict=True):
                yield task, await job
        finally:
            for job in running:
                job.cancel()
            await asyncio.gather(*running, return_exceptions=True)


@contextmanager
def _progress(verb: str, total: int) -> Iterator[Callable[[], None]]:
    """A bar on a terminal. Elsewhere, a line for each twentieth."""
    if sys.stderr.isatty():
        from rich import progress

        columns = (verb, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
        with progress.Progress(
            *columns, console=terminal.console(), transient=True, redirect_stdout=sys.stdout.isatty()
        ) as bar:
            row = bar.add_task(verb, total=total)
            yield lambda: bar.advance(row)
        return
    done = 0

    def advance() -> None:
        nonlocal done
        done += 1
        if done * 20 // total > (done - 1) * 20 // total:
            terminal.note(f"{verb} {done}/{total}")

    yield advance
