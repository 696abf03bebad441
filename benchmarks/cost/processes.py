"""Starts the server and the contestants, each in a process of its own."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class Failed(SystemExit):
    """A contestant did not do its job. It has printed why."""


@contextmanager
def process(module: str, *arguments: str, home: str) -> Iterator[subprocess.Popen]:
    # No key, proxy, telemetry setting or skill of the user's may reach a contestant.
    environment = {"PATH": os.environ.get("PATH", ""), "HOME": home, "PYDANTIC_AI_NO_BANNER": "1"}
    command = [sys.executable, "-m", f"benchmarks.cost.{module}", *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=environment, **pipes) as child:
        try:
            yield child
        except BaseException:
            child.kill()
            raise


@contextmanager
def server(folder: str) -> Iterator[str]:
    with process("server", home=folder) as child:
        yield f"http://127.0.0.1:{int(child.stdout.readline())}/v1"


def ask(worker: subprocess.Popen, **job: object) -> dict[str, float]:
    print(json.dumps(job), file=worker.stdin, flush=True)
    if not (line := worker.stdout.readline()):
        raise Failed(f"{worker.args[3]} failed at {job}.")
    return json.loads(line)
