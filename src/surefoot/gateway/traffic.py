"""Stores the gateway's traffic as conversations.

Clients name no conversation, and send the whole history each time. A request goes on with the conversation
whose history it begins with, if this process still remembers that, and otherwise begins a new one.
"""

from __future__ import annotations

import hashlib
import json
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

from surefoot.core import records
from surefoot.core.batch import failure
from surefoot.core.conversation import Conversation
from surefoot.core.errors import ModelError, StoreError
from surefoot.core.events import Intervention
from surefoot.core.loop import log_reply
from surefoot.core.messages import Message, new_id
from surefoot.core.model import Model, Profile, Request, Response, ToolSpec
from surefoot.core.recording import Recorder, dump_failure, introduce
from surefoot.core.result import Status
from surefoot.core.store import Store

_REMEMBERED = 256


@dataclass(frozen=True, slots=True)
class _Offered:
    """A client's tool, of which the gateway knows no traits."""

    spec: ToolSpec
    read_only = polls = requires = False


class Traffic:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._waiting: list[tuple[bytes, Journal]] = []  # By the history so far, the oldest first.

    def open(self, request: Request, about: Mapping[str, Any]) -> Journal:
        messages = request.messages
        replied = max((i + 1 for i, message in enumerate(messages) if message.role == "assistant"), default=0)
        before = _digest(messages[:replied])
        whole = _digest(messages[replied:], before)
        if journal := self._take(whole):  # The client tries a failed request again.
            journal.begin(request, about, whole, ())
        elif journal := self._take(before):
            journal.begin(request, about, whole, messages[replied:])
        else:
            journal = Journal(Conversation(self._store, new_id("gateway")), self._keep)
            journal.begin(request, about, whole, messages)
        return journal

    def _take(self, digest: bytes) -> Journal | None:
        with self._lock:
            found = next((i for i, (other, _) in enumerate(self._waiting) if other == digest), None)
            return None if found is None else self._waiting.pop(found)[1]

    def _keep(self, digest: bytes, journal: Journal) -> None:
        with self._lock:
            self._waiting = [*self._waiting[1 - _REMEMBERED :], (digest, journal)]


def _digest(messages: Iterable[Message], before: bytes = b"") -> bytes:
    """Of what clients send back unchanged. They drop reasoning, rename ids, and split a reply in pieces."""
    for message in messages:
        facts: list[Any] = [text] if (text := "".join(message.text.split())) else []
        facts += [[call.name, call.arguments] for call in message.calls]
        facts += [result.content for result in message.results]
        for fact in facts:
            before = hashlib.sha256(
                before + json.dumps([message.role, fact], sort_keys=True).encode()
            ).digest()
    return before


class Journal:
    """One conversation. Each attempt at a request is a step, as it is for an agent."""

    def __init__(self, log: Conversation, keep: Callable[[bytes, Journal], None]) -> None:
        self._log, self._keep = log, keep
        self._offer: tuple[str, Mapping[str, Any]] = "", {}
        self._recorder = Recorder(log, lambda: self._offer)
        self._digest = b""

    def begin(
        self, request: Request, about: Mapping[str, Any], digest: bytes, news: Sequence[Message]
    ) -> None:
        self._digest = digest
        self._offer = request.instructions, {spec.name: _Offered(spec) for spec in request.tools}
        for message in news:
            self._add(message)
        introduce(self._log, about)

    def _add(self, message: Message) -> None:
        log, step = self._log, self._log.turn.step
        if message.role == "tool":
            for result in message.results:
                if step and (pending := step.pending):
                    call = next((call for call in pending if call.id == result.call_id), pending[0])
                    log.add("result", records.dump_part(replace(result, call_id=call.id, name=call.name)))
            return
        is_after_answer = step is not None and not step.calls
        self._close_step()
        if log.turn.ending is not None or (is_after_answer and message.role == "user"):
            log.add("turn", {})
        if message.role == "assistant":
            log_reply(log, Response(message=message), Profile(name=""), seconds=None)
        else:
            log.add_message(message)

    def _close_step(self) -> None:
        if step := self._log.turn.step:
            for call in step.pending:
                self._log.add("result", records.dump_part(failure(call, "Denied", "This call did not run.")))
            self._log.add("step", {})

    def watch(self, model: Model) -> Model:
        return self._recorder.watch(model)

    @contextmanager
    def attempt(self, request: Request, profile: Profile) -> Iterator[Callable[[Response], None]]:
        """Around one attempt. The function that it yields takes the mended reply."""
        is_second = self._log.turn.step is not None
        self._close_step()
        if is_second and request.messages[-1].origin == "harness":
            self._log.add_message(request.messages[-1])
        began = time.monotonic()
        with self._recorder.step() as record:

            def replied(response: Response) -> None:
                record(response)
                log_reply(self._log, response, profile, seconds=time.monotonic() - began)

            yield replied

    def note(self, intervention: Intervention) -> None:
        self._log.add("intervention", asdict(intervention))

    def finish(self, response: Response, *, is_partial: bool) -> None:
        log, step = self._log, self._log.turn.step
        if step and response.calls:
            for call in step.pending:
                if call in response.calls:
                    log.add("start", {"call_id": call.id, "by": "caller"})
                else:
                    log.add(
                        "result",
                        records.dump_part(failure(call, "Denied", "The gateway held this call back.")),
                    )
        else:
            self._close_step()
            status = Status.PARTIAL if is_partial or response.finish_reason != "stop" else Status.ANSWERED
            log.add("end", {"status": str(status), "text": response.text, "help": None, "error": None})
        self._keep(_digest([response.message], self._digest), self)

    def fail(self, error: BaseException) -> None:
        if not isinstance(error, Exception):
            error = ModelError("The client left, or the gateway shut down.")
        self._log.add("failure", {"error": dump_failure(error)})
        self._keep(self._digest, self)

    async def save(self) -> None:
        """The client has its reply by now, and a store that fails must not change that."""
        try:
            await self._log.flush()
        except StoreError as error:
            logging.getLogger("surefoot.gateway").warning("A request was not recorded: %s", error)
