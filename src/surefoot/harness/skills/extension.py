"""Advertises skills, and gives the tools that load them and run their scripts."""

from __future__ import annotations

import copy
import logging
import os
import shlex
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

from surefoot.control.markup import defuse
from surefoot.core.context import Context
from surefoot.core.errors import require
from surefoot.core.model import Request
from surefoot.core.threads import in_thread
from surefoot.core.tools import Tool, tool
from surefoot.harness.skills.discovery import MANIFESTS, discover, scan
from surefoot.harness.skills.folder import FolderSkill
from surefoot.harness.skills.format import normal
from surefoot.harness.skills.skill import CodeSkill, Skill
from surefoot.harness.workspace.commands import CommandRunner
from surefoot.harness.workspace.confine import printable, real_folder

PathLike: TypeAlias = str | os.PathLike[str]
_MAX_CATALOG_LENGTH = 16_000
_MAX_NAMED = 50


@dataclass(frozen=True, slots=True)
class _Catalog:
    skills: dict[str, CodeSkill | FolderSkill]
    text: str
    tools: list[Tool]


class Skills:
    """Offers the Agent Skills under `working_directory`, which are looked for once, at first use.

    `skills` (defined in code) or `sources` (folders), even empty ones, replace that search. Nothing in
    `exclude` is a skill or a resource. `extra_fields` are front-matter fields to accept and ignore.
    Scripts need approval, and run in the working directory as shell commands do.
    """

    def __init__(
        self,
        *,
        working_directory: PathLike = ".",
        skills: Sequence[Skill] | None = None,
        sources: Sequence[PathLike] | None = None,
        exclude: Sequence[PathLike] = (),
        extra_fields: Sequence[str] = (),
        script_timeout: float = 120.0,
        pass_env: Sequence[str] = (),
    ) -> None:
        lists = {"skills": skills, "sources": sources, "exclude": exclude, "extra_fields": extra_fields}
        for option, value in lists.items():
            require(isinstance(value, list | tuple | None), f"{option} takes a list, as in {option}=[one].")
        require(
            all(isinstance(skill, Skill) for skill in skills or ()),
            "skills takes Skill objects. Pass folders as sources=[...].",
        )
        self._directory = real_folder(working_directory, "The working directory")
        self._coded = {skill.name: CodeSkill(skill) for skill in skills or ()}
        require(len(self._coded) == len(skills or ()), "Two skills have the same name. Rename one.")
        self._discovers = skills is None and sources is None
        paths = [self._directory / os.path.expanduser(source) for source in sources or ()]
        self._sources = [real_folder(p.parent if p.name in MANIFESTS else p, "The source") for p in paths]
        self._exclude = self._real(exclude)
        self._extra_fields = frozenset(extra_fields)
        self._runner = CommandRunner(timeout=script_timeout, pass_env=pass_env, max_length=8000)
        self._lock = threading.Lock()
        self._found: _Catalog | None = None

    def available(self) -> dict[str, str]:
        """Each skill's description, by name."""
        return {name: skill.description for name, skill in self._catalog().skills.items()}

    def excluding(self, *folders: PathLike) -> Self:
        """A copy with these folders added to `exclude`."""
        narrowed = copy.copy(self)
        narrowed._exclude, narrowed._found = self._exclude + self._real(folders), None
        return narrowed

    async def tools(self, context: Context) -> list[Tool]:
        return (self._found or await in_thread(self._catalog)).tools

    def prepare(self, context: Context, request: Request) -> Request:
        if not (text := self._catalog().text):
            return request
        return replace(request, instructions=f"{request.instructions}\n\n{text}".lstrip("\n"))

    def _real(self, folders: Sequence[PathLike]) -> list[Path]:
        return [Path(os.path.realpath(self._directory / folder)) for folder in folders]

    def _load(self, name: str, file: str = "") -> str:
        """Read a skill or its file."""
        skill = self._skill(name)
        if file and file not in MANIFESTS:
            with _listing_on_a_miss(skill, file):
                return defuse(skill.read(file))
        return defuse(f"{skill.instructions()}\n\n{_contents(skill)}".strip()) or "[The skill is empty.]"

    async def _run(self, name: str, script: str, args: tuple[str, ...] = ()) -> Any:
        """Run a skill's script."""
        skill, command = self._skill(name), await in_thread(lambda: self._command(name, script, args))
        if isinstance(skill, CodeSkill):
            return await skill.run(script, args)
        return await self._runner.run(command, self._directory)

    def _command(self, name: str, script: str, args: Sequence[str]) -> list[str]:
        with _listing_on_a_miss(skill := self._skill(name), script):
            return skill.command(script, args)

    def _skill(self, name: str) -> CodeSkill | FolderSkill:
        skills = self._catalog().skills
        if (skill := skills.get(normal(name).lower())) is None:
            raise LookupError(f"There is no such skill. The skills are: {_some(list(skills))}.")
        return skill

    def _catalog(self) -> _Catalog:
        with self._lock:
            if self._found is None:
                skills = self._gather()
                tools = [tool(self._load, name="load_skill", read_only=True)] if skills else []
                if any(skill.has_scripts for skill in skills.values()):
                    tools.append(
                        tool(
                            self._run,
                            name="run_skill_script",
                            approval=True,
                            timeout=self._runner.tool_timeout,
                            preview=lambda **given: shlex.join(self._command(**given)),
                        )
                    )
                self._found = _Catalog(skills, _advertise(skills), tools)
            return self._found

    def _gather(self) -> dict[str, CodeSkill | FolderSkill]:
        skills: dict[str, CodeSkill | FolderSkill] = dict(self._coded)
        found = [manifest for source in self._sources for manifest in scan(source, self._exclude)]
        seen = set()
        for manifest in discover(self._directory, self._exclude) if self._discovers else found:
            if (folder := os.path.realpath(manifest.parent)) in seen:
                continue
            seen.add(folder)
            try:
                skill = FolderSkill(manifest, self._exclude, self._extra_fields)
            except (OSError, ValueError) as error:
                _warn(f"Skipped the skill {manifest}: {error}")
                continue
            if not skill.is_for_model:
                continue
            first = skills.setdefault(skill.name, skill)
            # One skill is often copied to the folders of several agents, which is no fault.
            if first.description != skill.description:
                _warn(f"Skipped the skill {manifest}: an earlier one is named {skill.name!r}. Rename one.")
        return dict(sorted(skills.items()))


