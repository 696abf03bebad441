"""Pins the public names, signatures, flags and routes. They may grow, but released ones never change.

After adding to them, run `python -m tests.test_public_api` and review the diff of public_api.txt.
"""

import dataclasses
import enum
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import typer

import surefoot
from surefoot.agent import RunOptions
from surefoot.cli.app import app
from surefoot.gateway.app import ROUTES

PINNED = Path(__file__).with_name("public_api.txt")
HANDED_OUT = {"Context", "ToolContext", "RunStream", "SanitizerStream"}  # Their constructors are not public.


def signature(function):
    found = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    text = str(found.replace(parameters=parameters, return_annotation=found.empty))
    return re.sub(r" at 0x\w+|surefoot(\.\w+)*\.", "", text) + " async" * inspect.iscoroutinefunction(
        function
    )


def describe_class(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("surefoot")]
    if issubclass(kind, enum.Enum):
        yield f"{name} = {' | '.join(str(member.value) for member in kind)}"
    elif issubclass(kind, BaseException):
        yield f"{name} < {', '.join(base.__name__ for base in kind.__bases__)}"
    else:
        has_init = any("__init__" in vars(base) and not vars(base).get("_is_protocol") for base in ours)
        yield name + (signature(kind.__init__) if has_init and kind.__name__ not in HANDED_OUT else "")
    fields = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    members = {key for base in ours for key in vars(base) if not key.startswith("_")}
    for base in ours:
        members.update(re.findall(r"\bself\.([a-z]\w*)(?:: [^=\n]+)? = ", inspect.getsource(base)))
    for key in sorted(members - fields - set(getattr(kind, "__members__", ()))):
        member = getattr(kind, key, None)
        yield f"{name}.{key}" + (signature(member) if inspect.isroutine(member) and callable(member) else "")


def names():
    packages = [f"surefoot.{found.name}" for found in pkgutil.iter_modules(surefoot.__path__) if found.ispkg]
    for module in map(importlib.import_module, ["surefoot", *packages]):
        for key in sorted(getattr(module, "__all__", ())):
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            if inspect.isclass(value):
                yield from describe_class(name, value)
            else:
                yield name + (signature(value) if inspect.isfunction(value) else "")


def flags(name, command):
    yield " ".join([f"$ {name}", *("/".join(item.opts + item.secondary_opts) for item in command.params)])
    for key, inner in sorted(getattr(command, "commands", {}).items()):
        yield from flags(f"{name} {key}", inner)


def spelled(pattern):
    """Names that are plain strings in the source."""
    files = Path(surefoot.__file__).parent.rglob("*.py")
    return sorted({name for file in files for name in re.findall(pattern, file.read_text(encoding="utf-8"))})


def surface():
    lines = [
        *names(),
        f"run options: {' '.join(RunOptions.__annotations__)}",
        *flags("surefoot", typer.main.get_command(app)),
        *(f"{method} {route}" for route, method in ROUTES.items()),
        *(f"${name}" for name in spelled(r"SUREFOOT_[A-Z_]+")),
        *(f"intervention {kind}" for kind in spelled(r'(?:intervene|Intervention)\(\s*"(\w+)"')),
    ]
    return "\n".join(lines) + "\n"


def test_the_public_surface_is_as_pinned():
    assert surface().splitlines() == PINNED.read_text(encoding="utf-8").splitlines()


def test_importing_is_silent_and_loads_no_other_library(tmp_path):
    code = (
        "import sys; before = set(sys.modules); import surefoot, surefoot.testing, surefoot.harness;"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr, list(tmp_path.iterdir())) == ("surefoot\n", "", [])


if __name__ == "__main__":
    PINNED.write_text(surface(), encoding="utf-8")
