"""`surefoot run`: one task, on the files in the working directory."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Annotated

import typer

from surefoot.cli import terminal
from surefoot.cli.assistant.approvals import decide, show_request
from surefoot.cli.assistant.building import Assistant, build
from surefoot.cli.assistant.progress import watch
from surefoot.cli.assistant.resuming import find_conversation, require_same_folder, resume_command
from surefoot.cli.assistant.settings import with_settings
from surefoot.cli.credentials import name_the_key
from surefoot.cli.inputs import open_keyboard, piped_text
from surefoot.cli.options import AgentOptions, AsJSON, default_store, with_agent_options
from surefoot.cli.outcome import EXIT_INTERRUPTED, errors_as_json, orderly_exit, print_failure, report
from surefoot.core.errors import ModelError, require
from surefoot.core.result import Decision, Result
from surefoot.core.store import MemoryStore
from surefoot.core.threads import run_blocking

Task = Annotated[str, typer.Argument(help="What to do. Piped input is added to it.", show_default=False)]
Approved = Annotated[
    list[str] | None,
    typer.Option("--approve", metavar="REQUEST", help="Allow a call that waits. Repeatable."),
]
Denied = Annotated[
    list[str] | None, typer.Option("--deny", metavar="REQUEST", help="Refuse a call that waits. Repeatable.")
]
Reason = Annotated[str, typer.Option("--reason", metavar="TEXT", help="With --deny, tell the model why.")]


@with_agent_options
def run(
    task: Task = "",
    *,
    options: AgentOptions,
    approve: Approved = None,
    deny: Denied = None,
    reason: Reason = "",
    as_json: AsJSON = False,
) -> int:
    """Run one task on the files in this folder. The answer goes to stdout, and progress to stderr."""
    with errors_as_json(as_json), orderly_exit():
        decisions = read_decisions(approve, deny, reason)
        store = default_store(options.store)
        log = run_blocking(lambda: find_conversation(options, store))
        prompt = _prompt(task, options, has_decisions=bool(decisions))
        options = with_settings(options, log.entries)
        if prompt is None:
            require(log.entries, f"There is no conversation {log.session!r} in this store. Give it a task.")
            require_same_folder(log)
        assistant = build(options, store)
        as_before = ["--json"] if as_json else []
        if assistant.limits:
            terminal.note(assistant.limits, "dim")

        def command(*more: str) -> str:
            return resume_command("run", options, log.session, *as_before, *more)

        is_kept = not isinstance(store, MemoryStore)
        try:
            with assistant.opened(), redirect_stdout(sys.stderr):  # What a tool prints is not the answer.
                run_blocking(lambda: assistant.enter(log, options.mode))
                result = _converse(assistant, log.session, prompt, decisions)
        except ModelError as error:
            name_the_key(error, options)
            raise
        except KeyboardInterrupt:
            is_begun = not prompt or run_blocking(lambda: store.read(log.session, start=len(log.entries)))
            if not (is_kept and is_begun):
                raise
            message = f"Interrupted. To resume: {command()}"
            print(message, file=sys.stderr)
            if as_json:
                print_failure("Interrupted", message, session=log.session)
            return EXIT_INTERRUPTED
        for request in result.approvals:
            show_request(request)
            if is_kept:
                print(f"To approve: {command('--approve', request.id)}", file=sys.stderr)
                print(f"To deny:    {command('--deny', request.id, '--reason', '')}", file=sys.stderr)
            else:
                terminal.note("A store in memory forgets the request. Use a terminal, or another --store.")
        code = report(result, as_json=as_json)
        if result.help and is_kept:
            sys.stdout.flush()
            print(f"To answer: {command('YOUR ANSWER')}", file=sys.stderr)
        return code


def read_decisions(approve: list[str] | None, deny: list[str] | None, reason: str) -> list[Decision]:
    decisions = [Decision(id=key, approved=True) for key in approve or ()]
    decisions += [Decision(id=key, approved=False, reason=reason) for key in deny or ()]
    require(deny or not reason, "--reason goes with --deny.")
    require(not {*(approve or ())} & {*(deny or ())}, "Give a request to --approve or to --deny, not both.")
    return decisions


def _prompt(task: str, options: AgentOptions, *, has_decisions: bool) -> str | None:
    """`None` resumes the conversation."""
    is_named = options.session is not None or options.latest
    if has_decisions:
        require(is_named, "--approve and --deny need the conversation's --session.")
        require(not task, "A new task drops the calls that wait. Give --approve or --deny without one.")
        return None
    prompt = "\n\n".join(filter(str.strip, (task, piped_text(is_needed=not (task or is_named)))))
    require(
        prompt or is_named, 'There is no task. Give one, as in: surefoot run "What is this project about?"'
    )
    return prompt or None


def _converse(
    assistant: Assistant, session: str, prompt: str | None, decisions: Sequence[Decision]
) -> Result:
    """Run until the end, or until a request that nobody is there to answer."""

    def advance(prompt: str | None, decisions: Sequence[Decision]) -> Result:
        return run_blocking(
            lambda: watch(assistant.agent.stream(prompt, session=session, decisions=decisions))
        )

    result = advance(prompt, decisions)
    with open_keyboard() as keyboard:
        while keyboard and result.approvals:
            try:
                result = advance(None, decide(result.approvals, keyboard))
            except EOFError:
                break
    return result
