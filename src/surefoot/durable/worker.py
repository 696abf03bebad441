"""A Temporal worker for one agent, and its activities.

Any attempt may be a repeat, and an earlier one may still be running somewhere. That one is shut out of the
store once a later one has taken over.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from importlib.metadata import version
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from surefoot.agent import Agent, step_on
from surefoot.core.conversation import Conversation, ConversationCache
from surefoot.core.errors import ConflictError, ModelError, StoreError, SurefootError
from surefoot.durable import ledger
from surefoot.durable.errors import RunCancelled
from surefoot.durable.ledger import TAKEOVER, Attempt, Ledger
from surefoot.durable.workflow import CANCEL, MAX_ATTEMPTS, RUNNING, STEP, TAKEOVER_SUFFIX, Run
from surefoot.policies import RateLimitExceeded
from surefoot.policies.shared import Unavailable

HEARTBEAT_SECONDS = 2
MAX_FAILURES = 5  # Tries at a step that raises an error which may pass.
MAX_TRIES = 10  # Tries in all, as a step may be what kills its workers.
_HOLD_SECONDS = 3600  # How long a result is held for a store that is down.
_LONGEST_DELAY = 600

logger = logging.getLogger("surefoot.durable")

_SUPERSEDED = "A later attempt has taken over."


def worker_for(
    agent: Agent, client: Client, *, queue: str, deps: Any, concurrency: int, drain: float
) -> Worker:
    steps = Steps(agent, deps=deps, concurrency=concurrency)
    return Worker(
        client,
        task_queue=queue,
        build_id=f"surefoot-{version('surefoot')}",  # The default hashes every module, which takes seconds.
        workflows=[Run],
        activities=[steps.step, steps.cancel],
        max_concurrent_activities=concurrency,
        graceful_shutdown_timeout=timedelta(seconds=drain),
        # A step hears of its cancellation only in the answer to a heartbeat.
        max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_SECONDS),
        # Each poll that a frozen worker left open swallows a task, which then has to time out.
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
    )


class _Again(Exception):
    """The step failed, and deserves another try."""

    def __init__(self, error: Exception) -> None:
        super().__init__(_described(error))
        self.error = error


class Steps:
    def __init__(self, agent: Agent, *, deps: Any, concurrency: int) -> None:
        self._agent = agent
        self._deps = deps
        self._logs = ConversationCache(agent.store)
        self._logs.SIZE = max(self._logs.SIZE, 4 * concurrency)  # More runs take turns here than run at once.

    @activity.defn(name=STEP)
    async def step(self, session: str) -> str:
        return await self._attempt(self._step, session)

    @activity.defn(name=CANCEL)
    async def cancel(self, session: str) -> str:
        return await self._attempt(self._cancel, session)

    async def _attempt(self, work: Callable[[str, Attempt], Awaitable[str]], session: str) -> str:
        """Errors may quote a conversation, so Temporal learns only their type, unless the store failed."""
        beating = asyncio.create_task(_beat())
        try:
            status = await work(session, current_attempt())
        except _Again as again:
            logger.warning("%s: will try again after %s", session, again)
            raise _failure(again.error, "The step failed. See the worker's log.") from None
        except ConflictError as error:
            logger.warning("%s: dropped a step, as someone else wrote first.", session)
            raise _failure(error, "Someone else wrote first.") from None
        except StoreError as error:
            logger.warning("%s: %s", session, error)
            is_final = activity.info().attempt >= 3 and await self._is_unreadable(session)
            raise _failure(error, str(error), is_final=is_final) from None
        finally:
            beating.cancel()
        if status != RUNNING:
            logger.info("%s: %s", session, status)
        return status

    async def _step(self, session: str, attempt: Attempt) -> str:
        async with self._logs.open(session) as log:
            book = await claim(log, attempt, must_fence=attempt.number > 1)
            if status := book.status_from(attempt):
                return status  # It was stored, and the acknowledgement was lost.
            tries = book.tries(attempt)
            if tries > MAX_TRIES:
                return await _conclude(log, attempt, ledger.dump_failure(_too_many_tries()))
            try:
                return await self._advance(log, attempt, may_retry=tries < MAX_FAILURES)
            except (_Again, ConflictError):
                raise
            except StoreError as error:
                await self._rescue(log)
                if tries < MAX_FAILURES or not await self._store_answers(session):
                    raise
                failure: Exception = error
            except Exception as error:
                if tries < MAX_FAILURES and _may_pass(error):
                    raise _Again(error) from None
                failure = error
        return await self._fail(session, attempt, failure)

    async def _advance(self, log: Conversation, attempt: Attempt, *, may_retry: bool) -> str:
        result = await step_on(self._agent, log, self._deps)
        if result is None:
            return RUNNING
        outcome = ledger.dump_result(result, has_ended=log.turn.ending is not None)
        if outcome["cut_short"] and may_retry and result.error and _may_pass(result.error):
            raise _Again(result.error)
        return await _conclude(log, attempt, outcome)

    async def _fail(self, session: str, attempt: Attempt, error: Exception) -> str:
        is_ours = isinstance(error, SurefootError)
        logger.error("%s: %s", session, _described(error), exc_info=None if is_ours else error)
        if not isinstance(error, SurefootError):
            error = SurefootError(f"{_described(error)} (The worker's log has the traceback.)")
        async with self._logs.open(session) as log:  # Afresh, without what the failed step left unsaved.
            await claim(log, attempt, must_fence=False)
            return await _conclude(log, attempt, ledger.dump_failure(error))

    async def _cancel(self, session: str, attempt: Attempt) -> str:
        async with self._logs.open(session) as log:
            book = await claim(log, attempt, must_fence=True)
            if log.turn.ending is not None and book.outcome and not await log.store.inbox(session):
                return str(book.outcome["status"])  # Too late: it has ended.
            error = RunCancelled(f"Run {session!r} was cancelled. To resume it, submit that session again.")
            await _conclude(log, attempt, ledger.dump_failure(error))
            return "cancelled"

    async def _rescue(self, log: Conversation) -> None:
        """Hold a reply or a result until the store is back. Otherwise its outcome would be unknown."""
        if log.is_saved or log.entries[-1].kind not in ("reply", "result"):
            return
        deadline = time.monotonic() + _HOLD_SECONDS
        while not await self._store_answers(log.session) and time.monotonic() < deadline:
            logger.warning("%s: holding a %s until the store is back.", log.session, log.entries[-1].kind)
            await asyncio.sleep(1)
        try:
            await log.flush()
        except StoreError as error:
            logger.warning("%s: %s", log.session, error)

    async def _store_answers(self, session: str) -> bool:
        try:
            await self._agent.store.inbox(session)
        except StoreError:
            return False
        return True

    async def _is_unreadable(self, session: str) -> bool:
        """The store is up, and yet the conversation is missing or damaged. Waiting does not mend that."""
        if not await self._store_answers(session):
            return False
        try:
            async with self._logs.open(session) as log:
                return not (log.entries or await log.store.inbox(session))
        except StoreError:
            return await self._store_answers(session)


async def _conclude(log: Conversation, attempt: Attempt, outcome: dict[str, Any]) -> str:
    by = {"by": list(attempt[:2])}
    if {**(log.view(Ledger).outcome or {}), **by} != outcome | by:  # A needless wake-up adds nothing.
        log.add(ledger.OUTCOME, outcome | by)
        await log.flush()
    return str(outcome["status"])


async def _beat() -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS / 2)
        activity.heartbeat()


def _may_pass(error: Exception) -> bool:
    if isinstance(error, ModelError):
        return error.retryable
    if isinstance(error, RateLimitExceeded):
        return error.retry_after is not None
    # What an extension raises may be a bug, or a server of its own that is restarting.
    return isinstance(error, Unavailable) or not isinstance(error, SurefootError)


def _failure(error: Exception, message: str, *, is_final: bool = False) -> ApplicationError:
    seconds = getattr(error, "retry_after", None)
    is_told = isinstance(seconds, int | float) and seconds > 1
    return ApplicationError(
        message,
        type=type(error).__name__,
        non_retryable=is_final,
        next_retry_delay=timedelta(seconds=min(seconds or 0, _LONGEST_DELAY)) if is_told else None,
        category=ApplicationErrorCategory.BENIGN,  # It has been logged, in one line.
    )


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _too_many_tries() -> SurefootError:
    return SurefootError(
        f"One step was begun {MAX_TRIES} times and never ended. Look for a tool that kills its worker or "
        "blocks the event loop, then submit the session again."
    )


def current_attempt() -> Attempt:
    """A takeover is a new activity to Temporal, but here it counts as more tries at the old one."""
    info = activity.info()
    original = info.activity_id.removesuffix(TAKEOVER_SUFFIX)
    earlier = 0 if original == info.activity_id else MAX_ATTEMPTS
    return Attempt(str(info.workflow_run_id), int(original), earlier + info.attempt)


async def claim(log: Conversation, attempt: Attempt, *, must_fence: bool) -> Ledger:
    """A takeover entry stops an earlier attempt either way: it reads the entry, or its append conflicts."""
    if not (log.entries or await log.store.inbox(log.session)):
        raise StoreError(
            f"The worker's store has no conversation {log.session!r}. Give workers and submitters the "
            "same store, and give each agent a name of its own."
        )
    if log.view(Ledger).is_superseded(attempt):
        raise ConflictError(_SUPERSEDED)
    if must_fence:
        log.add(TAKEOVER, attempt._asdict())
        await log.flush()
    return log.view(Ledger)
