"""The Fleet: one agent, run by any number of workers."""

from __future__ import annotations

import logging
import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from surefoot.agent import Agent, blueprint_of, session_name
from surefoot.core.conversation import Conversation
from surefoot.core.errors import ConflictError, import_extra, require
from surefoot.core.intake import Prompt, as_message
from surefoot.core.messages import Message
from surefoot.core.result import Decision, Result
from surefoot.core.store import MemoryStore
from surefoot.durable.ledger import Ledger, is_finished, latest_prompt, load_result, post

if TYPE_CHECKING:
    from temporalio.client import Client

_MAX_CONFLICTS = 10

logger = logging.getLogger("surefoot.durable")


class Fleet:
    """Runs an agent as Temporal workflows. Workers and submitters each make one, for the same agent.

    `temporal` is "HOST:PORT", or a connected client. `queue` is the task queue, "surefoot.NAME" after
    the agent's name. `tls_ca`, `tls_cert` and `tls_key` are PEM files. What is left out comes from
    TEMPORAL_ADDRESS, TEMPORAL_NAMESPACE, TEMPORAL_API_KEY and TEMPORAL_TLS*. It connects on first use.
    """

    def __init__(
        self,
        agent: Agent,
        *,
        temporal: str | Client | None = None,
        namespace: str | None = None,
        queue: str | None = None,
        api_key: str | None = None,
        tls: bool | None = None,
        tls_ca: str | os.PathLike[str] | None = None,
        tls_cert: str | os.PathLike[str] | None = None,
        tls_key: str | os.PathLike[str] | None = None,
    ) -> None:
        require(isinstance(agent, Agent), f"A fleet runs an Agent, not a {type(agent).__name__}.")
        require(
            not isinstance(agent.store, MemoryStore),
            "This agent keeps its conversations in memory, where no other process can read them. Give it "
            'store="postgresql://…", or store="sqlite:///runs.db" for workers on one machine.',
        )
        self.queue = f"surefoot.{agent.name}" if queue is None else queue
        require(
            isinstance(self.queue, str)
            and re.fullmatch(r"[^:\s](?:[^:]*[^:\s])?", self.queue)
            and self.queue.isprintable()
            and len(self.queue.encode()) <= 150,
            f"{self.queue!r} cannot name a task queue. Give a queue of 1 to 150 bytes, without a colon.",
        )
        import_extra("temporalio", "temporal")
        from surefoot.durable.client import Connection, Queue

        self._agent = agent
        self._connection = Connection(
            temporal, namespace=namespace, api_key=api_key, tls=tls, ca=tls_ca, cert=tls_cert, key=tls_key
        )
        self._queue = Queue(self._connection, self.queue)

    async def work(self, *, concurrency: int = 32, drain_timeout: float = 30, deps: Any = None) -> None:
        """Be a worker, for up to `concurrency` steps at a time. Tools get `deps`.

        Cancel it to stop. The steps in progress then have `drain_timeout` seconds to end.
        """
        from surefoot.durable.worker import worker_for

        require(type(concurrency) is int and concurrency >= 1, "concurrency must be a whole number above 0.")
        require(
            isinstance(drain_timeout, int | float) and 0 <= drain_timeout < math.inf,
            "drain_timeout must be 0 or more seconds.",
        )
        await self._queue.has_workers()  # A wrong address, key or namespace fails here, with a remedy.
        await self._agent.store.inbox(self.queue)  # And so does a wrong store, before it takes any step.
        client = await self._connection.client()
        async with self._agent:
            with self._connection.errors():
                worker = worker_for(
                    self._agent,
                    client,
                    queue=self.queue,
                    deps=deps,
                    concurrency=concurrency,
                    drain=drain_timeout,
                )
                logger.info("Working on queue %s at %s", self.queue, self._connection.address)
                await worker.run()

    async def submit(
        self,
        prompt: Prompt | None = None,
        *,
        session: str | None = None,
        decisions: Sequence[Decision] = (),
        results: Mapping[str, Any] | None = None,
    ) -> str:
        """Hand a run to the workers, and return its session. Without a prompt, resume `session`.

        It is safe to repeat: a prompt that equals the session's latest one is not sent again.
        """
        session = session_name(session, prompt)
        message = None if prompt is None else as_message(prompt)
        require(
            message is None or not (decisions or results),
            "A new prompt drops the calls that wait. Give decisions= or results= without one.",
        )
        await self._connection.client()
        log = await self._post(session, message, decisions, results or {})
        if not await is_finished(log):
            if decisions:
                news = "decisions"
            elif results:
                news = "results"
            else:
                news = "prompt" if message else "resume"
            await self._queue.wake(session, news)
        return session

    async def wait(self, session: str) -> Result:
        """Wait until the run ends or needs the caller. Raises the run's error, or `RunCancelled`."""
        from surefoot.durable.client import Watch

        outcome = await Watch(self._agent.store, self._queue, session_name(session, None)).outcome()
        result = load_result(outcome, session)
        typed = blueprint_of(self._agent).output
        # The store holds JSON, and the caller expects the type.
        return typed.typed(result) if typed else result

    async def run(
        self,
        prompt: Prompt | None = None,
        *,
        session: str | None = None,
        decisions: Sequence[Decision] = (),
        results: Mapping[str, Any] | None = None,
    ) -> Result:
        """`submit`, then `wait`. If the caller leaves, the run goes on."""
        return await self.wait(
            await self.submit(prompt, session=session, decisions=decisions, results=results)
        )

    async def send(self, message: Prompt, *, session: str) -> None:
        """Add a message. A run under way sees it before its next model call; else it starts one."""
        await self._connection.client()
        await self._queue.is_open(session_name(session, None))
        await self._agent.send(message, session=session)
        await self._post(session, None, (), {})
        await self._queue.wake(session, "message")

    async def cancel(self, session: str) -> bool:
        """Stop a run, and wait briefly until a worker has done so. False if none was under way."""
        return await self._queue.cancel(session_name(session, None))

    async def _post(
        self, session: str, prompt: Message | None, decisions: Sequence[Decision], results: Mapping[str, Any]
    ) -> Conversation:
        conflicts, hide_errors = 0, blueprint_of(self._agent).tool_options.hide_errors
        while True:
            log = Conversation(self._agent.store, session)
            await log.catch_up()
            is_open = bool(log.entries) and await self._queue.is_open(session)
            if is_open and prompt not in (None, latest_prompt(log)):
                require(
                    log.view(Ledger).outcome,
                    f"Session {session!r} is busy with another prompt. Wait for it, send it a message, "
                    "or cancel it.",
                )
            try:
                await post(log, prompt, decisions, results, hide_errors=hide_errors)
                return log
            except ConflictError:
                if (conflicts := conflicts + 1) == _MAX_CONFLICTS:
                    raise


async def has_workers(fleet: Fleet) -> bool:
    """Whether one has polled lately. That makes a hint for the command line, but no health check."""
    return await fleet._queue.has_workers()
