"""The caller's side of Temporal: connecting, starting and cancelling workflows, and waiting for a run.

Temporal's failures become errors with a remedy and without the key.
"""

from __future__ import annotations

import asyncio
import hashlib
import logging
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from enum import Enum, auto
from pathlib import Path
from typing import Any, TypeAlias

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError, WorkflowHandle
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from surefoot.core.errors import ConfigurationError, StoreError, require
from surefoot.core.store import Store
from surefoot.durable.errors import TemporalError
from surefoot.durable.ledger import Ledger
from surefoot.durable.workflow import WAKE, WORKFLOW
from surefoot.models.keys import checked_key, redact
from surefoot.stores.family import unknown

File: TypeAlias = str | os.PathLike[str] | None

_CONNECT_SECONDS = 15
_KEY = "Check TEMPORAL_API_KEY, the client certificate and the namespace."
_REMEDIES = {
    RPCStatusCode.UNAUTHENTICATED: _KEY,
    RPCStatusCode.PERMISSION_DENIED: _KEY,
    RPCStatusCode.NOT_FOUND: "Check the namespace.",
    RPCStatusCode.RESOURCE_EXHAUSTED: "Try again later.",
}
_UNREACHABLE = "Check the address and the TLS settings, and that the server is running."

_PATIENCE = timedelta(seconds=20)
_TASK_TIMEOUT = timedelta(seconds=5)  # A takeover may wait out two workflow tasks that a frozen worker took.
_OPEN = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)

_OUTAGE_SECONDS = 3600  # As long as the workers wait for the store.
_CHECK_SECONDS = 3

logger = logging.getLogger("surefoot.durable")


class Connection:
    """What is not given comes from Temporal's own environment variables."""

    def __init__(
        self,
        target: object,
        *,
        namespace: str | None,
        api_key: str | None,
        tls: bool | None,
        ca: File,
        cert: File,
        key: File,
    ) -> None:
        self._client: Client | None = None
        self._settings: dict[str, Any] = {}
        if isinstance(target, Client):
            require(
                all(setting is None for setting in (namespace, api_key, tls, ca, cert, key)),
                "A Temporal client brings its own namespace, key and TLS settings. Leave them out.",
            )
            self._client, self.address = target, target.service_client.config.target_host
            return
        require(tls is not False or not (ca or cert or key), "Certificates need TLS. Do not turn it off.")
        api_key = os.environ.get("TEMPORAL_API_KEY") if api_key is None else api_key
        given = {
            "TEMPORAL_ADDRESS": _address(target),
            "TEMPORAL_NAMESPACE": namespace,
            "TEMPORAL_API_KEY": api_key and checked_key(api_key),
            "TEMPORAL_TLS": None if tls is None else str(bool(tls)).lower(),
            "TEMPORAL_TLS_SERVER_CA_CERT_PATH": _pem(ca),
            "TEMPORAL_TLS_CLIENT_CERT_PATH": _pem(cert),
            "TEMPORAL_TLS_CLIENT_KEY_PATH": _pem(key),
        }
        self._settings = _settings({name: value for name, value in given.items() if value is not None})
        self.address = self._settings["target_host"]

    async def client(self) -> Client:
        if self._client is None:
            with self.errors():
                async with asyncio.timeout(_CONNECT_SECONDS):
                    self._client = await Client.connect(**self._settings)
        return self._client

    @contextmanager
    def errors(self, advice: str = "") -> Iterator[None]:
        try:
            yield
        except (RPCError, RuntimeError, ValueError, TimeoutError) as error:
            cause, remedy = _explained(error, self._settings.get("api_key") or "")
            raise TemporalError(
                f"Cannot use Temporal at {self.address} ({cause}). {remedy} {advice}".strip()
            ) from None


def _address(target: object) -> str:
    address = os.environ.get("TEMPORAL_ADDRESS") or "localhost:7233" if target is None else target
    shape = r"(?:[A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})"
    match = re.fullmatch(shape, address) if isinstance(address, str) else None
    # It is not repeated, as a URL may hold a password.
    require(
        match and 0 < int(match[1]) < 65536, "Write Temporal's address as HOST:PORT, like localhost:7233."
    )
    return str(address)


