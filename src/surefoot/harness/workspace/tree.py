"""The part of a folder that a model may see: what is inside it and not ignored."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from surefoot.harness.workspace.confine import as_stored, confine, errors_named, shown
from surefoot.harness.workspace.ignore import IgnoreRules

_MAX_CANDIDATES = 5000


class Tree:
    """Serves one tool call, so that a change to .gitignore holds from the next call on."""

    def __init__(self, root: Path, place: str = "the workspace") -> None:
        self.root = root
        self._place = place
        self.ignored = 0
        self.unreadable = 0
        self._rules = IgnoreRules.at_root(root)

    def find(self, path: str) -> Path:
        """The real path of a visible file or folder, or an error that helps to find it."""
        with errors_named("That path"):
            real = self.visible(path)
        with errors_named(shown(self.root, real)[:200]):
            try:
                os.stat(real)
            except (FileNotFoundError, NotADirectoryError):
                raise FileNotFoundError(self._not_found(real)) from None
        return real

    def walk(self, folder: Path) -> Iterator[tuple[Path, bool]]:
        """Each visible entry and whether it is a folder, shallow ones first. Links are not entered."""
        waiting = deque(filter(None, [self._rules.descend(folder)]))
        while waiting:
            rules = waiting.popleft()
            for entry in self._entries(rules.folder, is_start=rules.folder == folder):
                path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
                if rules.ignores(entry.name, is_folder=is_folder):
                    self.ignored += entry.name != ".git"
                elif is_folder and not _is_junction(entry):
                    yield path, True
                    waiting.append(rules.inside(entry.name))
                elif entry.is_file(follow_symlinks=False):
                    yield path, False
                elif self._leads_somewhere(path):
                    yield path, entry.is_dir()
                else:
                    self.unreadable += 1

    def _entries(self, folder: Path, *, is_start: bool) -> list[os.DirEntry[str]]:
        try:
            with errors_named(shown(self.root, folder)), os.scandir(folder) as entries:
                return sorted(entries, key=lambda entry: (entry.name.casefold(), entry.name))
        except OSError:
            if is_start:
                raise
            self.unreadable += 1
            return []

    def _leads_somewhere(self, link: Path) -> bool:
        try:
            real = self.visible(link)
            return real.is_file() or real.is_dir()
        except OSError:
            return False

    def visible(self, path: str | Path) -> Path:
        """The real path of something that is not off limits. It need not exist."""
        real = confine(self.root, path, self._place)
        # A link is hidden if either its own name or its target is.
        for each in dict.fromkeys((Path(os.path.normpath(self.root / path)), real)):
            if each.is_relative_to(self.root) and not self._rules.descend(as_stored(self.root, each)):
                name = shown(self.root, each)[:200]
                raise PermissionError(f"{name} is off limits: .gitignore hides it, or it is in .git.")
        return real

    def _not_found(self, missing: Path) -> str:
        from difflib import get_close_matches

        by_name: dict[str, list[Path]] = {}
        for path, _ in islice(self.walk(self.root), _MAX_CANDIDATES):
            for key in dict.fromkeys((path.name.casefold(), path.stem.casefold())):
                by_name.setdefault(key, []).append(path)
        wanted = missing.name.rpartition("\\")[2].casefold()
        # The stem finds notes.md for notes.txt.
        keys = [wanted, Path(wanted).stem, *get_close_matches(wanted, by_name, cutoff=0.75)]
        close = dict.fromkeys(shown(self.root, path) for key in keys for path in by_name.get(key, ()))
        advice = (
            f"Did you mean: {', '.join(islice(close, 3))}?" if close else "Call list_files to see what does."
        )
        return f"{shown(self.root, missing)[:200]} does not exist. {advice}"


def _is_junction(entry: os.DirEntry[str]) -> bool:
    """Windows has links to folders that do not count as symbolic links."""
    return os.name == "nt" and os.path.realpath(entry.path) != entry.path
