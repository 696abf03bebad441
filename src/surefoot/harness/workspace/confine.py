"""Keeps paths inside one folder, links included, and opens and writes its files safely."""

from __future__ import annotations

import errno
import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from surefoot.core.errors import require

_MAX_PATH_LENGTH = 4096


def real_folder(path: str | os.PathLike[str], role: str) -> Path:
    """The real path of a folder that the caller named."""
    real = Path(os.path.realpath(os.path.expanduser(path)))
    require(os.path.isdir(real), f"{role} {os.fspath(path)!r} is not a folder. Name one that exists.")
    return real


def confine(root: Path, path: str | Path, place: str = "the workspace") -> Path:
    """Where `path` really leads. It need not exist, but must lie in `root`, which is a real path."""
    if "\0" in str(path) or len(str(path)) > _MAX_PATH_LENGTH:
        raise ValueError("That is not a valid path. Give one such as docs/notes.txt.")
    real = Path(os.path.realpath(root / path))
    # At a loop of links realpath gives up, and leaves the links after it unresolved.
    if real.is_relative_to(root) and Path(os.path.realpath(real)) != real:
        raise OSError(errno.ELOOP, "The path goes through a loop of links")
    if not real.is_relative_to(root):
        raise PermissionError(f"That path leads outside {place}. Use a relative path that stays inside it.")
    return real


def check_new_name(path: str) -> None:
    """Refuse to create a file under a name that its author cannot have meant."""
    if not path.isprintable() or "\\" in path.replace(os.sep, "/") or path.endswith("/") or path[:2] == "~/":
        raise ValueError("That is not a valid name for a file. Give one such as docs/notes.txt.")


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
    return printable(path.relative_to(root).as_posix())


def printable(text: str) -> str:
    """The text with its control characters and lone surrogates written as escapes."""
    return re.sub("[\0-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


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


def write_atomically(path: Path, data: bytes, *, private: bool = False) -> None:
    """A file that is replaced keeps its permissions and owner, unless it is to be `private`."""
    keeps = not private and path.exists()
    draft = path.with_name(f".surefoot-{os.urandom(8).hex()}.tmp")
    mode = 0o600 if private or keeps else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if keeps:
            with suppress(AttributeError, OSError):  # Only a privileged user may give a file away.
                os.chown(draft, path.stat().st_uid, path.stat().st_gid)
            shutil.copystat(path, draft)
            os.utime(draft)
        os.replace(draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
