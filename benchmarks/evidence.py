"""Scores the checks of claims, values and arguments on the model-labelled cases in tests/data.

    python -m benchmarks.evidence [--verbose] [FILE]

Each case is played through a default Agent, whose model repeats itself when it is asked again.
"""

import argparse
import asyncio
import json
from collections import Counter
from pathlib import Path

from benchmarks.logs import log_of
from surefoot import Tool, ToolSpec
from surefoot.testing.playback import play

CASES = Path(__file__).parents[1] / "tests" / "data" / "evidence.jsonl"


def _turn(turn):
    last = ("", [turn["call"]]) if "call" in turn else (turn["text"], [])
    return turn["prompt"], [*(("", [made]) for made in turn.get("calls", ())), last]


async def outcome_of(case):
    """ "stopped" if the answer ended as partial or the call was refused, else "questioned" or "passed"."""
    tools = [
        Tool(
            print,
            spec=ToolSpec(t["name"], t["description"], t["parameters"]),
            read_only=t.get("read_only", False),
        )
        for t in case["tools"]
    ]
    turns = [*map(_turn, case.get("earlier") or ()), _turn(case)]
    result = (await play(log_of(turns), tools=tools, instructions=case.get("instructions") or "")).result
    kinds = {item.kind for item in result.interventions}
    if "unfounded_argument" in kinds or ("unsupported_answer" in kinds and result.status == "partial"):
        return "stopped"
    return "questioned" if "unsupported_answer" in kinds else "passed"


def read_cases(path=CASES):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path, default=CASES)
    parser.add_argument("--verbose", action="store_true", help="list the cases that went wrong")
    options = parser.parse_args()
    counts = Counter()
    for case in read_cases(options.file):
        outcome = await outcome_of(case)
        counts["faults" if case["fault"] else "good", case["kind"], outcome] += 1
        if options.verbose and outcome != ("stopped" if case["fault"] else "passed"):
            print(outcome, json.dumps(case, ensure_ascii=False))
    for key, count in sorted(counts.items()):
        print(*key, count)


if __name__ == "__main__":
    asyncio.run(main())
