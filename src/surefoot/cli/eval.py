"""`surefoot eval`: what hardening does for a model, on a suite of tasks."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, redirect_stdout
from dataclasses import asdict
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from surefoot.cli import terminal
from surefoot.cli.credentials import choose_model
from surefoot.cli.loading import load_object, load_tools
from surefoot.cli.options import AsJSON, BaseURL, MaxSteps, ModelName, ToolModules
from surefoot.cli.report import errors_as_json, print_json
from surefoot.cli.serve import FirstEvent, Idle, Total
from surefoot.cli.storage import data_folder
from surefoot.core.errors import ModelError, require
from surefoot.core.threads import run_blocking
from surefoot.core.tools import toolbox
from surefoot.policies import Timeout

if TYPE_CHECKING:
    from surefoot.evaluation.journal import Journal, Outcome

_NO_TOOLS = (
    "This server has no native tool calling for this model. With hardening off, a plain loop lists the "
    "tools in the prompt and reads well-formed calls, with no repair."
)
_MOST_TASKS_SHOWN = 10
_TIMEOUT = Timeout()


class Hardening(StrEnum):
    OFF = "off"
    ON = "on"
    BOTH = "both"


SuiteFile = Annotated[
    Path | None, typer.Option("--suite", metavar="FILE", help="Your own tasks, as YAML or JSON.")
]
Only = Annotated[
    list[str] | None, typer.Option("--only", metavar="NAME", help="A task's id, or a kind. Repeatable.")
]
Sides = Annotated[Hardening, typer.Option("--hardening", help="Which runs to make.")]
Temperature = Annotated[float, typer.Option("--temperature", min=0, help="For every model call.")]
MaxTokens = Annotated[int, typer.Option("--max-tokens", min=1, help="The longest reply, reasoning included.")]
Results = Annotated[
    Path | None,
    typer.Option(
        "--results-dir", metavar="FOLDER", help="For results and transcripts. Default: your data folder."
    ),
]
Fresh = Annotated[bool, typer.Option("--fresh", help="Run tasks again that have a result.")]


def evaluate(
    model: ModelName = "local",
    base_url: BaseURL = None,
    suite: SuiteFile = None,
    tools: ToolModules = None,
    only: Only = None,
    hardening: Sides = Hardening.BOTH,
    temperature: Temperature = 0.0,
    max_tokens: MaxTokens = 512,
    max_steps: MaxSteps = 10,
    results: Results = None,
    fresh: Fresh = False,
    as_json: AsJSON = False,
    timeout: Total = _TIMEOUT.total,
    first_event_timeout: FirstEvent = _TIMEOUT.first_event,
    idle_timeout: Idle = _TIMEOUT.idle,
) -> int:
    """Count the tasks that a model solves with hardening off and on. The same command resumes."""
    from surefoot.evaluation.attempt import Attempt, Limits, definition_of, solve
    from surefoot.evaluation.cache import ReplyCache
    from surefoot.evaluation.identity import identify
    from surefoot.evaluation.journal import Journal
    from surefoot.evaluation.reading import find_suite, read_suite, select

    with errors_as_json(as_json), redirect_stdout(sys.stderr):  # A user's tool may print.
        require(suite or not tools, "--tools goes with a --suite whose tasks name those tools.")
        require(math.isfinite(temperature), "--temperature takes a number, such as 0.7.")
        own = toolbox(tool for spec in dict.fromkeys(tools or ()) for tool in load_tools(spec))
        loaded = read_suite(find_suite(suite), python_tools=own, load_check=load_object)
        tasks = select(loaded, only or ())
        limits = Limits(temperature=temperature, max_tokens=max_tokens, max_steps=max_steps)
        target = choose_model(model, base_url)
        setup = run_blocking(lambda: identify(target, limits, python_tools=own))
        folder = results.expanduser() if results else data_folder() / "evals"
        who = [setup["model"]["provider"], setup["model"]["name"], setup["served_by"], setup["server"], 1]
        cache = ReplyCache(folder / "replies", who, reads=not fresh)
        policies = [
            Timeout(total=timeout or None, first_event=first_event_timeout or None, idle=idle_timeout or None)
        ]
        sides = [side for side in ("off", "on") if hardening in (side, Hardening.BOTH)]
        journals = {side: Journal(folder, f"hardening-{side}", setup) for side in sides}
        for journal in journals.values() if fresh else ():
            journal.forget(task.id for task in tasks)

        total = len(tasks) * len(sides)
        kept = {
            (outcome.definition, side)
            for side in sides
            for outcome in journals[side].outcomes.values()
            if outcome.status != "error"
        }
        left = [
            (task, side)
            for task in tasks
            for side in sides
            if (definition_of(loaded, task), side) not in kept
        ]
        if len(left) < total:
            terminal.note(
                f"{total - len(left)} of {total} results are from earlier. --fresh runs them again."
            )
        resume = f"Run the same command{' without --fresh' * fresh} to resume."
        try:
            for number, (task, side) in enumerate(left, total - len(left) + 1):
                label, attempt = f"[{number}/{total}] {task.id}, hardening {side}", Attempt(loaded, task)
                with terminal.console().status(_plain(label)) if sys.stderr.isatty() else nullcontext():
                    run = partial(
                        solve,
                        attempt,
                        target,
                        limits,
                        hardening=side == "on",
                        python_tools=own,
                        cache=cache,
                        policies=policies,
                    )
                    outcome, transcript = attempt.finish(*run_blocking(run))
                journals[side].add(outcome, transcript)
                verdict = outcome.answer if outcome.status == "error" else outcome.problem or "solved"
                terminal.note(f"{label}: {verdict} ({outcome.seconds:.0f} s)")
        except KeyboardInterrupt:
            raise KeyboardInterrupt(resume) from None
        except ModelError as error:
            error.args = (f"{error} {resume}",)
            raise
    outcomes = {side: [journals[side].outcomes[task.id] for task in tasks] for side in sides}
    (_print_json if as_json else _print_text)(setup, outcomes, journals, list(_notes(outcomes)))
    return 0


def _notes(outcomes: Mapping[str, Sequence[Outcome]]) -> Iterator[str]:
    """What a reader of the scores could otherwise take for the model's doing."""
    every = [outcome for items in outcomes.values() for outcome in items]
    if any(outcome.lacked_tools for outcome in outcomes.get("off", ())):
        yield _NO_TOOLS
    if errors := [outcome.answer for outcome in every if outcome.status == "error"]:
        yield f"{len(errors)} of the runs ended in an error. The same command tries them again. {errors[0]}"
    if any("cut_off_answer" in outcome.interventions for outcome in every):
        yield "Hardening reports a cut-off answer as partial, which does not count. Raise --max-tokens."


