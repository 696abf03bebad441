"""The worker process: it fetches a model, loads it and serves it on loopback until stdin closes.

It may be killed at any moment, so every file is written under another name and then renamed.
"""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from typing import Any

from surefoot.core.errors import SurefootError
from surefoot.models.local.cache import Cache
from surefoot.models.local.engine import Job
from surefoot.models.local.server import start_server


class Events:
    """JSON lines to the caller. Whatever else is printed, by Python or by C, goes to the log."""

    def __init__(self) -> None:
        self._out = os.fdopen(os.dup(1), "w", buffering=1)
        os.dup2(2, 1)
        self._last = 0.0

    def send(self, kind: str, text: str, **details: Any) -> None:
        print(json.dumps({"kind": kind, "text": text, **details}), file=self._out)

    def notice(self, text: str) -> None:
        self.send("notice", text)

    def progress(self, label: str, done: int, total: int | None) -> None:
        if done in (0, total) or time.monotonic() - self._last > 0.1:
            self._last = time.monotonic()
            self.send("progress", label, done=done, total=total)


def _exit_with_caller() -> None:
    sys.stdin.read()
    os._exit(0)


def main() -> None:
    events = Events()
    fields, key = json.loads(sys.stdin.readline())
    job = Job(**fields)
    watcher = threading.Thread(target=_exit_with_caller, daemon=True)
    watcher.start()
    try:
        name, path = Cache(job.cache, events).find(job.source)
        events.send("loading", str(path))
        server = start_server(path, key, job.context_window, job.threads)
        events.send("ready", name, url=server.listening_address)
        watcher.join()
    except SurefootError as error:
        events.send("error", str(error))
    except Exception as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
    os._exit(1)


if __name__ == "__main__":
    main()
