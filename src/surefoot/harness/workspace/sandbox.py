"""Runs a command under bubblewrap, where it can change only the workspace and cannot read secrets."""

from __future__ import annotations

import fnmatch
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from surefoot.core.errors import ConfigurationError, require
from surefoot.core.messages import new_id
from surefoot.core.options import require_flag
from surefoot.harness.workspace.confine import open_regular, shown
from surefoot.harness.workspace.tree import IgnoreRules

MAX_HIDDEN = 1000  # Each is a mount, and bubblewrap takes 9,000 arguments.
_MAX_COMMITTED = 500  # These are mounts too.
_GIT_SECONDS = 10

# The home folder is empty in the sandbox, but for these and the folders on PATH.
_TOOLCHAINS = """
    .pyenv .virtualenvs .conda/envs miniconda3 anaconda3 miniforge3 micromamba .cache/pypoetry/virtualenvs
    .local/lib .local/pipx .local/share/pipx .local/share/uv/python .local/share/uv/tools .local/share/mise
    .local/share/virtualenvs .local/share/pnpm .nvm .volta .bun .rustup .cargo/registry .rbenv .asdf .sdkman
    .m2/repository go/pkg .nix-profile
"""
# What .gitignore hides is hidden from commands too, unless it is named like the output of a build.
_BUILT = """
    .venv* venv* env .env .tox .nox .eggs .pixi __pycache__ __pypackages__ *.egg-info .hypothesis htmlcov
    .*_cache .cache node_modules .next .nuxt .svelte-kit .turbo .yarn .gradle build _build .build
    cmake-build-* dist target out bin obj lib vendor deps coverage bazel-* CMakeFiles .tools
"""
_BUILT_FILES = """
    *.py[cod] *.o *.a *.so *.so.* *.d *.obj *.class *.jar *.wasm *.tsbuildinfo *.lock *-lock.* .coverage*
    coverage.xml .eslintcache _version.py .python-version .DS_Store
"""
# Git and Surefoot act on these later, outside the sandbox.
_GIT_SETTINGS = ("hooks", "config", "config.worktree", "commondir", "info", "modules", "worktrees")
_OWN_SETTINGS = (".surefoot", ".mcp.json")

_INSTALL = (
    "Install it (apt install bubblewrap, or from conda-forge). It needs Linux, with user namespaces allowed."
)


@dataclass(frozen=True, kw_only=True)
class Sandbox:
    """What commands may reach besides the workspace: further paths to `read` or `write`, and the `network`.

    A path in `read` that lies in the workspace becomes read-only, and is readable even if git ignores it.
    `hide` takes further paths away.
    """

    read: Sequence[str | os.PathLike[str]] = ()
    write: Sequence[str | os.PathLike[str]] = ()
    hide: Sequence[str | os.PathLike[str]] = ()
    network: bool = False

    def __post_init__(self) -> None:
        require_flag("network", self.network)
        for option, paths in (("read", self.read), ("write", self.write), ("hide", self.hide)):
            require(isinstance(paths, list | tuple), f'{option} takes a list, as in {option}=["~/data"].')


@dataclass(slots=True)
class Survey:
    """The workspace before a command. `committed` are ignored files that git holds as they are."""

    ignored: set[Path] = field(default_factory=set)
    made_inside: set[Path] = field(default_factory=set)
    hidden: list[Path] = field(default_factory=list)
    committed: list[Path] = field(default_factory=list)
    repositories: list[Path] = field(default_factory=list)
    rule_files: list[Path] = field(default_factory=list)
    missing_rule_files: list[Path] = field(default_factory=list)
    missing_settings: list[Path] = field(default_factory=list)


