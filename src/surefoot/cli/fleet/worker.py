"""`surefoot worker`: takes steps of an agent's runs, until it is told to stop."""

from __future__ import annotations

import asyncio
import logging
import os
import re
import signal
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Annotated, Any

import typer

from surefoot.cli import terminal
from surefoot.cli.fleet.connection import AgentName, FleetOptions, open_fleet
from surefoot.cli.options import with_agent_options
from surefoot.cli.outcome import EXIT_ERROR, EXIT_INTERRUPTED
from surefoot.models.keys import redact

Concurrency = Annotated[int, typer.Option(min=1, help="Steps at a time.")]
Drain = Annotated[float, typer.Option(min=0, help="Seconds that steps get to end after SIGTERM or Ctrl-C.")]

_GOODBYE_SECONDS = 10  # Beyond the drain, for telling Temporal, which may be down.
_REPEAT_SECONDS = 30

logger = logging.getLogger("surefoot.durable")


@with_agent_options
def worker(
    agent: AgentName, *, options: FleetOptions, concurrency: Concurrency = 32, drain_timeout: Drain = 30
) -> int:
    """Run an agent's submitted tasks. Start as many workers as you need."""
    loaded, fleet = open_fleet(agent, options)
    _log_to_stderr()
    if loaded.name == "agent" and options.queue is None:
        logger.warning("Agents without a name share one queue. If you have several, give each a name=.")
    asyncio.run(
        _until_signalled(fleet.work(concurrency=concurrency, drain_timeout=drain_timeout), drain_timeout)
    )
    return 0


async def _until_signalled(work: Coroutine[Any, Any, None], drain: float) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.create_task(work)

    def leave(code: int) -> None:
        logger.warning("Stopped at once. Other workers take over the steps in progress.")
        os._exit(code)  # The same as a crash, which a run survives.

    def stop() -> None:
        if task.cancelling():
            leave(EXIT_INTERRUPTED)
        logger.info("Stopping. Steps in progress have %g s to end.", drain)
        task.cancel()
        loop.call_later(drain + _GOODBYE_SECONDS, leave, EXIT_ERROR)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop))
    with suppress(asyncio.CancelledError):
        await task


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        is_ours = record.name.startswith("surefoot")
        text = f"{self.formatTime(record)} {'' if is_ours else 'Temporal: '}"
        text += terminal.one_line(record.getMessage(), 1000 if is_ours else 200)
        if record.exc_info and is_ours:
            text += "\n" + terminal.inert(self.formatException(record.exc_info))
        elif record.exc_info:
            text += f": {terminal.one_line(repr(record.exc_info[1]), 200)}"
        return redact(text, [os.environ.get("TEMPORAL_API_KEY", "").strip()])


class _Unrepeated(logging.Filter):
    """While Temporal is down, its library complains of every poll and heartbeat."""

    def __init__(self) -> None:
        super().__init__()
        self._said: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        topic, now = re.sub(r"\S*\d.*", "", str(record.msg))[:80], time.monotonic()
        if record.name.startswith("temporalio"):
            if now < self._said.get(topic, now - _REPEAT_SECONDS) + _REPEAT_SECONDS:
                return False
            self._said[topic] = now
        return True


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines())
    handler.addFilter(_Unrepeated())
    for name, level in (("surefoot.durable", logging.INFO), ("temporalio", logging.WARNING)):
        log = logging.getLogger(name)
        log.addHandler(handler)
        log.setLevel(level)
        log.propagate = False
