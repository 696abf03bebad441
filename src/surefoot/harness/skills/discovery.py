"""Finds SKILL.md files, at a cost that does not grow with the repository."""

from __future__ import annotations

import logging
import os
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from surefoot.harness.skills.folder import is_excluded
from surefoot.harness.workspace.ignore import IgnoreRules

MANIFESTS = ("SKILL.md", "skill.md")
_USUAL_PLACES = (".agents/skills", ".claude/skills", "skills")
_AGENT_FOLDERS = (".agents", ".claude", ".github")
_PRUNED = frozenset({"node_modules", "site-packages", "__pycache__"})
_MAX_DEPTH = 5
_MAX_FOLDERS = 1000
_MAX_ENTRIES = 2000  # Of one folder.
_MAX_TOTAL_ENTRIES = 50_000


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
        if not entries or is_excluded(Path(os.path.realpath(folder)), exclude):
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
