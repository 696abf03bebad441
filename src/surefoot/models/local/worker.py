"""The worker process: it fetches a model, loads it and serves it on loopback until stdin closes.

It may be killed at any moment, so every file is written under another name and then renamed.
"""

from __future__ import annotations

import json
import os
import struct
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from surefoot.core.errors import ModelError, SurefootError, import_extra
from surefoot.models.local.cache import Cache
from surefoot.models.local.engine import Job

_CONTEXT_WINDOW = 16_384
_STRING, _ARRAY = 8, 9
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}


def start_server(path: Path, key: str, context_window: int | None, threads: int | None) -> Any:
    """Set up llama.cpp's server for one user on this machine."""
    trained = _trained_context(path)
    llama = import_extra("xllamacpp", "local")
    params = llama.CommonParams()
    params.model.path = str(path)
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [key]
    params.ui = False
    params.endpoint_slots = False
    params.verbosity = 1  # errors only
    params.n_ctx = min(context_window or _CONTEXT_WINDOW, trained)
    params.n_parallel = 1
    params.cache_ram_mib = 1024  # prompts of other conversations, kept for their next turn
    # A cancelled request is noticed between batches, and a laptop reads a few dozen tokens a second.
    params.n_batch = params.n_ubatch = 128
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads or usable_cores()
    # Thinking takes minutes on a CPU. A request can turn it back on.
    params.default_template_kwargs = {"enable_thinking": "false"}
    try:
        return llama.Server(params)
    except RuntimeError:
        time.sleep(0.05)  # the reason is written to the log by a thread of llama.cpp's
        raise


def usable_cores(system: Path = Path("/")) -> int:
    """Physical cores within this process's affinity and CPU quota. llama.cpp crawls with too many threads."""
    cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    topology = system / "sys/devices/system/cpu"
    try:
        cores = len({(topology / f"cpu{cpu}/topology/thread_siblings_list").read_text() for cpu in cpus})
    except OSError:
        cores = len(cpus) // 2
    cores = max(cores, min(len(cpus), 4))
    return max(1, min([cores, 16, *_cpu_quotas(system)]))


def _cpu_quotas(system: Path) -> list[int]:
    root = system / "sys/fs/cgroup"
    groups = {Path()}
    with suppress(OSError):
        for line in (system / "proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            groups |= {group, *group.parents}
    quotas = []
    for group in groups:
        version_1 = [root / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([root / group / "cpu.max"], version_1):
            with suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    quotas.append(quota // period)
    return quotas


def _trained_context(path: Path) -> int:
    """Read one header field. The gguf package would parse the whole vocabulary first, which takes seconds."""
    try:
        with path.open("rb") as file:
            magic, _, _, count = struct.unpack("<4sIQQ", file.read(24))
            for _ in range(count if magic == b"GGUF" else 0):
                name = _read(file, _STRING)
                value = _read(file, _read(file, 4))
                if name.partition(b".")[2] == b"context_length":
                    return int(value) or _CONTEXT_WINDOW
    except OSError as error:
        raise ModelError(f"Could not read {path}: {error.strerror}. Check its permissions.") from error
    except (struct.error, KeyError, ValueError, TypeError, RecursionError):
        pass
    raise ModelError(
        f"{path} is not a GGUF language model, or is damaged. Name a .gguf file or a model's folder; "
        "if this is the right file, get it again."
    )


def _read(file: BinaryIO, kind: int) -> Any:
    if kind == _STRING:
        return file.read(min(_read(file, 10), 1 << 26))
    if kind == _ARRAY:
        item, count = _read(file, 4), _read(file, 10)
        if count > 1 << 24:
            raise ValueError("no vocabulary is this long")
        return [_read(file, item) for _ in range(count)]
    layout = "<" + _NUMBERS[kind]
    return struct.unpack(layout, file.read(struct.calcsize(layout)))[0]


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