def _plain(text: str) -> Any:
    from rich.text import Text

    return Text(text)


def _print_json(
    setup: Mapping[str, Any],
    outcomes: Mapping[str, Sequence[Outcome]],
    journals: Mapping[str, Journal],
    notes: Sequence[str],
) -> None:
    from surefoot.evaluation.summary import summarize

    def fields(side: str, outcome: Outcome) -> dict[str, Any]:
        path = journals[side].transcript(outcome.task)
        return {**asdict(outcome), "solved": outcome.solved, "transcript": str(path)}

    runs = {
        side: {**asdict(summarize(items)), "tasks": [fields(side, item) for item in items]}
        for side, items in outcomes.items()
    }
    print_json({"setup": setup, "hardening": runs, "notes": notes})


def _print_text(
    setup: Mapping[str, Any],
    outcomes: Mapping[str, Sequence[Outcome]],
    journals: Mapping[str, Journal],
    notes: Sequence[str],
) -> None:
    from surefoot.evaluation.summary import summarize, table

    rows = table({f"Hardening {side}": summarize(items) for side, items in outcomes.items()})
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    heading = (
        "{model[name]}: temperature {temperature:g}, {max_tokens} tokens a reply, {max_steps} steps a task"
    )
    lines = [heading.format(**setup), ""]
    lines += ["   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    lines += [line for note in notes for line in ("", note)]
    if len(outcomes) == 2:
        changed = [on for off, on in zip(*outcomes.values(), strict=True) if off.solved != on.solved]
        lines.append("")
        for label, solved in (("Gained", True), ("Lost", False)):
            lines.append(f"{label} by hardening: {_listed([o.task for o in changed if o.solved == solved])}")
    for side, items in outcomes.items():
        lines += ["", f"Transcripts, hardening {side}: {journals[side].transcript(items[0].task).parent}"]
        if failed := [item.task for item in items if not item.solved]:
            lines.append(f"Not solved: {_listed(failed)}")
    print(terminal.inert("\n".join(lines)))


def _listed(tasks: Sequence[str]) -> str:
    more = len(tasks) - _MOST_TASKS_SHOWN
    return (", ".join(tasks[:_MOST_TASKS_SHOWN]) or "none") + f" and {more} more" * (more > 0)
