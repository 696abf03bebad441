"""What downloading and converting share: progress reports, and files that appear whole or not at all."""

from __future__ import annotations

import errno
import os
import shutil
from pathlib import Path
from typing import Protocol


class Reporter(Protocol):
    def notice(self, text: str) -> None: ...

    def progress(self, label: str, done: int, total: int | None) -> None: ...


def partial(path: Path) -> Path:
    """Where `path` is written until it is whole. The writer holds its folder's lock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(path.name + ".part")


def publish(path: Path) -> None:
    with partial(path).open("rb+") as file:
        os.fsync(file.fileno())
    partial(path).replace(path)


def require_space(folder: Path, size: int) -> None:
    free = shutil.disk_usage(folder).free
    if size > free:
        raise OSError(errno.ENOSPC, f"{size / 1e9:.1f} GB are needed and {free / 1e9:.1f} GB are free")