def _pem(file: File) -> str | None:
    if file is None:
        return None
    require("-----BEGIN" not in str(file), "Give the path of a PEM file, not its content.")
    path = Path(file).expanduser()
    require(os.path.isfile(path), f"There is no file {path}. Check the path.")
    return str(path)


def _settings(given: dict[str, str]) -> dict[str, Any]:
    variables = {name: value for name, value in (os.environ | given).items() if name.startswith("TEMPORAL_")}
    try:
        # Not Temporal's profile file: its key belongs to its own address, and would be sent to this one.
        settings = ClientConfig.load_client_connect_config(
            disable_file=True, override_env_vars={name: value for name, value in variables.items() if value}
        )
    except (OSError, RuntimeError, ValueError) as error:
        raise ConfigurationError(f"Cannot read Temporal's TLS settings: {error}.") from None
    tls = settings.get("tls")
    if tls and tls is not True:
        require(
            bool(tls.client_cert) == bool(tls.client_private_key),
            "A client certificate and its private key go together. Give both.",
        )
        for content in filter(None, (tls.server_root_ca_cert, tls.client_cert, tls.client_private_key)):
            require(b"-----BEGIN" in content, "A certificate or key is not PEM text. Convert it to PEM.")
    return dict(settings)


def _explained(error: BaseException, key: str) -> tuple[str, str]:
    while error.__cause__:
        error = error.__cause__
    text = redact(str(error), [key])
    if isinstance(error, RPCError):
        return _short(text), _REMEDIES.get(error.status, _UNREACHABLE)
    # While connecting, the SDK gives only its Rust error, spelled out.
    remedies = (v for k, v in _REMEDIES.items() if k.name.title().replace("_", "") in text)
    found = re.findall(r'(?:message|error): "?([^"{}]+)', text)
    return _short(found[-1] if found else text), next(remedies, _UNREACHABLE)


def _short(text: str) -> str:
    return " ".join(text.split())[:200].rstrip(".") or "no answer"


class State(Enum):
    OPEN = auto()
    CANCELLING = auto()
    CLOSED = auto()


class Queue:
    """Starts, wakes, watches and cancels the workflows of one task queue."""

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


class Watch:
    """Waits for a run by reading its log. That takes no worker, and goes on while Temporal is down."""

    def __init__(self, store: Store, queue: Queue, session: str) -> None:
        self._store, self._queue, self._session = store, queue, session
        self._book = Ledger()
        self._position = 0

    async def look(self) -> Mapping[str, Any] | None:
        """The outcome, unless there is work left."""
        # The inbox first: a message that a worker takes meanwhile is then seen in one place or the other.
        has_message = any(item.kind == "message" for item in await self._store.inbox(self._session))
        for entry in await self._store.read(self._session, start=self._position):
            self._book.apply(entry)
            self._position += 1
        if not (self._position or has_message):
            raise unknown(self._session)
        return None if has_message and not self._book.is_cut_short else self._book.outcome

    async def outcome(self) -> Mapping[str, Any]:
        found, pause, closed, checked = await self.look(), 0.02, 0, time.monotonic()
        while found is None:
            await asyncio.sleep(pause := min(pause * 1.3, 1))
            if time.monotonic() > checked + _CHECK_SECONDS:
                closed = closed + 1 if await self._is_closed() else 0
                checked = time.monotonic()
            found = await self._look_patiently()
            # Twice, as a submitter writes to the store just before it starts the workflow.
            if found is None and closed >= 2:
                raise await self._abandoned()
        return found

    async def _look_patiently(self) -> Mapping[str, Any] | None:
        began, has_warned = time.monotonic(), False
        while True:
            try:
                return await self.look()
            except StoreError as error:
                if time.monotonic() > began + _OUTAGE_SECONDS:
                    raise
                if not has_warned:
                    logger.warning("Still waiting for %s: %s", self._session, error)
                has_warned = True
            await asyncio.sleep(1)

    async def _is_closed(self) -> bool:
        try:
            async with asyncio.timeout(_CHECK_SECONDS):
                return await self._queue.state(self._session) is State.CLOSED
        except (TemporalError, TimeoutError):
            return False

    async def _abandoned(self) -> TemporalError:
        cause = await self._queue.failure(self._session) or "no workflow runs it"
        return TemporalError(
            f"Run {self._session!r} stopped without a result: {cause}. To resume, submit that session again."
        )
