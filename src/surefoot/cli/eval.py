"""`surefoot eval`: how many tasks a model or an agent solves, and what hardening does for it."""

from __future__ import annotations

import json
import math
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from surefoot.cli import terminal
from surefoot.cli.credentials import choose_model, provider_of
from surefoot.cli.loading import load_object, load_tools
from surefoot.cli.options import (
    AsJSON,
    BaseURL,
    MaxSteps,
    ProfileFile,
    ToolModules,
    data_folder,
    with_agent_options,
)
from surefoot.cli.outcome import errors_as_json, print_json
from surefoot.cli.serve import FirstEvent, Idle, Total
from surefoot.core.errors import ConfigurationError, ModelError, require
from surefoot.core.model import Model
from surefoot.core.threads import run_blocking
from surefoot.core.tools import Tool, toolbox
from surefoot.models.http_model import load_profile
from surefoot.policies import Timeout

if TYPE_CHECKING:
    from surefoot.evaluation.attempt import Attempt
    from surefoot.evaluation.journal import Outcome
    from surefoot.evaluation.own_agent import OwnAgent
    from surefoot.evaluation.runner import Column, Job, Plan

UNDER_THRESHOLD = 3  # The exit code.
_TIMEOUT = Timeout()
_PROFILE = Path("surefoot-profile.json")
_SAMPLE = 100


class Hardening(StrEnum):
    OFF = "off"
    ON = "on"
    BOTH = "both"


def _flag(name: str, metavar: str | None, help: str, **options: Any) -> Any:
    return typer.Option(*name.split(), metavar=metavar, help=help, **options)


Models = Annotated[
    list[str] | None,
    _flag("--model -m", "MODEL", "As for run, and SUREFOOT_MODEL or local by default. Repeat it to compare."),
]
AgentName = Annotated[str | None, _flag("--agent", "MODULE:NAME", "Your Agent, or a function that makes it.")]
SuiteName = Annotated[
    str | None,
    _flag("--suite", "SUITE", "lookups (the default), jobs, tuning, bfcl, or your YAML or JSON file."),
]
Only = Annotated[list[str] | None, _flag("--only", "NAME", "A task's id, or a kind. Repeatable.")]
Sample = Annotated[int | None, _flag("--sample", "N", f"How many items of bfcl ({_SAMPLE}).", min=1)]
Seed = Annotated[int | None, _flag("--seed", "N", "Draws another sample of bfcl.")]
Sides = Annotated[Hardening | None, _flag("--hardening", None, "Which runs to make. The default is both.")]
Tune = Annotated[bool, _flag("--tune", None, "Try each strategy on the model, and save the best.")]
SaveProfile = Annotated[Path | None, _flag("--save-profile", "FILE", f"For --tune. Default: {_PROFILE}.")]
Repeats = Annotated[int, _flag("--repeats", "N", "How often each task runs.", min=1, max=1000)]
Concurrency = Annotated[int, _flag("--concurrency", "N", "How many tasks run at a time.", min=1)]
MinSolved = Annotated[
    float | None, _flag("--min-solved", "PERCENT", "Exit with 3 if fewer tasks are solved.", min=0, max=100)
]
MaxWrong = Annotated[
    float | None, _flag("--max-wrong", "PERCENT", "Exit with 3 if more answers are wrong.", min=0, max=100)
]
Temperature = Annotated[float, _flag("--temperature", None, "For every model call.", min=0)]
MaxTokens = Annotated[int, _flag("--max-tokens", None, "The longest reply, reasoning included.", min=1)]
Results = Annotated[
    Path | None, _flag("--results-dir", "FOLDER", "For results and transcripts. Default: your data folder.")
]
Fresh = Annotated[bool, _flag("--fresh", None, "Use no earlier result and no cached reply.")]


@dataclass(frozen=True, kw_only=True)
class EvalOptions:
    models: Models = None
    base_url: BaseURL = None
    profile: ProfileFile = None
    agent: AgentName = None
    suite: SuiteName = None
    tools: ToolModules = None
    only: Only = None
    sample: Sample = None
    seed: Seed = None
    hardening: Sides = None
    tune: Tune = False
    save_profile: SaveProfile = None
    repeats: Repeats = 1
    concurrency: Concurrency = 1
    min_solved: MinSolved = None
    max_wrong: MaxWrong = None
    temperature: Temperature = 0.0
    max_tokens: MaxTokens = 512
    max_steps: MaxSteps = 10
    timeout: Total = _TIMEOUT.total
    first_event_timeout: FirstEvent = _TIMEOUT.first_event
    idle_timeout: Idle = _TIMEOUT.idle
    results: Results = None
    fresh: Fresh = False
    as_json: AsJSON = False

    @property
    def sides(self) -> list[str]:
        chosen = self.hardening or (Hardening.ON if self.agent or self.tune else Hardening.BOTH)
        return [side for side in ("off", "on") if chosen in (side, Hardening.BOTH)]

    @property
    def profile_to_save(self) -> Path:
        return (self.save_profile or _PROFILE).expanduser()


