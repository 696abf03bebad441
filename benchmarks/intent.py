"""Accuracy and speed of the intent classifier: python benchmarks/intent.py [ROWS.jsonl]

Each row has a `text` and a `label`, "announcement" or "answer". The text's hash puts it in one of two halves.
The first cues were written from the development half alone.
"""

import hashlib
import json
import sys
import time
from pathlib import Path

from surefoot.control import IntentClassifier

SHAPES = {
    "prose": "It works. ",
    "cues": "Let me check: ",
    "one word": "a",
    "fences": "```\n",
    "quotes": "' \"“",
}


def cpu_ms(classifier, text):
    start = time.process_time()
    classifier.classify(text)
    return (time.process_time() - start) * 1000


def speed(classifier):
    answer = "I read the file. The server listens on port 8080."
    print(
        f"plain answer: first {cpu_ms(classifier, answer):.1f} ms, then {cpu_ms(classifier, answer):.2f} ms"
    )
    for name, unit in SHAPES.items():
        small, large = (
            min(cpu_ms(classifier, unit * (size // len(unit))) for _ in range(3)) for size in (10**6, 10**7)
        )
        print(f"{name}: 1 MB {small:.1f} ms, 10 MB {large:.1f} ms, ratio {large / small:.1f}")


def accuracy(classifier, path):
    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    for name, halves in (("development", {0}), ("held out", {1}), ("all", {0, 1})):
        part = [row for row in rows if hashlib.sha256(row["text"].encode()).digest()[0] % 2 in halves]
        for measure, label in (("recall", "announcement"), ("false alarms", "answer")):
            flags = [classifier.classify(row["text"]).is_intent for row in part if row["label"] == label]
            print(f"{name}: {measure} {sum(flags)}/{len(flags)} = {sum(flags) / max(1, len(flags)):.1%}")


if __name__ == "__main__":
    speed(IntentClassifier(cache=False))
    data = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[2] / "shared/data/intent.jsonl"
    if data.exists():
        accuracy(IntentClassifier(), data)
    else:
        print("Accuracy was not measured: pass a file of labelled rows.")
