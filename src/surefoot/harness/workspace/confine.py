"""Keeps paths inside one folder, links included."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_MAX_PATH_LENGTH = 4096


def confine(root: Path, path: str | Path) -> Path:
    """Where `path` really leads. It need not exist, but must lie in `root`, which is a real path."""
    if "\0" in str(path) or len(str(path)) > _MAX_PATH_LENGTH:
        raise ValueError("That is not a valid path. Give one such as docs/notes.txt.")
    real = Path(os.path.realpath(root / path))
    # At a loop of links realpath gives up, and leaves the links after it unresolved.
    if real.is_relative_to(root) and Path(os.path.realpath(real)) != real:
        raise OSError(errno.ELOOP, "The path goes through a loop of links")
    if not real.is_relative_to(root):
        raise PermissionError(
            "That path leads outside the workspace. Use a relative path that stays inside it."
        )
    return real


def as_stored(root: Path, path: Path) -> Path:
    """The path as the disk spells it. Where case is ignored, `.ENV` opens `.env`."""
    stored = root
    for name in path.relative_to(root).parts:
        with suppress(OSError):
            if name != name.swapcase() and (stored / name).samefile(stored / name.swapcase()):
                names = os.listdir(stored)
                if name not in names:
                    name = next((other for other in names if other.casefold() == name.casefold()), name)
        stored /= name
    return stored


def shown(root: Path, path: Path) -> str:
    """A path for a model to read: relative, on one line, and valid Unicode."""
    name = path.relative_to(root).as_posix()
    return "".join(c if c >= " " and not "\ud800" <= c <= "\udfff" else ascii(c)[1:-1] for c in name)


def open_regular(path: Path) -> BinaryIO:
    """Open a file that is no link, pipe or device. Reading one of those could block for ever."""
    if stat.S_ISREG(os.lstat(path).st_mode):
        # The flags and the second check cover a file that is swapped in the meantime.
        extra = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)
        file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | extra))  # noqa: SIM115
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            return file
        file.close()
    raise OSError(errno.EINVAL, "Not a regular file, but a pipe, a device or a loop of links")


@contextmanager
def errors_named(name: str) -> Iterator[None]:
    """Put `name` in the system's errors, in place of the absolute path that they carry."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise type(error)(f"{name}: {error.strerror}.") from None
