"""`surefoot submit`: hands tasks to the workers, and answers or cancels their runs."""

from __future__ import annotations

import asyncio
import shlex
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from surefoot.cli import terminal
from surefoot.cli.assistant.approvals import show_request
from surefoot.cli.assistant.resuming import program, quoted
from surefoot.cli.fleet.batch import Batch, read_tasks
from surefoot.cli.fleet.connection import AgentName, FleetOptions, open_fleet
from surefoot.cli.inputs import piped_text
from surefoot.cli.options import AsJSON, SessionName, with_agent_options
from surefoot.cli.outcome import errors_as_json, print_json, report
from surefoot.cli.run import Approved, Denied, Reason, read_decisions
from surefoot.core.errors import require
from surefoot.core.messages import new_id
from surefoot.core.result import Result
from surefoot.core.threads import run_blocking
from surefoot.durable import Fleet, TemporalError
from surefoot.durable.fleet import has_workers

T = TypeVar("T")

Prompt = Annotated[str, typer.Argument(help="What to do. Piped input is added to it.", show_default=False)]
Tasks = Annotated[
    Path | None, typer.Option(metavar="FILE", help='A JSON Lines file of tasks, like {"prompt": "..."}.')
]
Wait = Annotated[bool, typer.Option("--wait", help="Wait for the result, and print it.")]
Results = Annotated[
    list[str] | None,
    typer.Option("--result", metavar="CALL=TEXT", help="The result of a call that is yours. Repeatable."),
]
Send = Annotated[bool, typer.Option("--send", help="Add the prompt as a message to a run under way.")]
Cancel = Annotated[bool, typer.Option("--cancel", help="Stop the run of --session.")]

_HINT_SECONDS = 5


@with_agent_options
def submit(
    agent: AgentName,
    prompt: Prompt = "",
    *,
    tasks: Tasks = None,
    session: SessionName = None,
    wait: Wait = False,
    as_json: AsJSON = False,
    approve: Approved = None,
    deny: Denied = None,
    reason: Reason = "",
    result: Results = None,
    send: Send = False,
    cancel: Cancel = False,
    options: FleetOptions,
) -> int:
    """Hand a task, or a file of them, to the workers. With --session, answer, resume or cancel a run."""

    def command(name: str, *more: str) -> str:
        return " ".join(map(quoted, (*program(), name, agent, *options.words(), *more)))

    with errors_as_json(as_json):
        decisions, results = read_decisions(approve, deny, reason), _results(result or [])
        require(
            sum(map(bool, (prompt or send, tasks, decisions or results, cancel))) <= 1,
            "Give only one of these: a prompt, --tasks, answers (--approve, --deny, --result), or --cancel.",
        )
        if tasks:
            require(session is None, '--tasks takes no --session. Give a line its own "session".')
            return _submit_file(agent, options, tasks, wait, as_json, command)
        is_answer = bool(decisions or results or cancel)
        require(session is not None or not (is_answer or send), "Say which run is meant, with --session.")
        require(not (cancel and wait), "A cancelled run has no result. Leave out --wait.")
        text = None if is_answer else _prompt(prompt, is_needed=send or session is None)
        name = new_id("session") if session is None else session
        _, fleet = open_fleet(agent, options)
        if cancel:
            return _report_state(name, _cancel(fleet, name), as_json)
        if send and text:
            run_blocking(lambda: fleet.send(text, session=name))
        else:
            run_blocking(lambda: fleet.submit(text, session=name, decisions=decisions, results=results))
        if not wait:
            run_blocking(lambda: _mention_missing_workers(fleet, command, after=0))
            return _report_state(name, "submitted", as_json)
        terminal.note(f"Session {name}", "dim")
        again = ["submit", "--session", name, "--wait"]
        if as_json:
            again.append("--json")
        ended = _waited(fleet, lambda: fleet.wait(name), command, f"To wait again: {command(*again)}")
        _show_requests(ended, command(*again))
        return report(ended, as_json=as_json)


def _submit_file(
    agent: str, options: FleetOptions, path: Path, wait: bool, as_json: bool, command: Callable[..., str]
) -> int:
    tasks = read_tasks(path.expanduser())
    loaded, fleet = open_fleet(agent, options)
    batch = Batch(fleet, loaded.store, tasks, as_json=as_json)
    try:
        run_blocking(batch.submit)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Run it again to submit the rest.") from None
    if wait:
        return _waited(fleet, batch.report_results, command, "Run the same command to wait again.")
    run_blocking(lambda: _mention_missing_workers(fleet, command, after=0))
    return batch.report_starts()


def _prompt(given: str, *, is_needed: bool) -> str | None:
    """`None` resumes the session."""
    require(
        not (given.endswith(".jsonl") and len(given.split()) == 1),
        f"That looks like a file of tasks. Write --tasks {shlex.quote(given)}.",
    )
    prompt = "\n\n".join(filter(str.strip, (given, piped_text(is_needed=is_needed and not given))))
    require(
        prompt or not is_needed, "There is no task. Give a prompt, --tasks FILE, or a --session to resume."
    )
    return prompt or None


def _results(pairs: list[str]) -> dict[str, str]:
    require(all("=" in pair for pair in pairs), "Write --result like call_1=TEXT, with the call's id.")
    return dict(pair.split("=", 1) for pair in pairs)


def _cancel(fleet: Fleet, session: str) -> str:
    require(
        run_blocking(lambda: fleet.cancel(session)),
        f"Session {session!r} has no run under way on queue {fleet.queue}. Check the name.",
    )
    return "cancelled"


def _report_state(session: str, status: str, as_json: bool) -> int:
    if as_json:
        print_json({"status": status, "session": session})
    else:
        print(session)
        terminal.note(f"{status.capitalize()}.", "dim")
    return 0


def _waited(fleet: Fleet, wait: Callable[[], Awaitable[T]], command: Callable[..., str], advice: str) -> T:
    async def watching() -> T:
        hint = asyncio.create_task(_mention_missing_workers(fleet, command, after=_HINT_SECONDS))
        try:
            return await wait()
        finally:
            hint.cancel()

    try:
        return run_blocking(watching)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"The workers go on. {advice}") from None


async def _mention_missing_workers(fleet: Fleet, command: Callable[..., str], *, after: float) -> None:
    await asyncio.sleep(after)
    with suppress(TemporalError):
        if not await has_workers(fleet):
            print(f"No worker is on queue {fleet.queue} yet. Start one: {command('worker')}", file=sys.stderr)


def _show_requests(result: Result, again: str) -> None:
    for request in result.approvals:
        show_request(request)
        print(f"To approve: {again} {quoted('--approve=' + request.id)}", file=sys.stderr)
        print(f"To deny:    {again} {quoted('--deny=' + request.id)} --reason ''", file=sys.stderr)
    for call in result.calls:
        print(f"To answer: {again} {quoted(f'--result={call.id}=TEXT')}", file=sys.stderr)
