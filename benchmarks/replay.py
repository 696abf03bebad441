"""Plays recorded runs of real models through a default Agent: what does hardening disturb, and catch?

    python -m benchmarks.replay [--verbose] [FILE]

It exits 1 if a figure is worse than its bound, and 0 without the recordings, which are not ours to ship.
"""

import argparse
import asyncio
import gzip
import json
import sys
from collections import Counter
from pathlib import Path

from benchmarks.logs import log_of
from surefoot.testing.playback import play as play_log

RECORDINGS = Path(__file__).parents[2] / "shared" / "data" / "runs.jsonl.gz"
MOST_DISTURBED = 3
LONGEST_LOOP = 20
LEAST_CAUGHT = {
    "loop": 11,
    "announcement": 6,
    "empty": 9,
    "call_as_text": 2,
    "invented_argument": 20,
    "false_claim": 2,
}
CAUGHT_BY = {
    "loop": {"stuck"},
    "announcement": {"nudge"},
    "empty": {"nudge"},
    "call_as_text": {"call_recovered", "nudge"},
    "invented_argument": {"unfounded_argument"},
    "false_claim": {"unsupported_answer"},
}


async def play(path):
    """Each turn's name, its fault if it has one, and what became of it."""
    rows = []
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        for run in map(json.loads, lines):
            turns = [(t["prompt"], [(s["text"], s["calls"]) for s in t["steps"]]) for t in run["turns"]]
            played = (await play_log(log_of(turns), instructions=run["instructions"])).turns if turns else []
            for number, (turn, outcome) in enumerate(zip(run["turns"], played, strict=True)):
                rows.append((f"{run['id']} turn {number}", turn.get("fault"), outcome))
    return rows


def report(rows, *, verbose):
    """Print the figures, and return those that are out of bounds."""
    turns, caught, disturbed = Counter(), Counter(), Counter()
    for name, fault, outcome in rows:
        kinds = list(dict.fromkeys(item.kind for item in outcome.result.interventions))
        turns[fault] += 1
        if fault:
            caught[fault] += bool(CAUGHT_BY[fault] & set(kinds))
        elif not outcome.kept_course:
            disturbed[", ".join(kinds)] += 1
        if verbose and (fault or kinds or outcome.difference):
            print(f"{fault or 'good':18} {name}: {kinds} {outcome.difference or ''}"[:240])
            if not fault:
                print(*(f"{'':19}{item.detail[:200]}" for item in outcome.result.interventions), sep="\n")

    longest = max(outcome.result.steps for _, fault, outcome in rows if fault == "loop")
    print(f"Good turns disturbed: {disturbed.total()} of {turns.pop(None)}")
    for kinds, count in disturbed.most_common():
        print(f"  {kinds}: {count}")
    print("Faults caught:")
    for fault, count in turns.most_common():
        print(f"  {fault}: {caught[fault]} of {count}")
    print(f"The longest loop ended after {longest} steps.")

    missed = [f"fewer than {n} of {fault} caught" for fault, n in LEAST_CAUGHT.items() if caught[fault] < n]
    if disturbed.total() > MOST_DISTURBED:
        missed.append(f"more than {MOST_DISTURBED} good turns disturbed")
    if longest > LONGEST_LOOP:
        missed.append(f"a loop of more than {LONGEST_LOOP} steps")
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path, default=RECORDINGS)
    parser.add_argument(
        "--verbose", action="store_true", help="list each turn with a fault or an intervention"
    )
    options = parser.parse_args()
    if options.file == RECORDINGS and not RECORDINGS.exists():
        return print(f"Skipped: there are no recordings at {RECORDINGS}.")
    if missed := report(asyncio.run(play(options.file)), verbose=options.verbose):
        sys.exit(f"Out of bounds: {'; '.join(missed)}.")
    return None


if __name__ == "__main__":
    main()