def _advertise(skills: dict[str, CodeSkill | FolderSkill]) -> str:
    """One line a skill, so that a description cannot pose as another skill or as a new section."""
    if not skills:
        return ""
    described = {name: printable(" ".join(skill.description.split())) for name, skill in skills.items()}
    if sum(map(len, described.values())) > _MAX_CATALOG_LENGTH:
        share = _MAX_CATALOG_LENGTH // len(skills)
        described = {name: text[:share] + "…" * (len(text) > share) for name, text in described.items()}
        _warn(f"With {len(skills)} skills, descriptions are cut to {share} characters. Offer fewer skills.")
    lines = [f"- {name}: {defuse(text)}" for name, text in described.items()]
    return "\n".join(["Skills to load when they fit:", *lines])


def _contents(skill: CodeSkill | FolderSkill) -> str:
    labels = ("Files, for load_skill", "Scripts, for run_skill_script")
    pairs = zip(labels, skill.contents(), strict=True)
    return "\n".join(f"[{label}: {_some(names)}]" for label, names in pairs if names)


@contextmanager
def _listing_on_a_miss(skill: CodeSkill | FolderSkill, file: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        if error.args != (file,):
            raise
        raise FileNotFoundError(f"{skill.name} has no {file[:200]!r}. {_contents(skill)}".strip()) from None


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more


def _warn(message: str) -> None:
    logging.getLogger("surefoot").warning("%s", printable(message))
