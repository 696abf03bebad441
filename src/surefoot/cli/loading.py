"""Loads the user's own code, named as MODULE[:NAME]. MODULE is a module's name or the path of a .py file."""

from __future__ import annotations

import hashlib
import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from surefoot.core.errors import ConfigurationError, require
from surefoot.core.model import ToolSpec
from surefoot.core.tools import Tool, ToolLike


def load_object(spec: str, *, default: str | None = None) -> object:
    """What `spec` names. Without a NAME, that is the module's `default`, or else the module."""
    source, colon, name = spec.rpartition(":")
    if not colon or not all(map(str.isidentifier, name.split("."))) or spec.endswith(".py"):
        source, name = spec, default or ""
    found: object = _module(source)
    for part in filter(None, name.split(".")):
        if not hasattr(found, part):
            public = [key for key in dir(found) if not key.startswith("_")]
            raise ConfigurationError(
                f"{source} has no {name!r}. It has: {', '.join(public[:20]) or 'nothing'}."
            )
        found = getattr(found, part)
    return found


def load_tools(spec: str) -> list[ToolLike]:
    """A named tool or list. Of a module: its `tools`, or else its @tool objects and own public functions."""
    found = load_object(spec)
    found = getattr(found, "tools", found)
    items: list[Any] = list(found) if isinstance(found, list | tuple) else [found]
    if isinstance(found, ModuleType):
        items = _public_tools(found)
    require(items, f"{spec} has no tools. Define functions in it, or a list named tools.")
    for item in items:
        require(
            isinstance(item, ToolSpec) or (callable(item) and not isinstance(item, type)),
            f"{spec} gives a {type(item).__name__}, which is no tool. Name a function or a list of them.",
        )
    return items


def _public_tools(module: ModuleType) -> list[ToolLike]:
    public = [value for key, value in vars(module).items() if not key.startswith("_")]
    made = [value for value in public if isinstance(value, Tool)]
    # The function behind a tool must not come along, as it would need no approval.
    taken = [function for item in made for function in (item.function, item.preview)]
    plain = [
        value
        for value in public
        if inspect.isfunction(inspect.unwrap(value) if callable(value) else None)
        and value.__module__ == module.__name__
        and value not in taken
    ]
    return list(dict.fromkeys([*made, *plain]))


def _module(source: str) -> ModuleType:
    is_file = source.endswith(".py")
    if is_file:
        require(os.path.isfile(os.path.expanduser(source)), f"There is no file {source}. Check the path.")
    else:
        require(
            all(map(str.isidentifier, source.split("."))),
            f"{source!r} names no module. Write it like shop.tools, shop/tools.py or shop.tools:name.",
        )
    try:
        with redirect_stdout(sys.stderr):  # Stdout is for the answer.
            if is_file:
                return _run_file(Path(source).expanduser().resolve())
            _search_in(os.getcwd())
            return importlib.import_module(source)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            raise ConfigurationError(
                f"There is no module {source!r}, here or installed. Check the name, or give a .py path."
            ) from error
        raise ConfigurationError(f"Cannot load {source}: {_described(error)}") from error


def _search_in(folder: str) -> None:
    # Last, so that a file in that folder cannot stand in for a library that is imported later.
    if folder not in sys.path:
        sys.path.append(folder)


def _run_file(path: Path) -> ModuleType:
    _search_in(str(path.parent))
    name = path.stem
    known = importlib.util.find_spec(name) if name.isidentifier() and name != "__main__" else None
    if known and known.origin and Path(known.origin).resolve() == path:
        return importlib.import_module(name)
    name = f"_surefoot_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"  # Its own name is taken.
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _described(error: BaseException) -> str:
    """The error, and the line that was being imported when it happened."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    has_place = frames and not isinstance(error, SyntaxError)
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if has_place else ""
    return f"{type(error).__name__}: {error}{place}"
