"""Checks a browser's request against the store, then starts a run or follows one."""

from __future__ import annotations

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator, Mapping
from typing import Any
from weakref import WeakValueDictionary

from surefoot.agent import Agent
from surefoot.core.conversation import Conversation
from surefoot.core.errors import ConflictError, RunIncomplete, StoreError, SurefootError
from surefoot.core.messages import Message
from surefoot.core.streaming import RunStream
from surefoot.policies.budget import CostBudgetExceeded, TokenBudgetExceeded
from surefoot.web.protocol import Protocol, Refusal
from surefoot.web.telling import Teller

KEEP_ALIVE = 15.0  # Seconds. Proxies close a connection that stays silent through a long tool.
_MARK = "browser_message"  # In a run's metadata, so that it is stored together with the prompt.

_tasks: set[asyncio.Task[None]] = set()  # The event loop keeps only weak references.
_locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()


class Exchange:
    def __init__(
        self,
        agent: Agent[Any, Any],
        session: str,
        protocol: Protocol,
        options: Mapping[str, Any],
        *,
        may_approve: bool,
    ) -> None:
        self._agent, self._session, self._options = agent, session, options
        self._protocol, self._asked, self._may_approve = protocol, protocol.asked, may_approve
        self._teller = Teller(protocol, may_approve=may_approve)
        self._log = Conversation(agent.store, session)
        self._has_begun = asyncio.Event()
        self._has_output = asyncio.Event()
        self._refusal: Refusal | None = None

    async def is_empty(self) -> bool:
        await self._read()
        return not self._log.messages

    async def begin(self, *, may_run: bool) -> None:
        """Returns once the store has what the request brought, so that a reload is sure to find it."""
        key = asyncio.get_running_loop(), id(self._agent.store), self._session
        # Of two copies of a message, the second must find the first in the log.
        async with _locks.setdefault(key, asyncio.Lock()) if self._asked.prompt else asyncio.Lock():
            await self._read()
            self._check_decisions()
            prompt = self._new_prompt()
            # Started here, the run has the route's context variables, such as its budget.
            self._task = asyncio.create_task(self._work(prompt, may_run))
            _tasks.add(self._task)
            self._task.add_done_callback(self._ended)
            await self._has_begun.wait()
        if self._refusal:
            raise self._refusal

    async def output(self) -> AsyncIterator[str]:
        while True:
            self._has_output.clear()
            if written := self._protocol.drain():
                yield written
            elif self._task.done():
                return
            else:
                try:
                    async with asyncio.timeout(KEEP_ALIVE):
                        await self._has_output.wait()
                except TimeoutError:
                    yield ": waiting\n\n"

    def leave(self) -> None:
        """Stop watching. The run is detached, and goes on."""
        self._task.cancel()

    async def _read(self) -> None:
        try:
            if not await self._log.catch_up():
                raise Refusal(409, "This conversation was deleted. Start a new one.")
        except StoreError as error:
            raise self._explain(error) from None
        if self._log.entries and self._log.entries[0].kind == "subagent.origin":
            # Its name is its caller's with a suffix, which a chat's id could spell.
            raise Refusal(400, "This chat's id cannot be used. Use another.")

    def _check_decisions(self) -> None:
        turn = self._log.turn
        if self._asked.decisions and not self._may_approve:
            raise Refusal(403, "You may not answer approvals in this conversation.")
        answers = {key: decision.approved for key, decision in turn.decisions.items()}
        for decision in self._asked.decisions:
            if decision.id not in turn.approvals:
                raise Refusal(409, "This conversation does not wait for that approval. Reload it.")
            earlier = turn.decisions.get(decision.id)
            is_edited = earlier is not None and earlier.arguments is not None
            if is_edited or answers.setdefault(decision.id, decision.approved) != decision.approved:
                raise Refusal(409, "That approval already has another answer. Reload the conversation.")

    def _new_prompt(self) -> Message | None:
        """A browser sends its last message again when it retries, which must not do the work twice."""
        if self._asked.prompt is None:
            return None
        mark = self._mark()
        for position, entry in enumerate(self._log.entries):
            if entry.kind == "run" and entry.data["metadata"].get(_MARK) == mark:
                if position < self._log.turn.position:
                    raise Refusal(409, "The conversation has moved on from that message. Send a new one.")
                return None
        return self._asked.prompt

    def _mark(self) -> str:
        assert self._asked.prompt
        return _digest(self._asked.prompt_id, self._asked.prompt.text)

    async def _work(self, prompt: Message | None, may_run: bool) -> None:
        try:
            if prompt:
                metadata = {**(self._options.get("metadata") or {}), _MARK: self._mark()}
                await self._relay(self._stream(prompt, metadata=metadata))
            elif self._asked.decisions:
                await self._relay(self._stream(None, decisions=self._asked.decisions, history=None))
            else:
                await self._attach(may_run)
        except Exception as error:
            refusal = self._explain(error)
            if self._has_begun.is_set():
                self._teller.fail(str(refusal))
            else:
                self._refusal = refusal

    def _stream(self, prompt: Message | None, **options: Any) -> RunStream:
        options = {**self._options, **options}
        return self._agent.stream(prompt, session=self._session, detach=True, hold=True, **options)

    async def _relay(self, stream: RunStream) -> None:
        async with stream:
            async for event in stream:
                if not self._has_begun.is_set():
                    await self._read()
                    self._open()
                    self._teller.catch_up(self._log)
                self._teller.tell(event)
                self._has_output.set()

    async def _attach(self, may_run: bool) -> None:
        """Tell the latest run from its start. A POST then takes it up, if it has failed or died."""
        self._open()
        if not self._log.messages:
            return self._protocol.finish(None, ())
        try:
            await self._relay(self._agent.attach(self._session))
        except SurefootError as error:
            if not may_run or isinstance(error, StoreError):
                raise
            await self._relay(self._stream(None, history=None))
        return None

    def _open(self) -> None:
        turn = self._log.turn.position
        began = self._log.entries[turn].time if self._log.entries else None
        self._protocol.begin(_digest(self._session, turn, began))
        self._has_begun.set()

    def _ended(self, task: asyncio.Task[None]) -> None:
        _tasks.discard(task)
        self._has_begun.set()
        self._has_output.set()

    def _explain(self, error: Exception) -> Refusal:
        """An error's own message may name hosts, files and accounts, so only the server's log has it."""
        if isinstance(error, Refusal):
            return error
        logging.getLogger("surefoot").warning("The request for %r failed", self._session, exc_info=error)
        if isinstance(error, ConflictError):
            return Refusal(409, "Another request is working on this conversation. Reload it.")
        if isinstance(error, TokenBudgetExceeded | CostBudgetExceeded):
            return Refusal(429, "The usage limit has been reached.")
        if isinstance(error, RunIncomplete):
            return Refusal(500, "The run was interrupted. Try again to go on with it.")
        return Refusal(500, "Something went wrong on the server. Try again.")


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]
