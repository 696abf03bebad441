"""Writes a file whole or not at all."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path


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
