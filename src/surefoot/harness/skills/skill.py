"""A skill that is defined in code."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from surefoot.core.errors import ConfigurationError, require
from surefoot.core.threads import in_thread
from surefoot.harness.skills.format import checked


@dataclass(frozen=True, slots=True, kw_only=True)
class Skill:
    """`resources` maps a name to text, or to a function that gives it.

    `scripts` maps a name to a function, sync or async, that takes the arguments as strings.
    """

    name: str
    description: str
    instructions: str
    resources: Mapping[str, str | Callable[[], str]] = field(default_factory=dict)
    scripts: Mapping[str, Callable[..., Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        try:
            name, description = checked(self.name, self.description)
        except ValueError as error:
            raise ConfigurationError(f"Skill {self.name!r}: {error}") from None
        require(isinstance(self.instructions, str), f"The instructions of skill {name!r} must be a string.")
        require(
            all(isinstance(value, str) or callable(value) for value in self.resources.values()),
            f"Each resource of skill {name!r} must be a string or a function.",
        )
        require(
            all(map(callable, self.scripts.values())), f"Each script of skill {name!r} must be a function."
        )
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "description", description)
        object.__setattr__(self, "resources", dict(self.resources))
        object.__setattr__(self, "scripts", dict(self.scripts))


class CodeSkill:
    """Gives a `Skill` the methods of a skill on disk."""

    def __init__(self, skill: Skill) -> None:
        self._skill = skill
        self.name, self.description = skill.name, skill.description
        self.has_scripts = bool(skill.scripts)

    def instructions(self) -> str:
        return self._skill.instructions

    def contents(self) -> tuple[list[str], list[str]]:
        return list(self._skill.resources), list(self._skill.scripts)

    def read(self, file: str) -> str:
        if file not in self._skill.resources:
            raise FileNotFoundError(file)
        value = self._skill.resources[file]
        return value if isinstance(value, str) else str(value())

    def command(self, script: str, args: Sequence[str]) -> list[str]:
        if script not in self._skill.scripts:
            raise FileNotFoundError(script)
        inspect.signature(self._skill.scripts[script]).bind(*args)
        return [f"{self.name}/{script}", *args]

    async def run(self, script: str, args: Sequence[str]) -> Any:
        value = await in_thread(lambda: self._skill.scripts[script](*args))
        return await value if inspect.isawaitable(value) else value
