"""Draws a conversation's log for people."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from surefoot.cli.terminal import inert, one_line
from surefoot.core import records
from surefoot.core.batch import show_call
from surefoot.core.inspection import DAMAGE, Exchange, request_parts, summarize, verbatim
from surefoot.core.messages import Document, Image, Message
from surefoot.core.model import Request, Usage
from surefoot.core.money import cost_of, dollars
from surefoot.core.recording import shared_length
from surefoot.core.result import Status
from surefoot.core.store import Entry
from surefoot.stores.family import FORK
from surefoot.stores.marks import as_text

_GUTTER = 26  # Position, time and label.
_MOST_LINES = 12
_MOST_CHARACTERS = 4000


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tokens(usage: Usage, cost: float | None = None) -> str:
    price = "" if cost is None else f", {dollars(cost)}"
    return f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out{price}"


@dataclass(frozen=True, slots=True)
class Row:
    """`is_prose` keeps its line breaks and wraps. `is_exact` does not wrap. Others are cut to a line."""

    label: str
    text: str
    style: str = ""
    is_prose: bool = False
    is_exact: bool = False


class Timeline:
    """Prints entries in order. `is_full` adds reasoning and extensions' entries, and shortens nothing.

    Each of `calls` is shown where it stands, with what was sent and what came back.
    """

    def __init__(
        self, session: str, *, children: Mapping[str, str], is_full: bool, calls: Iterable[Exchange] = ()
    ) -> None:
        from rich.console import Console

        self._console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._session, self._is_full = session, is_full
        self._children = {call_id: name for name, call_id in children.items()}
        self._started: dict[str, float] = {}
        self._said = ""
        self._calls = {call.position: call for call in calls}
        self._sent = Request(messages=())

    def draw(self, entries: Sequence[Entry], inbox: Sequence[Entry]) -> None:
        summary, day = summarize(entries), None
        facts = [summary.status, counted(summary.steps, "step")]
        if summary.usage.total_tokens:
            facts.append(tokens(summary.usage, summary.cost))
        self._console.print(one_line(f"{self._session}: {', '.join(facts)}"), style="bold")
        for position, entry in enumerate(entries):
            moment = datetime.fromtimestamp(entry.time)
            if entry.kind == "turn" or moment.date() != day:
                self._console.print("" if moment.date() == day else f"\n{moment:%Y-%m-%d}", style="dim")
                day = moment.date()
            self._print(f"{position:>5} {moment:%H:%M:%S}", entry, self._calls.get(position))
        if inbox:
            self._console.print("\nWaiting in the inbox", style="dim")
        for item in inbox:
            self._print(f"{datetime.fromtimestamp(item.time):%H:%M:%S}", item)

    def _print(self, stamp: str, entry: Entry, call: Exchange | None = None) -> None:
        from rich.text import Text

        try:
            rows = [(row, self._lines(row)) for row in (*self._raw_rows(call), *self._rows(entry))]
        except DAMAGE:
            row = Row("unreadable", f"{entry.kind} {json.dumps(entry.data)}", "red")
            rows = [(row, self._lines(row))]
        for row, lines in rows:
            label = row.label
            for line in lines:
                gutter = (f"{stamp:>14} ", "dim"), (f"{label:<11}", f"bold {row.style}")
                self._console.print(Text.assemble(*gutter, (line, row.style)))
                stamp = label = ""

    def _lines(self, row: Row) -> list[str]:
        from rich.text import Text

        width = max(self._console.width - _GUTTER, 20)
        if row.is_exact:
            return inert(row.text).split("\n")
        if not (row.is_prose or self._is_full):
            text = Text(one_line(row.text, width))
            text.truncate(width, overflow="ellipsis")  # Some characters take two cells.
            return [text.plain]
        shown = row.text if self._is_full else row.text[:_MOST_CHARACTERS]
        wrapped = Text(inert(shown).strip("\r\n")).wrap(self._console, width, overflow="fold")
        lines = [line.plain.rstrip() for line in wrapped]
        if not self._is_full and (len(lines) > _MOST_LINES or shown != row.text):
            return [*lines[: _MOST_LINES - 1], "… (--full shows the rest)"]
        return lines

    def _raw_rows(self, call: Exchange | None) -> Iterator[Row]:
        """What was the same in the request before is not printed again."""
        if call is None or call.sent is None:
            return
        request, before = call.sent.request, self._sent
        self._sent = request
        for name, text in request_parts(request).items():
            if text != request_parts(before).get(name):
                yield Row("sent", f"{name}: {text}", "blue", is_exact=True)
        same = shared_length(request.messages, before.messages)
        if same:
            yield Row("sent", f"the first {counted(same, 'message')} as before", "blue", is_exact=True)
        for message in request.messages[same:]:
            yield Row("sent", f"{message.role}: {verbatim(message)}", "blue", is_exact=True)
        if call.reply:
            yield Row("came back", verbatim(call.reply.message), "magenta", is_exact=True)
        if call.error:
            yield Row("came back", f"{type(call.error).__name__}: {call.error}", "red", is_exact=True)

    def _rows(self, entry: Entry) -> Iterator[Row]:
        data = entry.data
        match entry.kind:
            case "message":
                yield from _message_rows(records.load_message(data))
            case "reply":
                yield from self._reply_rows(entry)
            case "start" | "result":
                yield from self._call_rows(entry)
            case "approval":
                call = show_call(records.load_part(data["call"]), 1 << 30)
                yield Row(
                    "approve?",
                    "\n".join(filter(None, (call, data["reason"], data.get("preview")))),
                    "magenta",
                    is_prose=True,
                )
            case "decision":
                always = f" (always, for this {'call' if data['always'] == 'arguments' else data['always']})"
                what = f"{data.get('name', data['id'])}{always if data['always'] else ''}"
                if "proposed" in data:
                    what += f" with {json.dumps(data['arguments'], ensure_ascii=False)}"
                yield Row(
                    "approved" if data["approved"] else "denied", _joined(what, data["reason"]), "magenta"
                )
            case "intervention" | records.NESTED:
                kind = "/".join([*data.get("path", ()), data["kind"]])
                yield Row("intervened", _joined(kind, data["detail"]), "yellow")
            case "run":
                labels = [f"{key}={as_text(value)}" for key, value in data["metadata"].items()]
                yield Row("agent", ", ".join([data["agent"], data["model"], *labels]), "dim")
            case "failure":
                yield Row(
                    "failed", _joined(data["error"]["type"], data["error"]["message"]), "red", is_prose=True
                )
            case "end":
                yield from self._end_rows(entry)
            case _:
                yield from self._other_rows(entry)

    def _reply_rows(self, entry: Entry) -> Iterator[Row]:
        response = records.load_response(entry.data)
        seconds, self._said = entry.data.get("seconds"), response.text
        facts = [
            response.model,
            "" if seconds is None else _duration(seconds),
            tokens(response.usage, cost_of(records.charges_in(entry))) if response.usage else "",
            {"length": "cut off", "filtered": "filtered"}.get(response.finish_reason, ""),
        ]
        yield Row("model", ", ".join(filter(None, facts)), "dim")
        for item in response.interventions:
            yield Row("intervened", _joined(item.kind, item.detail), "yellow")
        if self._is_full and response.message.reasoning:
            yield Row("thought", response.message.reasoning, "dim")
        if response.text.strip():
            yield Row("said", response.text, is_prose=True)
        for call in response.calls:
            text = (
                f"{call.name}: {call.problem}: {call.raw_arguments}"
                if call.problem
                else show_call(call, 1 << 30)
            )
            yield Row("call", text, "cyan")

    def _call_rows(self, entry: Entry) -> Iterator[Row]:
        data, call_id = entry.data, entry.data["call_id"]
        if entry.kind == "start":
            if data.get("by") == "caller":
                yield Row("waits", f"for the caller's result of {call_id}", "magenta")
            elif (child := self._children.get(call_id)) and call_id not in self._started:
                yield Row("sub-agent", child, "cyan", is_prose=True)
            self._started[call_id] = entry.time
            return
        began = self._started.pop(call_id, None)
        took = (
            ""
            if began is None or data.get("error") == "OutcomeUnknown"
            else f" ({_duration(entry.time - began)})"
        )
        label, style = ("failed", "red") if data.get("error") else ("result", "")
        yield Row(label, _joined(data["name"] + took, data["content"]), style)

    def _end_rows(self, entry: Entry) -> Iterator[Row]:
        data = entry.data
        style = "green" if data["status"] == Status.ANSWERED else "yellow"
        yield Row("end", _joined(data["status"], data["error"] and data["error"]["message"]), style)
        if data["text"] != self._said:
            yield Row("answer", data["text"], is_prose=True)

    def _other_rows(self, entry: Entry) -> Iterator[Row]:
        if entry.kind == "usage":
            yield Row("side call", tokens(Usage(**entry.data)), "dim")
        elif entry.kind == FORK:
            yield Row("forked", f"from {entry.data['from']} at entry {entry.data['at']}", "blue")
        # What the hardening counts at each step is noise; what it does shows as an intervention.
        elif entry.kind not in ("turn", "step", "call", "charges", "lease") and (
            self._is_full or not entry.kind.startswith("control.")
        ):
            yield Row("recorded", f"{entry.kind} {json.dumps(entry.data, ensure_ascii=False)}", "dim")


def _message_rows(message: Message) -> Iterator[Row]:
    media = [f"[{part.media_type}]" for part in message.parts if isinstance(part, Image | Document)]
    text = "\n".join([message.text, *media])
    if message.origin == "harness":
        yield Row("harness", text, "yellow", is_prose=True)
    else:
        label = message.role if message.role != "assistant" else "said"
        yield Row(label, text if message.role == "user" else verbatim(message), "bold", is_prose=True)


def _joined(head: str, detail: str | None) -> str:
    return f"{head}: {detail}" if detail else head


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"
