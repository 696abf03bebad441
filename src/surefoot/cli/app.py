"""The commands, and the running of one. Every expected failure ends here, as one line and an exit code."""

from __future__ import annotations

import errno
import io
import logging
import os
import sys
from collections.abc import Callable
from itertools import takewhile
from typing import Annotated

import typer

from surefoot.cli import terminal
from surefoot.cli.chat import chat
from surefoot.cli.eval import evaluate
from surefoot.cli.fleet.submit import submit
from surefoot.cli.fleet.worker import worker
from surefoot.cli.outcome import EXIT_ERROR, EXIT_INTERRUPTED, EXIT_USAGE, print_failure
from surefoot.cli.replay import replay
from surefoot.cli.run import run
from surefoot.cli.serve import serve
from surefoot.cli.sessions.commands import sessions
from surefoot.cli.ui import ui
from surefoot.core.errors import ConfigurationError, MissingRequirement, SurefootError

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})
app.command()(run)
app.command()(chat)
app.add_typer(sessions, name="sessions")
app.command()(replay)
app.command()(ui)
app.command()(serve)
app.command()(worker)
app.command()(submit)
app.command("eval")(evaluate)


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        print(f"surefoot {version('surefoot')}")
        raise typer.Exit


@app.callback()
def surefoot(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """An agent harness whose runs end well on any model."""


def dispatch(allow_interrupts: Callable[[], None]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    logging.getLogger("surefoot").addHandler(terminal.LogLines(logging.WARNING))
    try:
        allow_interrupts()
        code = _invoke()
        sys.stdout.flush()
    except KeyboardInterrupt as interrupt:
        message = f"Interrupted. {interrupt.args[0] if interrupt.args else 'Run it again to start over.'}"
        terminal.note(message)
        _tell_script("Interrupted", message)
        code = EXIT_INTERRUPTED
    except BrokenPipeError:  # The reader left, as `head` does. Python would complain again at exit.
        _drop_output()
        code = EXIT_ERROR
    except SurefootError as error:
        terminal.error(str(error))
        is_usage = isinstance(error, ConfigurationError) and not isinstance(error, MissingRequirement)
        code = EXIT_USAGE if is_usage else EXIT_ERROR
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) or error.filename:
            raise
        terminal.error(f"Cannot write the output: {error.strerror}. Free some space, or send it elsewhere.")
        _drop_output()
        code = EXIT_ERROR
    return code


def _drop_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _tell_script(kind: str, message: str) -> None:
    """For what a command cannot report itself: its flags may not even have been read."""
    if "--json" in takewhile(lambda word: word != "--", sys.argv[1:]):
        print_failure(kind, message)


def _invoke() -> int:
    command = typer.main.get_command(app)
    try:
        # Not command.main(), which would swallow Ctrl-C and print usage errors as a panel.
        with command.make_context("surefoot", sys.argv[1:] or ["--help"]) as context:
            return command.invoke(context) or 0
    except typer.Exit as done:
        return done.exit_code
    except typer.TyperException as error:
        problem = error.format_message().rstrip(".")
        is_unquoted = "unexpected extra argument" in problem and sys.argv[1] == "run"
        message = f"{problem}. {'Put the task in quotes' if is_unquoted else 'See --help'}."
        terminal.error(message)
        _tell_script("UsageError", message)
        return EXIT_USAGE