@with_agent_options
def evaluate(options: EvalOptions) -> int:
    """Count the tasks that a model or your own agent solves. The same command resumes."""
    from surefoot.evaluation import report
    from surefoot.evaluation.runner import best

    with errors_as_json(options.as_json), redirect_stdout(sys.stderr):  # A user's tool may print.
        _check(options)
        plan = _plan(options)
        columns: list[Column] = []
        models = _models(options, plan.agent)
        for name, model in models.items():
            if len(models) > 1:
                terminal.note(f"Model {name}")
            columns += _run(options, plan, name, model)
        chosen = best(columns) if options.tune else None
        notes = [*report.notes(columns), *([_save(options, chosen)] if chosen else [])]
    judged = [chosen] if chosen else [column for column in columns if column.side == options.sides[-1]]
    misses = list(report.misses(judged, min_solved=options.min_solved, max_wrong=options.max_wrong))
    if options.as_json:
        print_json({**report.as_json(columns, chosen=chosen), "notes": notes, "missed": misses})
    else:
        print(terminal.inert(report.as_text(columns, notes)), flush=True)
    for miss in misses:
        terminal.note(miss, "red")
    return UNDER_THRESHOLD if misses else 0


def _check(options: EvalOptions) -> None:
    """Flags that do not go together are refused, never dropped."""
    is_bfcl = options.suite == "bfcl"
    require(options.suite or not options.tools, "--tools goes with a --suite whose tasks name those tools.")
    require(math.isfinite(options.temperature), "--temperature takes a number, such as 0.7.")
    for flag, share in (("--min-solved", options.min_solved), ("--max-wrong", options.max_wrong)):
        require(
            share is None or share == 0 or share >= 1,
            f"{flag} takes a percentage, 0 or from 1 to 100. For four in five, write 80.",
        )
    require(
        is_bfcl or (options.sample is None and options.seed is None),
        "--sample and --seed go with --suite bfcl.",
    )
    require(
        not (is_bfcl and (options.agent or options.tools)),
        "The leaderboard brings its own tools. Leave out --agent and --tools.",
    )
    require(
        not options.agent or options.sides == ["on"],
        "An --agent runs as it is built. Leave out --hardening, or evaluate one built with control=False.",
    )
    require(
        not options.agent or options.models or not (options.base_url or options.profile),
        "An --agent has its own model. Give --model too, or leave out --base-url and --profile.",
    )
    require(options.tune or not options.save_profile, "--save-profile goes with --tune.")
    if options.tune:
        path = options.profile_to_save
        require(options.sides == ["on"], "--tune chooses among ways to harden. Leave out --hardening.")
        require(len(set(options.models or ())) < 2, "--tune makes a profile for one model. Give one --model.")
        require(
            not path.is_dir() and path.parent.is_dir() and os.access(path.parent, os.W_OK),
            f"Cannot write the profile {path}. Give --save-profile a file in a folder that exists.",
        )


def _plan(options: EvalOptions) -> Plan:
    from surefoot.evaluation.attempt import Limits
    from surefoot.evaluation.runner import Plan

    tools = toolbox(tool for spec in dict.fromkeys(options.tools or ()) for tool in load_tools(spec))
    agent = _own_agent(options.agent) if options.agent else None
    timeout = Timeout(
        total=options.timeout or None,
        first_event=options.first_event_timeout or None,
        idle=options.idle_timeout or None,
    )
    return Plan(
        cases=_leaderboard(options) if options.suite == "bfcl" else _cases(options, tools, agent),
        limits=Limits(
            temperature=options.temperature, max_tokens=options.max_tokens, max_steps=options.max_steps
        ),
        folder=options.results.expanduser() if options.results else data_folder() / "evals",
        python_tools=tools,
        agent=agent,
        policies=[timeout],
        repeats=options.repeats,
        concurrency=options.concurrency,
        fresh=options.fresh,
    )


