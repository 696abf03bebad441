"""A skill on disk: a folder with SKILL.md, resources and scripts."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path

from surefoot.harness.skills.format import normal, properties, read_small, split
from surefoot.harness.workspace.confine import as_stored, confine, errors_named, shown
from surefoot.harness.workspace.tree import Tree

_MAX_ENTRIES = 500
_PLACE = "the skill's folder"
_INTERPRETERS = {".py": sys.executable, ".sh": "bash", ".js": "node", ".mjs": "node", ".rb": "ruby"}
_INTERPRETERS |= {".cjs": "node", ".pl": "perl", ".ps1": "pwsh"}


class FolderSkill:
    """Keeps only the name and the description. The rest is read when it is asked for."""

    def __init__(self, manifest: Path, exclude: Sequence[Path], extra_fields: Collection[str]) -> None:
        self._root = Path(os.path.realpath(manifest.parent))
        self._manifest = manifest.name
        self._exclude = exclude
        self.name, self.description, self.is_for_model = properties(self._parts()[0], extra_fields)
        if self.name not in (normal(manifest.parent.name), normal(self._root.name)):
            raise ValueError(f"The name {self.name!r} differs from that of the folder. Make them the same.")

    @property
    def has_scripts(self) -> bool:
        return bool(self.contents()[1])

    def instructions(self) -> str:
        return self._parts()[1]

    def contents(self) -> tuple[list[str], list[str]]:
        """The names of the resources, and of the scripts."""
        resources: list[str] = []
        scripts: list[str] = []
        for path, is_folder in islice(Tree(self._root).walk(self._root), _MAX_ENTRIES):
            if not is_folder and path != self._root / self._manifest and self._is_offered(path):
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
        with errors_named(self._manifest):
            return split(read_small(self._allowed(confine(self._root, self._manifest, _PLACE))))

    def _find(self, file: str) -> Path:
        with errors_named("That path"):
            path = self._allowed(Tree(self._root, _PLACE).visible(file))
        if not os.path.isfile(path) or not self._is_offered(path):
            raise FileNotFoundError(file)
        return path

    def _allowed(self, path: Path) -> Path:
        if is_excluded(as_stored(self._root, path), self._exclude):
            raise PermissionError("That path is not part of the skill.")
        return path

    def _is_offered(self, path: Path) -> bool:
        """Hidden files such as .env hold secrets, even where no repository ignores them."""
        is_hidden = any(
            part[0] == "." or part == "__pycache__" for part in path.relative_to(self._root).parts
        )
        return not is_hidden and not is_excluded(Path(os.path.realpath(path)), self._exclude)


def is_excluded(path: Path, exclude: Sequence[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in exclude)


def _is_script(path: Path) -> bool:
    # On Windows and on its drives every file counts as executable, so the bit alone says little.
    return path.suffix.lower() in _INTERPRETERS or (not path.suffix and os.access(path, os.X_OK))
