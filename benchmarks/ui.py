"""How the page and `sessions list` slow down as a store, or one run, grows tenfold.

From the checkout: python -m benchmarks.ui [--sessions 100000] [--steps 2000] [--folder FOLDER]
"""

import argparse
import asyncio
import logging
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import httpx2

from surefoot.stores import SQLiteStore
from tests.support.command import SUREFOOT
from tests.support.page import serving
from tests.ui import samples

GOAL = 3
FAILURES = 20  # In a store of any size, so that a filter has to find the same few.
STARTS, REPEATS = 5, 3
# The page's address, the flags of `sessions list`, and a text that both must show.
LISTS = {
    "List": ("/", [], "run-"),
    "Filter: a rare status": ("/?status=failed", ["--status", "failed"], "failed"),
    "Filter: a common intervention": ("/?intervention=nudge", ["--intervention", "nudge"], "run-"),
    "Filter: a rare text": ("/?text=refund", ["--text", "refund"], "Refund"),
}
OVERVIEW = {"Overview": ("/overview", "Endings")}
RUNS = {
    "Run": ("/run?name=long", "was checked"),
    "Run, with what loads afterwards": ("/run?name=long&whole=1", "was checked"),
}


async def build_sessions(path, count):
    store = SQLiteStore(path)
    plain, mended, failed = [
        await samples.entries_of(make) for make in (samples.answered, samples.mended, samples.failed)
    ]
    began = time.time() - count * 10
    for number in range(count):
        entries = failed if number % (count // FAILURES) == 0 else mended if number % 10 == 1 else plain
        await samples.copy(store, f"run-{number}", entries, at=began + number * 10)
    store.close()


async def build_run(path, steps):
    store = SQLiteStore(path)
    await samples.long(store, "long", steps)
    store.close()


def built(folder, build, size):
    path = folder / f"{build.__name__}-{size}.db"
    if not path.exists():
        asyncio.run(build(path, size))
    return path


def page_times(path, target, expected):
    """Seconds for the first request to a new process, and for later ones."""
    with serving(path) as address, httpx2.Client(trust_env=False, timeout=600) as client:
        client.get(httpx2.URL(address).copy_with(path="/static/icon.svg")).raise_for_status()
        times = []
        for _ in range(1 + REPEATS):
            began = time.perf_counter()
            response = client.get(httpx2.URL(address).join(target))
            times.append(time.perf_counter() - began)
            assert response.status_code == 200 and expected in response.text, target
    return times[0], statistics.median(times[1:])


def command_times(path, flags, expected):
    command = [*SUREFOOT, "sessions", "list", "--store", f"sqlite:///{path}", *flags]
    began = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert expected in done.stdout, flags
    return (time.perf_counter() - began,)


def compare(names, measure, paths, *arguments):
    """The two sizes take turns, so that other work on the machine slows both alike."""
    rounds = [[measure(path, *arguments) for path in paths] for _ in range(STARTS)]
    for index, name in enumerate(names):
        small, large = (statistics.median(one[size][index] for one in rounds) for size in (0, 1))
        verdict = "met" if large <= GOAL * small else "**missed**"
        cells = [name, f"{small * 1000:,.0f} ms", f"{large * 1000:,.0f} ms", f"{large / small:.1f}", verdict]
        print(f"| {' | '.join(cells)} |", flush=True)


def compare_pages(pages, paths):
    for name, (target, *_, expected) in pages.items():
        compare([f"{name}, first request", f"{name}, again"], page_times, paths, target, expected)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--folder", type=Path, help="Keep the stores here, and use those that are there.")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).resolve()
        stores = [built(folder, build_sessions, size) for size in (options.sessions // 10, options.sessions)]
        runs = [built(folder, build_run, size) for size in (options.steps // 10, options.steps)]
        print(f"| | A tenth | Full size | Ratio | At most {GOAL} |\n|---|---|---|---|---|")
        compare_pages(LISTS | OVERVIEW, stores)
        compare_pages(RUNS, runs)
        for _, flags, expected in LISTS.values():
            compare([f"`{' '.join(['sessions list', *flags])}`"], command_times, stores, flags, expected)


if __name__ == "__main__":
    main()
