"""One contestant's process. It reads a job from each line of its input, and prints what the job cost.

It imports little of its own, so that the time to the first reply is the contestant's.
"""

import asyncio
import gc
import importlib
import json
import resource
import sys
import time

from benchmarks.cost.work import Setup, answer, tools


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


async def main(contestant: str, url: str, folder: str) -> None:
    module, _, function = contestant.partition(":")
    build = getattr(importlib.import_module(f"benchmarks.cost.contestants.{module}"), function)
    paths: list[str] = []
    built = {}
    for line in sys.stdin:
        job = json.loads(line)
        runs, together, kind = job.pop("runs", 1), job.pop("together", 1), job.pop("tool", "async")
        setup = Setup(url, tools(paths)[kind], folder, **job)
        if (key := (kind, setup.model, setup.stream)) not in built:
            built[key] = build(setup)
        if len(built) > 1:
            gc.collect()
        paths.clear()
        texts, memory, began = [], peak_bytes(), time.process_time()
        for _ in range(runs):
            texts += await asyncio.gather(*(built[key]() for _ in range(together)))
        ended = time.process_time()

        files = [f"file-{index}.txt" for index in range(setup.steps - 1)]
        if set(texts) != {"".join(answer(len(files), setup.chunks))}:
            sys.exit(f"{contestant} gave a wrong answer: {texts[0][:200]!r}")
        if sorted(paths) != sorted(files * len(texts)):
            sys.exit(f"{contestant} made {len(paths)} tool calls, not {len(files) * len(texts)}.")
        cost = {"cpu": (ended - began) / len(texts), "since_start": ended, "memory": peak_bytes() - memory}
        print(json.dumps(cost), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
