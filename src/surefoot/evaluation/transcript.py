"""What a model was sent and what it wrote, as text for a person."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

from surefoot.evaluation.journal import Outcome
from surefoot.evaluation.mocks import Call
from surefoot.evaluation.suite import Task


@dataclass(slots=True)
class Exchange:
    """One model call. `sent` holds (role, text) pairs, and `reply` is from before any repair."""

    sent: list[tuple[str, str]]
    reply: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    has_failed: bool = False


def render(task: Task, outcome: Outcome, exchanges: Sequence[Exchange], calls: Sequence[Call]) -> str:
    verdict = "solved" if outcome.solved else f"not solved: {outcome.problem}"
    blocks = [f"Task {task.id} ({task.kind}), {verdict}\n" + "\n".join(turn.prompt for turn in task.turns)]
    earlier: list[tuple[str, str]] = []
    for number, exchange in enumerate(exchanges, 1):
        pairs = zip(earlier, exchange.sent, strict=False)
        same = next((i for i, (a, b) in enumerate(pairs) if a != b), min(len(earlier), len(exchange.sent)))
        blocks.append(f"=== Model call {number}" + f" (its first {same} parts are as before)" * bool(same))
        blocks += [f"[{role}]\n{text}" for role, text in [*exchange.sent[same:], ("reply", exchange.reply)]]
        earlier = exchange.sent
    blocks.append("=== Tool calls")
    for call in calls:
        arguments, result = (
            json.dumps(v, ensure_ascii=False, default=str) for v in (call.arguments, call.result)
        )
        blocks.append(f"{call.name} {arguments} -> {result}")
    blocks.append(f"=== End: {outcome.status}\n{outcome.answer}\n")
    text = "\n\n".join(blocks).replace("\r\n", "\n")
    # People will `cat` this file.
    return "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)
