"""The part of a folder that a model may see: what is inside it, and what git does not ignore."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

from surefoot.harness.workspace.confine import as_stored, confine, errors_named, shown
from surefoot.harness.workspace.decoding import as_text, read_text

# pathspec also matches whatever lies under a match, so "!docs" would bring back "docs/secret.key". Ending
# both pattern and path with a name that no file can have makes a pattern match the path itself only.
_END = "/\0"
_CLASSES = {"alnum": "a-zA-Z0-9", "alpha": "a-zA-Z", "digit": "0-9", "lower": "a-z", "upper": "A-Z"}
_CLASSES |= {"xdigit": "0-9a-fA-F", "space": " \t", "blank": " \t"}
# The last two count where .git leads to a folder in the workspace.
_RULE_FILES = (".gitignore", "exclude", "commondir")
_Reader = Callable[[Path], list[str]]

_MAX_CANDIDATES = 5000


@dataclass(frozen=True, slots=True)
class _Rule:
    regex: re.Pattern[str]
    ignores: bool
    folders_only: bool
    # Where the path that the rule sees starts in an absolute path. None if it sees only the last name.
    offset: int | None


def _lines(path: Path) -> list[str]:
    with suppress(OSError, ValueError):
        return read_text(path).split("\n")
    return []


def repository_top(folder: Path) -> Path:
    """The top of the git repository that holds the folder, or else the folder itself."""
    return next((place for place in (folder, *folder.parents) if os.path.lexists(place / ".git")), folder)


class IgnoreRules:
    """The rules in force for the entries of one folder. `read` gives the lines of a file of rules."""

    def __init__(self, folder: Path, inherited: tuple[_Rule, ...] = (), read: _Reader = _lines) -> None:
        self.folder, self._read = folder, read
        self._prefix = folder.as_posix().rstrip("/") + "/"
        lines = read(_exclude_file(folder, read)) + read(folder / ".gitignore")
        self._rules = inherited + tuple(filter(None, (_parse(line, len(self._prefix)) for line in lines)))

    @classmethod
    def at_root(cls, root: Path, read: _Reader = _lines) -> IgnoreRules:
        """The rules for `root`, with those of the folders above it in its repository."""
        top = repository_top(root)
        rules, root_is_ignored = cls(top, (), read), False
        for name in root.relative_to(top).parts:
            root_is_ignored |= rules.ignores(name, is_folder=True)
            inherited = rules._rules
            if root_is_ignored:
                # The user chose this folder, so a rule such as "*" must not empty it. ".env" still holds.
                anything = f"{root.as_posix()}/\1"
                inherited = tuple(
                    rule for rule in inherited if not _matches(rule, anything + _END, "\1" + _END)
                )
            rules = cls(rules.folder / name, inherited, read)
        return rules

    def inside(self, name: str) -> IgnoreRules:
        """The rules for a subfolder."""
        return IgnoreRules(self.folder / name, self._rules, self._read)

    def ignores(self, name: str, *, is_folder: bool) -> bool:
        """Whether this entry of the folder is ignored. The last rule that matches decides."""
        if name.lower() == ".git":
            return True
        name += _END
        path = self._prefix + name
        for rule in reversed(self._rules):
            if (is_folder or not rule.folders_only) and _matches(rule, path, name):
                return rule.ignores
        return False

    def descend(self, path: Path) -> IgnoreRules | None:
        """The rules inside `path`, which lies under this folder. None if it or a folder above is ignored."""
        rules = self
        for name in path.relative_to(self.folder).parts:
            entry = rules.folder / name
            is_folder = os.path.isdir(entry) and not os.path.islink(entry)
            will_be_folder = entry != path and not os.path.lexists(entry)
            if rules.ignores(name, is_folder=is_folder or will_be_folder):
                return None
            rules = rules.inside(name)
        return rules


def would_uncover(root: Path, file: Path, data: bytes) -> bool:
    """Whether writing `data` to `file`, a real path, would show something that exists and is hidden now."""
    name = file.name.casefold()
    if name not in _RULE_FILES:
        return False

    def read(path: Path) -> list[str]:
        if path.name != name or Path(os.path.realpath(path.parent)) != folder:
            return _lines(path)
        with suppress(ValueError):
            return as_text(data).split("\n")
        return []

    folder = as_stored(root, file.parent)
    waiting = [(IgnoreRules.at_root(root), IgnoreRules.at_root(root, read))]
    while waiting:
        now, then = waiting.pop()
        with suppress(OSError), os.scandir(now.folder) as entries:
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                if then.ignores(entry.name, is_folder=is_folder):
                    continue
                if now.ignores(entry.name, is_folder=is_folder):
                    return True
                if is_folder:
                    waiting.append((now.inside(entry.name), then.inside(entry.name)))
    return False


def _matches(rule: _Rule, path: str, name: str) -> bool:
    return rule.regex.match(name if rule.offset is None else path[rule.offset :]) is not None


@lru_cache(maxsize=4096)
def _parse(line: str, offset: int) -> _Rule | None:
    stripped = line.rstrip(" ")
    line = line[: len(stripped) + 1] if stripped.endswith("\\") else stripped  # A backslash keeps one space.
    glob = line.removeprefix("!").removesuffix("/")
    if line.startswith("#") or not glob:
        return None
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    is_anchored = "/" in glob
    glob = "/" + glob.removeprefix("/")
    if glob.endswith("/**"):
        glob += "/*"
    for name, members in _CLASSES.items():
        glob = glob.replace(f"[:{name}:]", members)
    try:
        regex = GitIgnoreSpecPattern(glob + _END).regex
    except (ValueError, re.error):  # Git, too, passes over a broken pattern.
        return None
    if regex is None:
        return None
    ignores, folders_only = not line.startswith("!"), line.endswith("/")
    return _Rule(_without_backtracking(regex), ignores, folders_only, offset if is_anchored else None)


def _without_backtracking(regex: re.Pattern[str]) -> re.Pattern[str]:
    """Let each star stop at its first match if another follows. "*a*a*a*a*a*a*b" could hang otherwise."""
    star = "[^/]*"
    first, *parts = regex.pattern.split(star)
    if len(parts) < 2:
        return regex
    middle = (star + part if "/" in part.replace("[^/]", "") else f"(?>{star}?{part})" for part in parts[:-1])
    return re.compile(first + "".join(middle) + star + parts[-1])


def _exclude_file(folder: Path, read: _Reader) -> Path:
    git = folder / ".git"
    # In a worktree or submodule, .git is a file that names the real folder.
    for pointer in read(git)[:1]:
        git = folder / pointer.removeprefix("gitdir:").strip()
        git = git.joinpath(*read(git / "commondir")[:1])
    return git / "info" / "exclude"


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
                    if entry.name != ".git":
                        self.ignored += 1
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
