"""The commands. Each returns its exit code."""

from __future__ import annotations

from typing import Annotated

import typer

from surefoot.cli.chat import chat
from surefoot.cli.eval import evaluate
from surefoot.cli.replay import replay
from surefoot.cli.run import run
from surefoot.cli.serve import serve
from surefoot.cli.sessions import sessions
from surefoot.cli.submit import submit
from surefoot.cli.ui import ui
from surefoot.cli.worker import worker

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
