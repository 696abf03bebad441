"""`surefoot run`: one task, about the files in the working directory."""

from __future__ import annotations

import asyncio
from typing import Annotated

import typer

from surefoot.agent import Agent
from surefoot.cli.options import AsJSON, BaseURL, MaxSteps, ModelName
from surefoot.cli.piped import piped_text
from surefoot.cli.progress import watch
from surefoot.cli.report import errors_as_json, report
from surefoot.core.errors import require
from surefoot.harness import Workspace
from surefoot.models import resolve_model

INSTRUCTIONS = (
    "You answer questions about the files in the user's folder. Look in the files before you answer."
)


def run(
    task: Annotated[
        str, typer.Argument(help="What to do. Piped input is added to it.", show_default=False)
    ] = "",
    model: ModelName = "local",
    base_url: BaseURL = None,
    max_steps: MaxSteps = 50,
    as_json: AsJSON = False,
) -> int:
    """Run one task on the files in this folder. The answer goes to stdout, and progress to stderr."""
    with errors_as_json(as_json):
        agent = Agent(
            resolve_model(model, base_url=base_url),
            instructions=INSTRUCTIONS,
            tools=Workspace().tools,
            max_steps=max_steps,
        )
        prompt = "\n\n".join(filter(str.strip, (task, piped_text(is_needed=not task))))
        require(prompt, 'There is no task. Give one, as in: surefoot run "What is this project about?"')
        return report(asyncio.run(watch(agent.stream(prompt))), as_json=as_json)
