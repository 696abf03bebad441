"""One private folder of notes."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from surefoot.harness.workspace.confine import (
    as_stored,
    check_new_name,
    confine,
    errors_named,
    write_atomically,
)
from surefoot.harness.workspace.decoding import read_text

MAX_NOTE_SIZE = 1_000_000
MAX_NOTES = 1000
_MAX_NAME_LENGTH = 200


class NoteFolder:
    """`path` need not exist. It lies in the memory's `root`, unless the user chose another place."""

    def __init__(self, root: Path, path: Path) -> None:
        if Path(os.path.realpath(path)) != path:
            raise PermissionError("The memory folder is a link, which could lead anywhere. Remove the link.")
        self._root = root
        self.path = path

    def resolve(self, name: str) -> str:
        """The one spelling of a note's name."""
        check_new_name(name)
        with errors_named("That name"):
            real = as_stored(self.path, confine(self.path, name, "the memory folder"))
        parts = real.relative_to(self.path).parts
        if not parts or len(name) > _MAX_NAME_LENGTH or any(part[0] == "." for part in parts):
            raise ValueError("Give a short name that does not start with a dot, such as plan.md.")
        return "/".join(parts)

    def names(self) -> list[str]:
        found: list[str] = []
        for folder, folders, files in os.walk(self.path):
            folders[:] = sorted(name for name in folders if name[0] != ".")
            paths = (Path(folder, name) for name in sorted(files) if name[0] != ".")
            found += [path.relative_to(self.path).as_posix() for path in paths if not path.is_symlink()]
            if len(found) >= MAX_NOTES:
                break
        return found[:MAX_NOTES]

    def has(self, name: str) -> bool:
        return os.path.isfile(self.path / name)

    def read(self, name: str) -> str:
        with errors_named(name):
            _check_size((self.path / name).stat().st_size)
            return read_text(self.path / name)

    def write(self, name: str, text: str) -> None:
        data = text.encode()
        _check_size(len(data))
        if not self.has(name) and len(self.names()) >= MAX_NOTES:
            raise ValueError(f"The memory holds its limit of {MAX_NOTES:,} notes. Merge or delete some.")
        self._store(name, data)

    def _store(self, name: str, data: bytes) -> None:
        with errors_named(name):
            _make_private((self.path / name).parent)
            write_atomically(self.path / name, data, private=True)

    def delete(self, name: str) -> None:
        with errors_named(name):
            (self.path / name).unlink()
        with suppress(OSError):  # An empty subfolder would block a note of the same name.
            for parent in Path(name).parents[:-1]:
                (self.path / parent).rmdir()

    def restore(self, notes: Mapping[str, str]) -> None:
        """Create the folder with these notes, all at once."""
        draft = NoteFolder(self._root, self.path.with_name(f".draft-{os.urandom(8).hex()}"))
        try:
            with draft.locked():
                for name, text in notes.items():
                    with suppress(ValueError, PermissionError):  # An imported log may name any path.
                        draft._store(draft.resolve(name), text.encode())
            with errors_named("The memory folder"):
                draft.path.rename(self.path)
        finally:
            shutil.rmtree(draft.path, ignore_errors=True)

    def erase(self, notes: Mapping[str, str]) -> None:
        """Remove the folder, unless it holds anything that `restore(notes)` would not bring back."""
        for folder, _, files in os.walk(self.path):
            for path in (Path(folder, file) for file in files):
                name = path.relative_to(self.path).as_posix()
                if name != ".lock" and (name not in notes or path.read_bytes() != notes[name].encode()):
                    raise ValueError("It holds files that were added or changed outside the conversation.")
        shutil.rmtree(self.path)
        with suppress(OSError):
            if os.listdir(self._root) == [".gitignore"]:
                (self._root / ".gitignore").unlink()
                self._root.rmdir()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder, and keep other threads and processes from changing it meanwhile."""
        from filelock import FileLock

        with errors_named("The memory folder"):
            _make_private(self.path)
            # Keeps the notes out of git, and out of the workspace tools.
            if self.path.is_relative_to(self._root) and not (self._root / ".gitignore").exists():
                write_atomically(self._root / ".gitignore", b"*\n")
            lock = FileLock(self.path / ".lock", mode=0o600)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()


def _check_size(size: int) -> None:
    if size > MAX_NOTE_SIZE:
        raise ValueError(f"A note takes at most {MAX_NOTE_SIZE // 10**6} MB. Split it up.")


def _make_private(folder: Path) -> None:
    if not folder.is_dir():
        _make_private(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
