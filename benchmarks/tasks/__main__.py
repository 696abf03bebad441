"""Tasks solved by Surefoot and its peers on one llama-server. The same command resumes.

Run it from the repository's root as `python -m benchmarks.tasks`. docs/eval.md has the method.
"""

import argparse
import os
import re
import shutil
import signal
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import asdict, replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from urllib.parse import urlsplit

import httpx2

from benchmarks.tasks.contestants import CONTESTANTS, CONTEXT
from benchmarks.tasks.meter import metered
from benchmarks.tasks.report import report
from surefoot import SurefootError
from surefoot.core.errors import require
from surefoot.evaluation import checks
from surefoot.evaluation.attempt import Attempt, Limits, product_digest
from surefoot.evaluation.journal import Journal, digest, digest_files
from surefoot.evaluation.reading import BUILT_IN, read_suite, select

HERE = Path(__file__).parent
SCORING = [Path(checks.__file__).with_name(f"{name}.py") for name in ("checks", "mocks", "suite")]


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tasks", description=__doc__)
    add = parser.add_argument
    add("contestants", nargs="*", metavar="CONTESTANT", help=f"Default: all of {', '.join(CONTESTANTS)}.")
    add("--url", help="A llama-server that already runs on loopback.")
    add("--template", choices=["tools", "stock"], default="tools", help="For the server that this starts.")
    add("--suite", type=Path, default=BUILT_IN)
    add("--only", action="append", default=[], metavar="NAME", help="A task's id, or a kind.")
    add("--max-tokens", type=int, default=Limits().max_tokens)
    add("--max-steps", type=int, default=Limits().max_steps)
    add("--time-limit", type=int, default=1800, metavar="SECONDS", help="For one task.")
    add("--results-dir", dest="results", type=Path, default=HERE / "results", metavar="FOLDER")
    add("--report", action="store_true", help="Print the table of kept results, and run nothing.")
    return parser.parse_args()


@contextmanager
def server(options):
    """Yields the server's root URL."""
    if options.url:
        is_local = urlsplit(options.url).hostname in ("127.0.0.1", "localhost", "::1")
        require(is_local, "--url takes a loopback address, such as http://127.0.0.1:8080.")
        yield options.url.rstrip("/").removesuffix("/v1")
        return
    from tests.support import live, services

    is_there = shutil.which("llama-server") or shutil.which("llama-server", path=services.TOOLS)
    require(is_there, "llama-server is neither on PATH nor in .tools. Get it with `make servers`.")
    flags = ["--chat-template-file", HERE / "smollm2-tools.jinja"] if options.template == "tools" else []
    with (
        tempfile.TemporaryDirectory() as folder,
        live.llama_server(Path(folder), context=CONTEXT, flags=flags) as url,
    ):
        yield url.removesuffix("/v1")


def properties(root):
    try:
        return httpx2.get(f"{root}/props", trust_env=False, timeout=60).raise_for_status().json()
    except (httpx2.HTTPError, ValueError) as error:
        raise SurefootError(f"No llama-server is ready at {root}. Start one, or leave out --url.") from error


def identify(name):
    """The contestant's version. Surefoot's changes with its code."""
    require(name in CONTESTANTS, f"There is no contestant {name!r}. Choose from {', '.join(CONTESTANTS)}.")
    package = CONTESTANTS[name].package
    try:
        return version(package) + (f"+{product_digest()}" if package == "surefoot" else "")
    except PackageNotFoundError as error:
        raise SurefootError(
            f"{package} is missing. On Python 3.12 or later: pip install --group bench"
        ) from error


def play(name, attempt, root, limits, seconds):
    calls = limits.max_steps * len(attempt.task.turns)
    with metered(root, replace(limits, max_steps=calls), seconds) as meter:
        try:
            status, answer = CONTESTANTS[name].run(attempt, meter.url, limits)
        except Exception as error:
            if not (meter.exchanges or meter.outage or meter.is_late):
                raise  # It never reached the model, so the fault is in its set-up here.
            status, answer = "error", f"{type(error).__name__}: {error}"
    require(not meter.outage, f"The server failed ({meter.outage}). Run the same command to resume.")
    attempt.exchanges = meter.exchanges
    return attempt.finish("timeout" if meter.is_late else status, answer)


def run(options):
    suite = read_suite(options.suite)
    tasks = select(suite.tasks, options.only)
    limits = Limits(max_tokens=options.max_tokens, max_steps=options.max_steps)
    # All of these are read now, as the files may change during a run of hours.
    versions = {name: identify(name) for name in options.contestants or CONTESTANTS}
    driver, scoring = digest_files([HERE / "contestants.py", HERE / "meter.py"]), digest_files(SCORING)
    with server(options) as root:
        props = properties(root)
        has_tools = props["chat_template_caps"]["supports_tools"]
        for name in versions:
            require(
                has_tools or not CONTESTANTS[name].needs_native_tools,
                f"This server would drop the tools of {name}. Name others, or use the tools template.",
            )
        conditions = {
            "model": "/".join(Path(props["model_path"]).parts[-3:]),
            "build": props["build_info"],
            "context": props["default_generation_settings"]["n_ctx"],
            "suite": digest(suite.model_dump()),
            "tasks": len(suite.tasks),
            "checks": scoring,
            "time_limit": options.time_limit,
            **asdict(limits),
        }
        template = f"{'tools' if has_tools else 'stock'} {digest(props['chat_template'])[:6]}"
        for name, release in versions.items():
            setup = {"conditions": conditions, "version": release, "template": template, "driver": driver}
            journal = Journal(options.results, name if has_tools else f"{name}-stock", setup)
            journal.forget([])  # Marks this setup as the latest, even if all its tasks are done.
            for number, task in enumerate(tasks, 1):
                if task.id not in journal.outcomes:
                    outcome, text = play(name, Attempt(suite, task), root, limits, options.time_limit)
                    journal.add(outcome, text)
                    verdict = f"{'solved' if outcome.solved else 'not solved'} ({outcome.seconds:.0f} s)"
                    print(f"{name} [{number}/{len(tasks)}] {task.id}: {verdict}", file=sys.stderr)


def main():
    options = parse()
    for name in list(os.environ):
        if re.search(r"(?i)API_KEY|BASE_URL|^(OPENAI|OTEL|LOGFIRE)_", name):
            del os.environ[name]
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", OTEL_SDK_DISABLED="true", PYDANTIC_AI_NO_BANNER="1")
    os.environ["no_proxy"] = f"127.0.0.1,{os.environ.get('no_proxy', '')}"
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that `kill` stops the server too.
    try:
        if not options.report:
            run(options)
        print(report(options.results) or f"There are no results in {options.results}.")
    except SurefootError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to resume.", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    main()
