"""What workers and clients tell each other through a conversation's log."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from surefoot.core import intake, records
from surefoot.core.conversation import Conversation
from surefoot.core.errors import SurefootError, require
from surefoot.core.messages import Message
from surefoot.core.model import Usage
from surefoot.core.result import Decision, HelpRequest, Result, Status
from surefoot.core.store import Entry

TAKEOVER = "durable.takeover"  # An attempt shuts out those before it.
OUTCOME = "durable.outcome"  # The run has stopped, with a result or an error.
RESUME = "durable.resume"  # A run that was cut short is to go on.


class Attempt(NamedTuple):
    """One try at one activity of one workflow run. Within a run, later attempts compare greater."""

    run: str
    activity: int
    number: int


class Ledger:
    """`outcome` holds until the conversation moves on."""

    def __init__(self) -> None:
        self.outcome: Mapping[str, Any] | None = None
        self._owners: dict[str, Attempt] = {}
        self._takeovers: Counter[tuple[str, int]] = Counter()

    def apply(self, entry: Entry) -> None:
        if entry.kind == TAKEOVER:
            attempt = Attempt(entry.data["run"], entry.data["activity"], entry.data["number"])
            self._owners[attempt.run] = attempt
            self._takeovers[attempt[:2]] += 1
        else:
            self.outcome = entry.data if entry.kind == OUTCOME else None

    def is_superseded(self, attempt: Attempt) -> bool:
        return attempt < self._owners.get(attempt.run, attempt)

    def tries(self, attempt: Attempt) -> int:
        """How often this activity has begun work. Attempts that found the store down do not count."""
        return 1 + self._takeovers[attempt[:2]]

    def status_from(self, attempt: Attempt) -> str | None:
        """The outcome's status, if an attempt at the same activity stored it."""
        if self.outcome and self.outcome["by"] == list(attempt[:2]):
            return str(self.outcome["status"])
        return None

    @property
    def is_cut_short(self) -> bool:
        """Stopped by an error or a cancellation, so that another step could get further."""
        return self.outcome is not None and bool(self.outcome["cut_short"])


def dump_failure(error: SurefootError) -> dict[str, Any]:
    return {"status": "error", "cut_short": True, "error": records.dump_error(error)}


def dump_result(result: Result, *, has_ended: bool) -> dict[str, Any]:
    from pydantic_core import to_jsonable_python

    return {
        "status": str(result.status),
        "cut_short": result.status is Status.PARTIAL and not has_ended,
        "text": result.text,
        "output": to_jsonable_python(result.output, fallback=str, inf_nan_mode="strings"),
        "usage": asdict(result.usage),
        "charges": records.dump_charges(result._charges),
        "time": time.time(),
        "evidence": [records.dump_evidence(item) for item in result.evidence],
        "steps": result.steps,
        "interventions": [asdict(item) for item in result.interventions],
        "agent": result.agent,
        "approvals": [records.dump_approval(request) for request in result.approvals],
        "calls": [records.dump_part(call) for call in result.calls],
        "help": result.help and asdict(result.help),
        "error": result.error and records.dump_error(result.error),
    }


def load_result(outcome: Mapping[str, Any], session: str) -> Result:
    """Raises the error of a run that has no result."""
    if outcome["status"] == "error":
        raise records.load_error(outcome["error"])
    charges = Entry("charges", outcome.get("charges", {"calls": []}), time=outcome.get("time", 0.0))
    return Result(
        status=Status(outcome["status"]),
        text=outcome["text"],
        session=session,
        output=outcome["output"],
        usage=Usage(**outcome["usage"]),
        _charges=records.charges_in(charges),
        evidence=[records.load_evidence(item) for item in outcome.get("evidence", ())],
        steps=outcome["steps"],
        agent=outcome.get("agent", ""),
        interventions=[records.load_intervention(item) for item in outcome["interventions"]],
        approvals=[records.load_approval(item) for item in outcome["approvals"]],
        calls=[records.load_part(call) for call in outcome["calls"]],
        help=outcome["help"] and HelpRequest(**outcome["help"]),
        error=outcome["error"] and records.load_error(outcome["error"]),
    )


def latest_prompt(log: Conversation) -> Message | None:
    return log.messages[log.turn.start] if log.turn.start < len(log.messages) else None


async def post(
    log: Conversation,
    prompt: Message | None,
    decisions: Sequence[Decision],
    results: Mapping[str, Any],
    *,
    hide_errors: bool,
) -> None:
    """Write what a caller brings into the store, where any worker finds it. It is safe to repeat.

    It appends only where there is news, as an append would cost a busy worker its step.
    """
    if log.view(Ledger).is_cut_short:
        log.add(RESUME, {})
    # Without a prompt, receive() would move the inbox into the log.
    if prompt := prompt or latest_prompt(log):
        news = intake.News(prompt=prompt, decisions=decisions, results=results)
        await intake.receive(log, news, is_repeatable=True, hide_errors=hide_errors)
    else:
        require(
            not (decisions or results) and await _has_message(log),
            f"There is no conversation {log.session!r} in this store. Start it with a prompt.",
        )
    await log.flush()


async def is_finished(log: Conversation) -> bool:
    has_outcome = log.view(Ledger).outcome is not None
    if not has_outcome or log.turn.ending is None or await _has_message(log):
        return False
    return not await log.store.read(log.session, start=len(log.entries))


async def _has_message(log: Conversation) -> bool:
    return any(item.kind == "message" for item in await log.store.inbox(log.session))
