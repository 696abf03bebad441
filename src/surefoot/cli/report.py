"""Prints how a run ended."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from surefoot.cli import exits, terminal
from surefoot.core.errors import SurefootError
from surefoot.core.messages import ToolCall
from surefoot.core.result import Result


def report(result: Result, *, as_json: bool) -> int:
    """Print the result, and return the exit code that goes with it."""
    if as_json:
        print_json(result_fields(result))
    else:
        print(terminal.inert(result.text))
    warn(result)
    return exits.FOR_STATUS[result.status]


def warn(result: Result) -> bool:
    """Say what is unsupported in the answer and why it is partial, and return whether there was anything."""
    unsupported = [item.text for item in result.evidence if item.source is None]
    for text in unsupported:
        terminal.note(f"Unsupported: {terminal.one_line(text)}", "red")
    if result.error:
        terminal.note(f"Partial: {terminal.with_flags(str(result.error))}", "yellow")
    return bool(unsupported or result.error)


@contextmanager
def errors_as_json(is_wanted: bool) -> Iterator[None]:
    """A script that asked for JSON gets an object when the command fails, too."""
    try:
        yield
    except SurefootError as error:
        if is_wanted:
            print_failure(**_error(error))
        raise


def print_failure(type: str, message: str, **more: str) -> None:
    print_json({"status": "error", "error": {"type": type, "message": message}, **more})


def print_json(value: object) -> None:
    from pydantic_core import to_jsonable_python

    print(json.dumps(value, default=to_jsonable_python))  # ASCII only, so no escape code gets through.


def result_fields(result: Result) -> dict[str, Any]:
    return {
        "status": result.status,
        "text": result.text,
        "public_text": result.public_text,
        "output": result.output,
        "session": result.session,
        "steps": result.steps,
        "usage": asdict(result.usage),
        "usage_by_model": {name: asdict(usage) for name, usage in result.usage_by_model.items()},
        "cost": result.cost,
        "cost_by_model": result.cost_by_model,
        "evidence": [
            {"kind": e.kind, "text": e.text, "source": e.source, "call": e.call and _call(e.call)}
            for e in result.evidence
        ],
        "interventions": [asdict(item) for item in result.interventions],
        "approvals": [
            {"id": a.id, "call": _call(a.call), "reason": a.reason, "preview": a.preview}
            for a in result.approvals
        ],
        "calls": [_call(call) for call in result.calls],
        "help": result.help and asdict(result.help),
        "error": result.error and _error(result.error),
    }


def _call(call: ToolCall) -> dict[str, Any]:
    return {"id": call.id, "name": call.name, "arguments": call.arguments}


def _error(error: SurefootError) -> dict[str, str]:
    return {"type": type(error).__name__, "message": terminal.with_flags(str(error))}
