"""Skills on disk: how they are found, at a cost that does not grow with the repository, and read."""

from __future__ import annotations

import logging
import os
import shutil
import sys
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

from surefoot.harness.skills.format import properties, read_small, split
from surefoot.harness.workspace.confine import as_stored, confine, errors_named, shown
from surefoot.harness.workspace.tree import IgnoreRules, Tree

MANIFESTS = ("SKILL.md", "skill.md")
USER_SKILLS = "~/.agents/skills"
_USUAL_PLACES = (".agents/skills", ".claude/skills", "skills")
_AGENT_FOLDERS = (".agents", ".claude", ".github")
_PRUNED = frozenset({"node_modules", "site-packages", "__pycache__"})
_MAX_DEPTH = 5
_MAX_FOLDERS = 1000
_MAX_ENTRIES = 2000  # Of one folder.
_MAX_TOTAL_ENTRIES = 50_000
_MAX_FILES = 500  # Of one skill.
_PLACE = "the skill's folder"
_INTERPRETERS = {".py": sys.executable, ".sh": "bash", ".js": "node", ".mjs": "node", ".rb": "ruby"}
_INTERPRETERS |= {".cjs": "node", ".pl": "perl", ".ps1": "pwsh"}


def discover(root: Path, exclude: Sequence[Path]) -> Iterator[Path]:
    """The usual places come first, and count even where git ignores them."""
    for place in _USUAL_PLACES:
        yield from scan(root / place, exclude)
    # A project may be a skill itself and still hold others.
    yield from scan(root, exclude, IgnoreRules.at_root(root))


def scan(top: Path, exclude: Sequence[Path], rules: IgnoreRules | None = None) -> Iterator[Path]:
    """Shallow folders first. Given `rules`, this is a search of a whole project, which may end early."""
    waiting = deque([(top, rules, 0)])
    folders, entries_left = _MAX_FOLDERS, _MAX_TOTAL_ENTRIES
    while waiting and entries_left > 0:
        folder, inherited, depth = waiting.popleft()
        entries = _entries(folder)
        entries_left -= len(entries)
        if not entries or _is_excluded(Path(os.path.realpath(folder)), exclude):
            continue
        manifest = next((folder / name for name in MANIFESTS if os.path.isfile(folder / name)), None)
        if manifest:
            yield manifest
        # Installers link skills into place, so a link may be a skill. It is not searched, though.
        is_leaf = (manifest and (depth or not rules)) or (depth and os.path.islink(folder))
        if is_leaf or depth == _MAX_DEPTH:
            continue
        here = inherited.inside(folder.name) if inherited and depth else inherited
        for name in sorted(entry.name for entry in entries if _may_hold_skills(entry)):
            if folders >= 0 and not (here and here.ignores(name, is_folder=True)):
                folders -= 1
                waiting.append((folder / name, here, depth + 1))
    if folders < 0 or waiting:
        logging.getLogger("surefoot").log(
            logging.INFO if rules else logging.WARNING,
            "The search for skills stopped early in %r, which is large. Name folders in Skills(sources=...).",
            str(top),
        )


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(islice(entries, _MAX_ENTRIES))
    except OSError:
        return []


def _may_hold_skills(entry: os.DirEntry[str]) -> bool:
    name = entry.name
    if name in _PRUNED or (name[0] == "." and name not in _AGENT_FOLDERS):
        return False
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


class FolderSkill:
    """Keeps only the name and the description. The rest is read when it is asked for."""

    def __init__(
        self, manifest: Path, project: Path, exclude: Sequence[Path], extra_fields: Collection[str]
    ) -> None:
        self.manifest = manifest
        self._root = Path(os.path.realpath(manifest.parent))
        self._project = project
        self._exclude = exclude
        self.properties = properties(self._parts()[0], [manifest.parent.name, self._root.name], extra_fields)
        self.name, self.description = self.properties.name, self.properties.description

    @property
    def has_scripts(self) -> bool:
        return bool(self.contents()[1])

    def instructions(self) -> str:
        return self._parts()[1]

    def contents(self) -> tuple[list[str], list[str]]:
        """The names of the resources, and of the scripts."""
        resources: list[str] = []
        scripts: list[str] = []
        manifest, project = self._root / self.manifest.name, self._project_tree()
        for path, is_folder in islice(Tree(self._root).walk(self._root), _MAX_FILES):
            if not is_folder and path != manifest and self._is_offered(path, project):
                (scripts if _is_script(path) else resources).append(shown(self._root, path))
        return resources, scripts

    def read(self, file: str) -> str:
        path = self._find(file)
        with errors_named(shown(self._root, path)):
            return read_small(path)

    def command(self, script: str, args: Sequence[str]) -> list[str]:
        path = self._find(script)
        if not _is_script(path):
            raise ValueError(f"{shown(self._root, path)} is not a script. Read it with load_skill.")
        if (interpreter := _INTERPRETERS.get(path.suffix.lower())) is None:
            return [str(path), *args]
        if (program := shutil.which(interpreter)) is None:
            raise OSError(f"The script needs {interpreter}, which is not installed.")
        return [program, str(path), *args]

    def _parts(self) -> tuple[str, str]:
        name = self.manifest.name
        with errors_named(name):
            path = self._allowed(confine(self._root, name, _PLACE))
            if os.path.islink(self._root / name):  # Its target must be a file that could be read anyway.
                try:
                    self._find(name)
                except (PermissionError, FileNotFoundError):
                    raise PermissionError("It links to a file that is hidden, ignored or missing.") from None
            return split(read_small(path))

    def _find(self, file: str) -> Path:
        with errors_named("That path"):
            path = self._allowed(Tree(self._root, _PLACE).visible(file))
        if not os.path.isfile(path) or not self._is_offered(path, self._project_tree()):
            raise FileNotFoundError(file)
        return path

    def _allowed(self, path: Path) -> Path:
        if _is_excluded(as_stored(self._root, path), self._exclude):
            raise PermissionError("That path is not part of the skill.")
        return path

    def _project_tree(self) -> Tree | None:
        """Outside a repository, the project's .gitignore does not reach into the skill by itself."""
        project = Tree(self._project)
        return project if _is_visible(project, self._root) else None

    def _is_offered(self, path: Path, project: Tree | None) -> bool:
        """Hidden files such as .env hold secrets, even where no repository ignores them."""
        is_hidden = any(
            part[0] == "." or part == "__pycache__" for part in path.relative_to(self._root).parts
        )
        if is_hidden or (project and not _is_visible(project, path)):
            return False
        return not _is_excluded(Path(os.path.realpath(path)), self._exclude)


def _is_visible(tree: Tree, path: Path) -> bool:
    try:
        tree.visible(path)
    except OSError:
        return False
    return True


def _is_excluded(path: Path, exclude: Sequence[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in exclude)


def _is_script(path: Path) -> bool:
    # On Windows and on its drives every file counts as executable, so the bit alone says little.
    return path.suffix.lower() in _INTERPRETERS or (not path.suffix and os.access(path, os.X_OK))
