"""`surefoot replay`: plays a stored conversation through today's hardening."""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated

import typer

from surefoot.cli import terminal
from surefoot.cli.options import AsJSON, BaseURL, StoreURL, default_store
from surefoot.cli.outcome import EXIT_ERROR, errors_as_json, print_json
from surefoot.cli.sessions.commands import Session
from surefoot.core.errors import require
from surefoot.core.inspection import NO_RECORD


def replay(
    session: Session,
    store: StoreURL = None,
    model: Annotated[
        str | None, typer.Option("--model", "-m", help="Another model, which takes over.")
    ] = None,
    base_url: BaseURL = None,
    from_step: Annotated[
        int, typer.Option("--from-step", min=1, help="The step at which it takes over.")
    ] = 1,
    as_json: AsJSON = False,
) -> int:
    """Play a conversation's recorded replies and results again. No tool runs. Exits 1 on a difference."""
    from surefoot import testing
    from surefoot.cli.credentials import choose_model

    with errors_as_json(as_json):
        require(model or (from_step == 1 and not base_url), "--from-step and --base-url need a --model.")
        other = choose_model(model, base_url) if model else None
        played = testing.replay(default_store(store), session, model=other, from_step=from_step)
    if not played.has_record:
        terminal.note(f"{NO_RECORD} Their mended replies were played, with open tool schemas.")
    if as_json:
        turns = [
            {
                "prompt": turn.prompt,
                "status": turn.result.status if turn.result else "failed",
                "text": turn.result and turn.result.text,
                "interventions": [asdict(item) for item in turn.interventions],
                "difference": turn.difference,
            }
            for turn in played.turns
        ]
        print_json({"session": session, "difference": played.difference, "turns": turns})
    else:
        for turn in played.turns:
            print(f"Prompt: {terminal.one_line(turn.prompt, 100)}")
            for item in turn.interventions:
                print(terminal.one_line(f"- {item.kind}: {item.detail}", 200))
            ending = f"{turn.result.status}: {turn.result.text}" if turn.result else "failed"
            print(f"Ended {terminal.one_line(ending, 400)}\n")
        print(
            terminal.inert(f"First difference: {played.difference}")
            if played.difference
            else "No difference."
        )
    return EXIT_ERROR if played.difference else 0