def _own_agent(spec: str) -> OwnAgent:
    from surefoot.evaluation.attempt import source_of
    from surefoot.evaluation.own_agent import OwnAgent

    source = load_object(spec, default="agent")
    module = spec if spec.endswith(".py") else spec.rpartition(":")[0] or spec
    return OwnAgent(spec, source, version=source_of(load_object(module)))


def _cases(
    options: EvalOptions, tools: Mapping[str, Tool], agent: OwnAgent | None
) -> dict[str, Callable[[], Attempt]]:
    from surefoot.evaluation.attempt import Attempt
    from surefoot.evaluation.reading import find_suite, read_suite, select

    path = find_suite(options.suite or ("tuning" if options.tune else None))
    suite = read_suite(path, python_tools=tools, agent=agent, load_check=load_object)
    return {task.id: partial(Attempt, suite, task) for task in select(suite.tasks, options.only or ())}


def _leaderboard(options: EvalOptions) -> dict[str, Callable[[], Attempt]]:
    from surefoot.evaluation import bfcl
    from surefoot.evaluation.reading import select
    from surefoot.models.local.model import _cache_dir

    wheel = bfcl.wheel_in(Path(_cache_dir(), "bfcl"))
    items = {item.task.id: item for item in bfcl.sample(wheel, options.sample or _SAMPLE, options.seed or 0)}
    tasks = select([item.task for item in items.values()], options.only or ())
    return {task.id: partial(bfcl.LeaderboardAttempt, items[task.id]) for task in tasks}


def _models(options: EvalOptions, agent: OwnAgent | None) -> dict[str, Model]:
    if agent and not options.models:
        return {agent.model.profile.name: agent.model}
    names = options.models or [os.environ.get("SUREFOOT_MODEL") or "local"]
    # Beside a bare name, which needs --base-url, a provider has its own address.
    is_mixed = not all(map(provider_of, names))
    return {
        name: choose_model(
            name, None if is_mixed and provider_of(name) else options.base_url, profile=options.profile
        )
        for name in names
    }


def _run(options: EvalOptions, plan: Plan, name: str, model: Model) -> list[Column]:
    from rich.text import Text

    from surefoot.evaluation.runner import Column, identify, left_to_run, run_all, strategies

    setup = run_blocking(
        lambda: identify(
            model, plan.limits, python_tools=plan.python_tools, agent=plan.agent, policies=plan.policies
        )
    )
    columns = [
        Column(plan, model, setup, side, name=name, changes=changes)
        for side in options.sides
        for changes in (strategies(model.profile) if options.tune else [{}])
    ]
    jobs, total = left_to_run(plan, columns), len(plan.cases) * plan.repeats * len(columns)
    done = total - len(jobs)
    if done:
        terminal.note(f"{done} of {total} results are from earlier. --fresh runs them again.")
    spinner = terminal.console().status("") if sys.stderr.isatty() else None

    def on_start(job: Job) -> None:
        if spinner:
            spinner.update(Text(f"[{done + 1}/{total}] {job}"))

    def on_end(job: Job, outcome: Outcome) -> None:
        nonlocal done
        done += 1
        verdict = outcome.answer if outcome.status == "error" else outcome.problem or "solved"
        cached = f", {outcome.cached_seconds:.0f} of them cached" if outcome.cached_calls else ""
        terminal.note(f"[{done}/{total}] {job}: {verdict} ({outcome.seconds:.0f} s{cached})")

    resume = (
        "Run the same command without --fresh to resume." if plan.fresh else "Run the same command to resume."
    )
    try:
        with spinner or nullcontext():
            run_blocking(lambda: run_all(plan, jobs, on_start=on_start, on_end=on_end))
    except KeyboardInterrupt:
        raise KeyboardInterrupt(resume) from None
    except ModelError as error:
        error.args = (f"{error} {resume}",)
        raise
    return columns


def _save(options: EvalOptions, chosen: Column) -> str:
    """Write the profile, and say so."""
    path = options.profile_to_save
    if not chosen.summary.solved:
        return "No strategy solved a task, so no profile is saved. Read the transcripts."
    earlier = load_profile(options.profile) if options.profile else {}
    fields = {"name": chosen.setup["model"]["name"], **earlier, **chosen.changes}
    try:
        path.write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")
    except OSError as error:
        raise ConfigurationError(
            f"Cannot write {path}: {error.strerror}. Run again with another --save-profile."
        ) from error
    return f"The best strategy is {chosen.way}. Use it with --profile {path}, or as a model's profile=."
