"""The workflow: one activity per step, until the run ends. It sees a session's name and a status, no more.

Running workflows are replayed against this code, so its names and the order of its commands are permanent.
Put any change to them behind `workflow.patched()`. The histories in tests/durable/ check that.
"""

from __future__ import annotations

import asyncio
from dataclasses import replace
from datetime import timedelta

from temporalio import workflow
from temporalio.common import Priority, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, TimeoutError, is_cancelled_exception

WORKFLOW, STEP, CANCEL, WAKE = "surefoot.run", "surefoot.step", "surefoot.cancel", "wake"
RUNNING, FAILED = "running", "error"
TAKEOVER_SUFFIX = "-takeover"  # After the id of an activity whose worker fell silent.
HEARTBEAT_TIMEOUT = timedelta(seconds=8)
MAX_ATTEMPTS = 400
STEPS_PER_HISTORY = 100
_WAITING = ("needs_approval", "needs_results")
# An hour or more, for a store that is down. The activity gives up sooner on anything else.
_RETRY = RetryPolicy(maximum_interval=timedelta(seconds=10), maximum_attempts=MAX_ATTEMPTS)
_UNTIL_SILENT = replace(_RETRY, non_retryable_error_types=["TemporalTimeout:Heartbeat"])
_URGENT = Priority(priority_key=1)  # A server without priorities ignores it.
_LONGEST_STEP = timedelta(days=30)  # Temporal insists on one. Models and tools have their own limits.


# The sandbox would import Surefoot again for each run, to guard code that calls nothing but Temporal.
@workflow.defn(name=WORKFLOW, sandboxed=False)
class Run:
    def __init__(self) -> None:
        self._has_news = False

    @workflow.signal(name=WAKE)
    def wake(self, news: str = "") -> None:
        """The store has something new. `news` names its kind, for whoever reads the history."""
        self._has_news = True

    @workflow.run
    async def run(self, session: str) -> str:
        try:
            return await self._steps(session)
        except (asyncio.CancelledError, ActivityError) as error:
            if is_cancelled_exception(error):
                await _activity(CANCEL, session, priority=_URGENT)
            raise

    async def _steps(self, session: str) -> str:
        for _ in range(STEPS_PER_HISTORY):
            self._has_news = False  # The step reads the store after this, so it sees what was announced.
            status = await _step(session)
            if status in _WAITING:
                await workflow.wait_condition(lambda: self._has_news)
            elif status != RUNNING and not self._has_news:
                if status == FAILED:
                    raise ApplicationError("The run failed. Its conversation has the error.")
                return status
            if workflow.info().is_continue_as_new_suggested():
                break
        workflow.continue_as_new(session)


async def _step(session: str) -> str:
    """Temporal's own retry would put a dead worker's step behind every step that waits."""
    try:
        return await _activity(STEP, session, retry=_UNTIL_SILENT)
    except ActivityError as error:
        if not isinstance(error.cause, TimeoutError):
            raise
        takeover = error.activity_id + TAKEOVER_SUFFIX
    return await _activity(STEP, session, priority=_URGENT, activity_id=takeover)


async def _activity(
    name: str,
    session: str,
    *,
    retry: RetryPolicy = _RETRY,
    priority: Priority = Priority.default,
    activity_id: str | None = None,
) -> str:
    status: str = await workflow.execute_activity(
        name,
        session,
        start_to_close_timeout=_LONGEST_STEP,
        heartbeat_timeout=HEARTBEAT_TIMEOUT,
        retry_policy=retry,
        priority=priority,
        activity_id=activity_id,
    )
    return status
