"""Starting, sharing and stopping the worker process that holds a model.

A thread would not do. xllamacpp keeps the GIL for the whole of a load, which freezes the event loop and
Ctrl-C, and llama.cpp aborts its process on some damaged files.
"""

from __future__ import annotations

import asyncio
import atexit
import json
import logging
import os
import re
import secrets
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from surefoot.core.errors import ModelError

logger = logging.getLogger("surefoot")


@dataclass(frozen=True, slots=True)
class Job:
    """What a worker loads. Equal jobs share one worker."""

    source: str | None
    cache: str
    context_window: int | None
    threads: int | None


@dataclass(frozen=True, slots=True)
class Endpoint:
    """Where a loaded model answers."""

    name: str
    url: str
    key: str = field(repr=False)


class Engine:
    """One model's worker, for any number of threads and event loops. It is replaced if it fails or dies."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._lock = threading.Lock()
        self._worker: _Worker | None = None

    async def endpoint(self) -> Endpoint:
        with self._lock:
            if self._worker is None or self._worker.ended:
                self._worker = _Worker(self._job)
            worker = self._worker
            worker.waiters += 1
        try:
            if not worker.outcome.done():
                await asyncio.wrap_future(worker.outcome)
        finally:
            with self._lock:
                worker.waiters -= 1
                if not worker.waiters and not worker.outcome.done():
                    worker.stop()
        outcome = worker.outcome.result()
        if isinstance(outcome, str):
            raise ModelError(outcome)
        return outcome


_engines: dict[Job, Engine] = {}


def engine_for(job: Job) -> Engine:
    return _engines.setdefault(job, Engine(job))


class _Worker:
    """The process, and the thread that reads its events. `outcome` is an endpoint or an error's text."""

    def __init__(self, job: Job) -> None:
        self.waiters = 0
        self.ended = False
        self.outcome: Future[Endpoint | str] = Future()
        self.outcome.set_running_or_notify_cancel()  # so that one waiter cannot cancel it for the others
        self._key = secrets.token_urlsafe(32)
        self._owner = os.getpid()
        self._bar: Any = None
        self._loading = ""
        try:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115 - the reader closes it
            self._process = subprocess.Popen(
                # -P: a gguf.py in the working directory must not be run.
                [sys.executable, "-P", "-m", "surefoot.models.local.worker"],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(str(path) for path in sys.path if path)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                # Ctrl-C is for the caller, who may want the model for the next turn.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError as error:
            raise ModelError(
                f"Could not start the local model's process: {error}. Check free memory and disk space."
            ) from error
        self._reader = threading.Thread(target=self._read, args=(job,), name="surefoot-local", daemon=True)
        self._reader.start()
        atexit.register(self.stop)

    def stop(self) -> None:
        if os.getpid() == self._owner:  # a forked child's exit leaves the model to its parent
            self.ended = True
            self._process.kill()
            self._reader.join(timeout=1)  # it ends the progress bar's line

    def _read(self, job: Job) -> None:
        process = self._process
        assert process.stdin and process.stdout
        failure = ""
        try:
            # The worker exits when its stdin closes, so it cannot outlive a caller that is killed.
            with suppress(OSError):
                os.write(process.stdin.fileno(), json.dumps([asdict(job), self._key]).encode() + b"\n")
            with suppress(ValueError):  # a line cut short by the worker's death
                for line in process.stdout:
                    failure = self._handle(**json.loads(line)) or failure
        finally:
            self.ended = True
            atexit.unregister(self.stop)
            process.kill()
            with process, self._log:
                code = process.wait()
                if not self.outcome.done():
                    self.outcome.set_result(_one_line(failure or self._explain(code)))
            self._close_bar()

    def _handle(self, kind: str, text: str, **details: Any) -> str | None:
        if kind == "progress":
            self._draw(text, **details)
            return None
        self._close_bar()
        if kind == "notice":
            logger.warning("%s", _one_line(text))
        elif kind == "loading":
            self._loading = text
        elif kind == "ready":
            self.outcome.set_result(Endpoint(text, details["url"], self._key))
        return text if kind == "error" else None

    def _draw(self, label: str, done: int, total: int | None) -> None:
        from tqdm import tqdm  # type: ignore[import-untyped]

        if sys.stderr is None:
            return
        label = _one_line(label)
        if self._bar is None or self._bar.desc != label:
            self._close_bar()
            pause = 0.1 if sys.stderr.isatty() else 10
            self._bar = tqdm(
                desc=label, initial=done, total=total, unit="B", unit_scale=True, mininterval=pause
            )
        self._bar.update(done - self._bar.n)

    def _close_bar(self) -> None:
        bar, self._bar = self._bar, None
        if bar is not None:
            bar.close()

    def _explain(self, code: int) -> str:
        """Say why the worker ended without a word, from its log."""
        self._log.seek(0)
        lines = self._log.read(1_000_000).decode(errors="replace").strip().splitlines()
        if not self._loading:
            cause = lines[-1][:300] if lines else f"exit code {code}"
            return f"The local model's process ended early ({cause}). Reinstall Surefoot's 'local' extra."
        causes = [match[0] for line in lines if (match := _CAUSE.search(line))]
        cause = causes[0][:300] if causes else f"exit code {code}"
        return (
            f"llama.cpp could not load {self._loading} ({cause})."
            " If the file is damaged, delete it and get it again; if memory is short, use a smaller model or"
            " context_window; if the model is new, upgrade xllamacpp."
        )


_CAUSE = re.compile(r"(?<=error loading model: ).*|GGML_ASSERT.*|failed to .*|(?<=error: ).*")


def _one_line(text: str) -> str:
    """File names and server replies are someone else's text."""
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())
