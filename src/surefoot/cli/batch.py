"""Submits a file's tasks, and reports on each."""

from __future__ import annotations

import asyncio
import sys
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from surefoot.cli import exits, terminal
from surefoot.cli.report import print_json, result_fields
from surefoot.cli.task_file import Task
from surefoot.core.conversation import Conversation
from surefoot.core.errors import ConfigurationError, SurefootError
from surefoot.core.messages import Message
from surefoot.core.result import Result, Status
from surefoot.core.store import Store
from surefoot.durable import Fleet
from surefoot.durable.ledger import is_finished

T = TypeVar("T")

_SUBMITTING, _WAITING = 16, 64  # Tasks at a time.
_SKIPPED, _SUBMITTED, _ERROR = "skipped", "submitted", "error"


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
        return exits.ERROR
    return max((exits.FOR_STATUS[Status(status)] for status in statuses - {_SKIPPED, _SUBMITTED}), default=0)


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
