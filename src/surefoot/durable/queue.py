"""Starts, wakes, watches and cancels the workflows of one task queue."""

from __future__ import annotations

import asyncio
import hashlib
import time
from contextlib import suppress
from datetime import timedelta
from enum import Enum, auto

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import WorkflowExecutionStatus, WorkflowFailureError, WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from surefoot.core.errors import require
from surefoot.durable.connection import Connection
from surefoot.durable.workflow import WAKE, WORKFLOW

_PATIENCE = timedelta(seconds=20)
_TASK_TIMEOUT = timedelta(seconds=5)  # A takeover may wait out two workflow tasks that a frozen worker took.
_OPEN = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


class State(Enum):
    OPEN = auto()
    CANCELLING = auto()
    CLOSED = auto()


class Queue:
    def __init__(self, connection: Connection, queue: str) -> None:
        self._connection = connection
        self._queue = queue

    async def wake(self, session: str, news: str) -> None:
        """Signal the session's workflow, or start one. Temporal does either as one operation."""
        client = await self._connection.client()
        with self._connection.errors(f"Nothing is lost: submit session {session!r} again to go on."):
            await client.start_workflow(
                WORKFLOW,
                session,
                id=self._id(session),
                task_queue=self._queue,
                task_timeout=_TASK_TIMEOUT,
                start_signal=WAKE,
                start_signal_args=[news],
                rpc_timeout=_PATIENCE,
            )

    async def state(self, session: str) -> State:
        handle = await self._handle(session)
        with self._connection.errors():
            try:
                found = await handle.describe(rpc_timeout=_PATIENCE)
            except RPCError as error:
                if _is_about_the_workflow(error):
                    return State.CLOSED
                raise
        if found.status not in _OPEN:
            return State.CLOSED
        is_cancelling = found.raw_description.workflow_extended_info.cancel_requested
        return State.CANCELLING if is_cancelling else State.OPEN

    async def failure(self, session: str) -> str | None:
        """Why the session's closed workflow did not complete, if Temporal still knows."""
        handle = await self._handle(session)
        try:
            with suppress(RPCError):
                await handle.result(rpc_timeout=_PATIENCE)
        except WorkflowFailureError as failure:
            error: BaseException = failure
            while error.__cause__:
                error = error.__cause__
            return str(getattr(error, "message", error)).rstrip(".")
        return None

    async def is_open(self, session: str) -> bool:
        """Refuses one that is being cancelled, as it would end without reading any news."""
        state = await self._outlast_cancelling(session, seconds=3)  # It closes just after its outcome.
        require(
            state is not State.CANCELLING,
            f"Session {session!r} is still being cancelled, which takes a worker. Try again after that.",
        )
        return state is State.OPEN

    async def cancel(self, session: str) -> bool:
        if await self.state(session) is State.CLOSED:
            return False
        handle = await self._handle(session)
        with self._connection.errors():
            try:
                await handle.cancel(rpc_timeout=_PATIENCE)
            except RPCError as error:
                if not _is_about_the_workflow(error):  # It may have ended just now.
                    raise
        await self._outlast_cancelling(session, seconds=10)
        return True

    async def _outlast_cancelling(self, session: str, *, seconds: float) -> State:
        deadline = time.monotonic() + seconds
        while (state := await self.state(session)) is State.CANCELLING and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
        return state

    async def has_workers(self) -> bool:
        client = await self._connection.client()
        request = DescribeTaskQueueRequest(
            namespace=client.namespace,
            task_queue=TaskQueue(name=self._queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        with self._connection.errors():
            found = await client.workflow_service.describe_task_queue(request, retry=True, timeout=_PATIENCE)
        return bool(found.pollers)

    async def _handle(self, session: str) -> WorkflowHandle[object, object]:
        return (await self._connection.client()).get_workflow_handle(self._id(session))

    def _id(self, session: str) -> str:
        workflow_id = f"{self._queue}:{session}"
        if len(workflow_id.encode()) > 255:  # What a server on SQL can hold.
            return f"{self._queue}:{hashlib.sha256(session.encode()).hexdigest()}"
        return workflow_id


def _is_about_the_workflow(error: RPCError) -> bool:
    is_namespace = any("NamespaceNotFound" in item.type_url for item in error.grpc_status.details)
    return error.status is RPCStatusCode.NOT_FOUND and not is_namespace
