"""Checks a browser's request against the store, starts or follows a run, and decides what to tell of it."""

from __future__ import annotations

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from surefoot.agent import Agent
from surefoot.core import records
from surefoot.core.conversation import Conversation
from surefoot.core.errors import ConflictError, RunIncomplete, StoreError, SurefootError
from surefoot.core.events import CallDelta, ReasoningDelta, StepStarted, TextDelta, ToolFinished, ToolStarted
from surefoot.core.messages import Message, ToolCall, ToolResult
from surefoot.core.result import Result, Status
from surefoot.core.streaming import Event, RunStream
from surefoot.policies.budget import CostBudgetExceeded, TokenBudgetExceeded
from surefoot.web.protocol import Kind, Protocol, Refusal

KEEP_ALIVE = 15.0  # Seconds. Proxies close a connection that stays silent through a long tool.
_MARK = "browser_message"  # In a run's metadata, so that it is stored together with the prompt.

_tasks: set[asyncio.Task[None]] = set()  # The event loop keeps only weak references.
_locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

_DENIED, _FAILED = "The call was refused.", "The call failed."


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


class Teller:
    """A call is shown once it starts or needs approval: until then, hardening may rename or drop it."""

    def __init__(self, protocol: Protocol, *, may_approve: bool) -> None:
        self._protocol, self._may_approve = protocol, may_approve
        self._calls, self._results = set(protocol.asked.calls), set(protocol.asked.results)
        self._open: Kind | None = None
        self._number = 0
        self._is_step_due = not protocol.asked.decisions  # An approved call goes on in its own step.
        self._is_after_calls = bool(protocol.asked.decisions)
        # The last text of a run that fails quotes errors, and only the event after it tells which it is.
        self._last_text = ""

    def tell(self, event: Event) -> None:
        if isinstance(event, Result):
            return self._finish(event)
        if not isinstance(
            event, StepStarted | TextDelta | ReasoningDelta | CallDelta | ToolStarted | ToolFinished
        ):
            return None
        self._release()
        match event:
            case StepStarted(number):
                self._close()
                self._number, self._is_step_due = number, True
            case TextDelta(text):
                self._last_text = text
            case ReasoningDelta(text):
                self._say("reasoning", text)
            case ToolStarted(call):
                self._show(call)
            case ToolFinished(call, result):
                self._show(call)
                self._settle(result)
        return None

    def catch_up(self, log: Conversation) -> None:
        """Settle the shown calls that no event will, such as those that an earlier click has run."""
        for entry in log.entries[log.turn.position :]:
            if entry.kind == "result" and entry.data["call_id"] in self._calls:
                self._settle(records.load_part(entry.data))
        for key, decision in log.turn.decisions.items():
            if "/" in key and key in self._calls:  # A sub-agent's, whose results stay in its own log.
                error = None if decision.approved else "Denied"
                self._settle(ToolResult(call_id=key, name="", content="Approved.", error=error))

    def fail(self, message: str) -> None:
        self._close()
        self._protocol.fail(message)

    def _finish(self, result: Result) -> None:
        if result.status not in (Status.PARTIAL, Status.NEEDS_HELP):
            self._release()
        gap = "\n\n" if self._open == "text" else ""  # For pages that join a message's texts.
        self._close()
        approvals = result.approvals if self._may_approve else []
        # The AI SDK sends answers only once all calls of the last step are settled, as a waiting one is not.
        self._is_step_due |= any("/" in request.id and request.id not in self._calls for request in approvals)
        for request in approvals:
            self._show(replace(request.call, id=request.id))
        if result.status is not Status.ANSWERED and not approvals:
            self._is_step_due = True
            self._say("text", gap + result.public_text)
            self._close()
        self._protocol.finish(result.status, approvals)

    def _release(self) -> None:
        text, self._last_text = self._last_text, ""
        self._say("text", text)

    def _say(self, kind: Kind, text: str) -> None:
        if not text:
            return
        if self._open != kind:
            self._is_step_due |= self._is_after_calls
            self._make_way()
            self._protocol.open(kind)
            self._open = kind
        self._protocol.say(kind, text)

    def _show(self, call: ToolCall) -> None:
        if call.id not in self._calls:
            self._calls.add(call.id)
            self._make_way()
            self._protocol.call(call)
            self._is_after_calls = True

    def _settle(self, result: ToolResult) -> None:
        if result.call_id in self._results:
            return
        self._results.add(result.call_id)
        self._close()
        if result.error is None:
            self._protocol.result(result.call_id, result.content, "done")
        elif result.error == "Denied":
            self._protocol.result(result.call_id, _DENIED, "denied")
        else:  # Its content is an exception's message.
            self._protocol.result(result.call_id, _FAILED, "failed")

    def _make_way(self) -> None:
        self._close()
        if self._is_step_due:
            self._is_step_due = self._is_after_calls = False
            self._protocol.step(self._number)

    def _close(self) -> None:
        if self._open:
            self._protocol.close(self._open)
            self._open = None
