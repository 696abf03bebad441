"""Advertises skills, and gives the tools that load them and run their scripts."""

from __future__ import annotations

import copy
import inspect
import logging
import os
import shlex
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

from surefoot.control.markup import defuse
from surefoot.core.context import Context, ToolContext
from surefoot.core.errors import ConfigurationError, ContextLengthError, require
from surefoot.core.extension import Continue, Step
from surefoot.core.model import Model, Request
from surefoot.core.threads import in_thread
from surefoot.core.tools import Tool, tool
from surefoot.harness.skills.folder import MANIFESTS, USER_SKILLS, FolderSkill, discover, scan
from surefoot.harness.skills.format import checked, slug
from surefoot.harness.skills.loaded import Keeping, Loaded, retry_shorter
from surefoot.harness.workspace.commands import CommandRunner
from surefoot.harness.workspace.confine import printable, real_folder

PathLike: TypeAlias = str | os.PathLike[str]
_MAX_CATALOG_LENGTH = 16_000
_MAX_NAMED = 50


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


@dataclass(frozen=True, slots=True)
class _Catalog:
    skills: dict[str, CodeSkill | FolderSkill]
    text: str
    tools: list[Tool]


class Skills:
    """Offers the Agent Skills under `working_directory` and in ~/.agents/skills, found once, at first use.

    `skills` (defined in code) or `sources` (folders), even empty ones, replace that search. Nothing in
    `exclude` is a skill or a resource. `extra_fields` are front-matter fields not to warn of.
    Scripts need approval, and run in the working directory as shell commands do.
    """

    _goes_first = False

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
        text += context.view(Loaded).reminder(context)
        texts = (text, request.instructions) if self._goes_first else (request.instructions, text)
        return replace(request, instructions="\n\n".join(filter(None, texts)))

    def wrap_model(self, context: Context, model: Model) -> Model:
        """Only here is a request final, so this sees what compaction drops in any order of extensions."""
        return Keeping(model, context, lambda: self._catalog().text)

    def after_step(self, context: Context, step: Step) -> Continue | None:
        return Continue() if isinstance(step.error, ContextLengthError) and retry_shorter(context) else None

    def _real(self, folders: Sequence[PathLike]) -> list[Path]:
        return [Path(os.path.realpath(self._directory / folder)) for folder in folders]

    def _load(self, context: ToolContext, name: str, file: str = "") -> str:
        """Read a skill or its file."""
        skill = self._skill(name)
        if file and file not in MANIFESTS:
            with _listing_on_a_miss(skill, file):
                return defuse(skill.read(file))
        text = defuse(f"{skill.instructions()}\n\n{_contents(skill)}".strip())
        context.record("skills.loaded", {"name": skill.name, "call_id": context.call.id})
        return text or "[The skill is empty.]"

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
        if (skill := skills.get(slug(name))) is None:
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
        if self._discovers:
            users = Path(os.path.expanduser(USER_SKILLS))
            scopes = [discover(self._directory, self._exclude), scan(users, self._exclude)]
        else:
            scopes = [(manifest for source in self._sources for manifest in scan(source, self._exclude))]
        seen: set[str] = set()
        for scope in scopes:
            found = self._open(scope, seen)
            # A copy that kept the name of its original must not take its place.
            for skill in sorted(found, key=lambda skill: not skill.properties.is_named_rightly):
                first = skills.setdefault(skill.name, skill)
                if first is skill and skill.properties.flaws:
                    flaws = " ".join(skill.properties.flaws)
                    _warn(f"Loaded the skill {skill.manifest} as {skill.name!r}. {flaws}")
                # One skill is often copied to the folders of several agents, which is no fault.
                elif first.description != skill.description:
                    taken = f"an earlier one is named {skill.name!r}"
                    _warn(f"Skipped the skill {skill.manifest}: {taken}. Rename one.")
        return dict(sorted(skills.items()))

    def _open(self, manifests: Iterable[Path], seen: set[str]) -> Iterator[FolderSkill]:
        for manifest in manifests:
            if (folder := os.path.realpath(manifest.parent)) in seen:
                continue
            seen.add(folder)
            try:
                skill = FolderSkill(manifest, self._directory, self._exclude, self._extra_fields)
            except (OSError, ValueError) as error:
                _warn(f"Skipped the skill {manifest}: {error}")
                continue
            if skill.properties.is_for_model:
                yield skill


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


def listed_first(skills: Skills) -> Skills:
    """A copy whose list of skills goes before the agent's own instructions, which then have the last word."""
    copied = copy.copy(skills)
    copied._goes_first = True
    return copied
