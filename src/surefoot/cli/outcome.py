"""How a command ends: what it prints of a result or a failure, and its exit code."""

from __future__ import annotations

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from surefoot.cli import terminal
from surefoot.core.errors import SurefootError
from surefoot.core.result import Result, Status

EXIT_ERROR = 1
EXIT_USAGE = 2
EXIT_INTERRUPTED = 130
EXIT_FOR_STATUS = {
    Status.ANSWERED: 0,
    Status.PARTIAL: 3,
    Status.NEEDS_APPROVAL: 4,
    Status.NEEDS_RESULTS: 4,
    Status.NEEDS_HELP: 4,
}


def report(result: Result, *, as_json: bool) -> int:
    """Print the result, and return the exit code that goes with it."""
    if as_json:
        print_json(result_fields(result))
    else:
        print(terminal.inert(result.text))
    warn(result)
    return EXIT_FOR_STATUS[result.status]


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
    return result.to_dict() | {"error": result.error and _error(result.error)}


def _error(error: SurefootError) -> dict[str, str]:
    return {"type": type(error).__name__, "message": terminal.with_flags(str(error))}


@contextmanager
def orderly_exit() -> Iterator[None]:
    """By default the process would vanish, and leave a tool's programs running and the cursor hidden."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    caught = [number for number in numbers if signal.getsignal(number) is signal.SIG_DFL]  # Not under nohup.
    for number in caught:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in caught:
            signal.signal(number, signal.SIG_DFL)