class Jail:
    """The sandbox of one workspace. It raises at once if bubblewrap cannot start."""

    def __init__(self, root: Path, options: Sandbox) -> None:
        program = shutil.which("bwrap")
        require(program, f"The sandbox needs bubblewrap, and bwrap is not on PATH. {_INSTALL}")
        require(
            not any(home.is_relative_to(root) for home in _homes()),
            f"The sandbox cannot protect your home folder, as it lies in {root}. Work in a project's folder.",
        )
        self._program, self._root, self._network = os.path.abspath(program or ""), root, options.network
        self._read = [_existing(root, path) for path in options.read]
        self._write = [_existing(root, path) for path in options.write]
        self._hide = [_existing(root, path) for path in options.hide]
        require(
            not any(map(root.is_relative_to, self._hide)), "The sandbox cannot hide the workspace itself."
        )
        self._made_inside: dict[Path, int] = {}  # With when each last changed: the user may fill one later.
        self._scratch = tempfile.mkdtemp(prefix="surefoot-")
        weakref.finalize(self, shutil.rmtree, self._scratch, ignore_errors=True)
        trial = subprocess.run(
            [*self.arguments(Survey(), read_only=True), "/bin/sh", "-c", ":"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if trial.returncode:
            raise ConfigurationError(
                f"The sandbox cannot start: {trial.stderr.strip()}. Allow user namespaces: in a container, "
                "through its seccomp and AppArmor profiles, and on Ubuntu with an AppArmor profile for bwrap."
            )

    def survey(self) -> Survey:
        found = self._walk()
        untouched = (path for path, changed in self._made_inside.items() if _changed(path) == changed)
        found.made_inside = set(untouched)
        opened = {*found.made_inside, *self._read, *self._write}
        found.hidden = sorted(path for path in found.ignored - opened if not _is_built(path))
        if len(found.hidden) > MAX_HIDDEN:
            raise OSError(
                f"The sandbox can hide {MAX_HIDDEN:,} ignored files, and there are {len(found.hidden):,}, "
                f"such as {shown(self._root, found.hidden[-1])}. Move them into an ignored folder."
            )
        # Git would take a covered file for changed or deleted, and its text is in .git anyway.
        committed = self._committed(found)
        found.committed = [path for path in committed if not any(map(path.is_relative_to, self._hide))]
        found.made_inside.update(found.ignored.intersection(found.committed))
        found.hidden = [path for path in found.hidden if path not in found.made_inside]
        rule_files = (
            folder / name for folder in self._above(found.hidden) for name in (".gitignore", ".git")
        )
        found.missing_rule_files = [path for path in rule_files if not os.path.lexists(path)]
        settings = [git / name for git in found.repositories for name in _GIT_SETTINGS]
        settings += [self._root / name for name in _OWN_SETTINGS]
        found.missing_settings = [path for path in settings if not os.path.lexists(path)]
        return found

    def arguments(self, survey: Survey, *, read_only: bool) -> list[str]:
        """What goes before the command. A later mount covers an earlier one."""
        bind = "--ro-bind" if read_only else "--bind"
        words = [self._program, "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
        words += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
        # /run holds sockets, such as Docker's, and a read-only mount does not stop a connection.
        emptied = [path for path in (Path("/run"), Path("/var/tmp"), *_homes()) if path.is_dir()]
        words += ["--bind", self._scratch, "/tmp", "--setenv", "TMPDIR", "/tmp"]
        for folder in emptied:
            words += ["--tmpfs", str(folder)]
        # Tools such as go and uv do not start without a cache to write in.
        words += ["--unsetenv", "XDG_CACHE_HOME"]
        for home in filter(Path.is_dir, _homes()):
            words += ["--tmpfs", str(home / ".cache")]
        writable = [self._root, *self._write]
        toolchains = _toolchains([*emptied, Path("/tmp")])
        readable = [path for path in toolchains if not any(map(path.is_relative_to, writable))] + self._read
        if self._network and not read_only:
            words.append("--share-net")
            readable.append(Path("/etc/resolv.conf").resolve())
        mounts = dict.fromkeys(readable, "--ro-bind-try")
        # A mount cannot be renamed, so a command cannot move a hidden file out from under its rule.
        pinned = self._above([*survey.hidden, *survey.repositories, *self._read, *self._write, *self._hide])
        for path in [*pinned, *survey.repositories]:
            if not any(path.is_relative_to(kept) for kept in self._read if kept.is_relative_to(self._root)):
                mounts[path] = bind
        mounts |= dict.fromkeys(writable, bind)
        mounts |= dict.fromkeys(self._settings(survey), "--ro-bind")
        for path in sorted(mounts):
            words += [mounts[path], str(path), str(path)]
        for path in sorted({*survey.hidden, *self._hide}, reverse=True):  # What is inside comes first.
            words += _covering(path, showing=survey.committed)
        for home in _homes():
            if home.is_dir() and home not in mounts:
                words += ["--remount-ro", str(home)]
        return [*words, "--chdir", str(self._root), "--"]

    def settle(self, before: Survey) -> str:
        """Set aside what a command made where no mount could forbid it. Returns a notice, if it did."""
        refused = [path for path in before.missing_settings if os.path.lexists(path)]
        after = self._walk()
        if any(path not in after.ignored and os.path.lexists(path) for path in before.hidden):
            refused += [path for path in before.missing_rule_files if os.path.lexists(path)]
        for path in refused:
            path.rename(f"{path}.{new_id('refused')}")
        made = before.made_inside | (after.ignored - before.ignored)
        self._made_inside = {path: _changed(path) for path in made}
        names = ", ".join(shown(self._root, path) for path in refused)
        return f"\n[A command may not create {names}, so that was renamed.]" if refused else ""

    def _committed(self, survey: Survey) -> list[Path]:
        """An earlier command may have set git up, so git runs in the sandbox and its answer is checked."""
        if not (survey.hidden and os.path.lexists(self._root / ".git")):
            return []
        git = ["git", "--literal-pathspecs", "ls-files", "--stage", "-z", "--", *map(str, survey.hidden)]
        try:
            listing = subprocess.run(
                [*self.arguments(survey, read_only=True), *git],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env={"PATH": os.environ.get("PATH", os.defpath)},
                timeout=_GIT_SECONDS,
            ).stdout
        except subprocess.TimeoutExpired:
            return []
        rows = re.findall(r"\d+ ([0-9a-f]+) 0\t([^\0]+)\0", os.fsdecode(listing))
        files = {self._root / name: digest for digest, name in rows[:_MAX_COMMITTED]}
        return [path for path, digest in files.items() if _is_blob(path, digest)]

    def _walk(self) -> Survey:
        found, waiting = Survey(), [IgnoreRules.at_root(self._root)]
        for rules in waiting:
            with suppress(OSError), os.scandir(rules.folder) as entries:
                for entry in entries:
                    is_folder = entry.is_dir(follow_symlinks=False)
                    if entry.name == ".git" and is_folder:
                        found.repositories.append(Path(entry.path))
                    elif entry.name in (".git", ".gitignore"):
                        found.rule_files.append(Path(entry.path))
                    elif rules.ignores(entry.name, is_folder=is_folder):
                        found.ignored.add(Path(entry.path))
                    elif is_folder:
                        waiting.append(rules.inside(entry.name))
        return found

    def _above(self, paths: Iterable[Path]) -> set[Path]:
        return {folder for path in paths for folder in path.parents if folder.is_relative_to(self._root)}

    def _settings(self, survey: Survey) -> list[Path]:
        """The files that stay read-only. Only those in the workspace need a mount for that."""
        guarding = self._above(survey.hidden)
        paths = [path for path in survey.rule_files if path.name == ".git" or path.parent in guarding]
        paths += [git / name for git in survey.repositories for name in _GIT_SETTINGS]
        paths += [self._root / name for name in _OWN_SETTINGS]
        real = (Path(os.path.realpath(path)) for path in paths)
        return [path for path in real if path.is_relative_to(self._root) and os.path.exists(path)]


def _homes() -> list[Path]:
    """$HOME, and the account's own if that differs."""
    import pwd

    homes = [os.path.expanduser("~")]
    with suppress(KeyError):
        homes.append(pwd.getpwuid(os.getuid()).pw_dir)
    return sorted({Path(home).resolve() for home in homes} - {Path("/")})


def _toolchains(emptied: Sequence[Path]) -> Iterator[Path]:
    named = [*os.get_exec_path(), sys.prefix, sys.base_prefix]
    named += [os.environ.get(variable, "") for variable in ("VIRTUAL_ENV", "CONDA_PREFIX")]
    # A virtual environment that is on PATH but not activated needs its libraries too.
    above_path = map(os.path.dirname, os.get_exec_path())
    named += [folder for folder in above_path if os.path.exists(os.path.join(folder, "pyvenv.cfg"))]
    known = [home / name for home in _homes() for name in _TOOLCHAINS.split()]
    for path in [*(Path(name) for name in named if os.path.isabs(name)), *known]:
        is_covered = any(path.is_relative_to(folder) for folder in emptied)
        if is_covered and not any(folder.is_relative_to(path.resolve()) for folder in emptied):
            yield path


def _existing(root: Path, path: str | os.PathLike[str]) -> Path:
    real = Path(os.path.realpath(root / os.path.expanduser(path)))
    require(os.path.exists(real), f"The sandbox was given {os.fspath(path)!r}, which does not exist.")
    return real


def _changed(path: Path) -> int:
    with suppress(OSError):
        return path.lstat().st_ctime_ns
    return 0


def _is_built(path: Path) -> bool:
    is_folder = path.is_dir()
    patterns = _BUILT if is_folder else _BUILT_FILES
    if re.match("|".join(map(fnmatch.translate, patterns.split())), path.name):
        return True
    if is_folder:
        return any(os.path.exists(path / sign) for sign in ("pyvenv.cfg", "CACHEDIR.TAG", "conda-meta"))
    with suppress(OSError), open_regular(path) as file:
        return file.read(4) == b"\x7fELF"
    return False


def _is_blob(path: Path, digest: str) -> bool:
    """Whether git would give this file that name. Only someone who has its content can know it."""
    if Path(os.path.realpath(path)) != path:
        return False
    with suppress(OSError), open_regular(path) as file:
        header = b"blob %d\0" % os.fstat(file.fileno()).st_size
        found = hashlib.new("sha1" if len(digest) == 40 else "sha256", header)
        while block := file.read(2**20):
            found.update(block)
        return found.hexdigest() == digest
    return False


def _covering(path: Path, *, showing: Sequence[Path]) -> list[str]:
    """A link cannot be mounted on, so its target is covered, if that is a file."""
    if path.is_symlink():
        return ["--ro-bind", os.devnull, str(path.resolve())] if path.is_file() else []
    if path.is_dir():
        words = ["--tmpfs", str(path)]
        for file in showing:
            if file.is_relative_to(path):
                words += ["--ro-bind", str(file), str(file)]
        return [*words, "--remount-ro", str(path)]
    return ["--ro-bind", os.devnull, str(path)]
