"""The entry point. Every expected failure ends here, as one line and an exit code."""

from __future__ import annotations

import io
import logging
import os
import sys

from surefoot.cli import exits, terminal
from surefoot.core.errors import ConfigurationError, MissingRequirement, SurefootError


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    logging.getLogger("surefoot").addHandler(terminal.LogLines(logging.WARNING))
    try:
        code = _dispatch()
        sys.stdout.flush()
    except KeyboardInterrupt as interrupt:
        terminal.note(
            f"Interrupted. {interrupt.args[0] if interrupt.args else 'Run it again to start over.'}"
        )
        code = exits.INTERRUPTED
    except BrokenPipeError:  # The reader left, as `head` does. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = exits.ERROR
    except SurefootError as error:
        terminal.error(str(error))
        is_usage = isinstance(error, ConfigurationError) and not isinstance(error, MissingRequirement)
        code = exits.USAGE if is_usage else exits.ERROR
    sys.exit(code)


def _dispatch() -> int:
    import typer

    from surefoot.cli.app import app

    command = typer.main.get_command(app)
    try:
        # Not command.main(), which would swallow Ctrl-C and print usage errors as a panel.
        with command.make_context("surefoot", sys.argv[1:] or ["--help"]) as context:
            return command.invoke(context) or 0
    except typer.Exit as done:
        return done.exit_code
    except typer.TyperException as error:
        terminal.error(f"{error.format_message().rstrip('.')}. See --help.")
        return exits.USAGE
