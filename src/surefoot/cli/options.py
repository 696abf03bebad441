"""Options that several commands share."""

from __future__ import annotations

from typing import Annotated

import typer

ModelName = Annotated[
    str,
    typer.Option(
        "--model",
        "-m",
        envvar="SUREFOOT_MODEL",
        help="provider:name, or a bare name together with --base-url.",
    ),
]
BaseURL = Annotated[
    str | None,
    typer.Option(
        "--base-url", metavar="URL", help="An OpenAI-compatible server. Its key, if any, is SUREFOOT_API_KEY."
    ),
]
MaxSteps = Annotated[int, typer.Option("--max-steps", min=1, help="The most model calls for one task.")]
AsJSON = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
