"""Runs the command that was asked for. Every expected failure ends here, as one line and an exit code."""

from __future__ import annotations

import errno
import io
import logging
import os
import sys
from collections.abc import Callable
from itertools import takewhile

import typer

from surefoot.cli import exits, terminal
from surefoot.cli.app import app
from surefoot.cli.report import print_failure
from surefoot.core.errors import ConfigurationError, MissingRequirement, SurefootError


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
        code = exits.INTERRUPTED
    except BrokenPipeError:  # The reader left, as `head` does. Python would complain again at exit.
        _drop_output()
        code = exits.ERROR
    except SurefootError as error:
        terminal.error(str(error))
        is_usage = isinstance(error, ConfigurationError) and not isinstance(error, MissingRequirement)
        code = exits.USAGE if is_usage else exits.ERROR
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) or error.filename:
            raise
        terminal.error(f"Cannot write the output: {error.strerror}. Free some space, or send it elsewhere.")
        _drop_output()
        code = exits.ERROR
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
        return exits.USAGE
