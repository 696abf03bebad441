"""A model's files: naming them, choosing among a folder's or a repository's, and writing them whole."""

from __future__ import annotations

import errno
import os
import re
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from surefoot.core.errors import ConfigurationError, ModelError

DEFAULT = "unsloth/Qwen3.5-4B-GGUF:Q4_K_M"
FALLBACK = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
USE_GGUF = "Use a GGUF build of this model instead."

# The usual balance of size and quality first, then the nearest to it.
_QUANTS = ("Q4_K_M", "Q4_K_XL", "Q4_K_S", "Q5_K_M", "IQ4_XS", "Q4_0", "Q6_K", "Q8_0", "F16", "BF16")
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w.-]+)|/(.+\.gguf))?", re.ASCII | re.IGNORECASE)
_SPLIT = re.compile(r"(.*)-\d{5}-of-(\d{5})(\.gguf)", re.IGNORECASE)
# Vision projectors, calibration data and draft heads are stored beside models, in the same format.
_COMPANION = re.compile(r"(^|/)(mtp-|imatrix|\._)[^/]*$|mmproj[^/]*$|imatrix\.gguf$", re.IGNORECASE)


class HubRefusal(ModelError):
    """The hub answered that it will not give this model."""


class HubUnreachable(ModelError):
    """The hub did not answer."""


@dataclass(frozen=True, slots=True)
class HubName:
    """A repository, and the quantisation or file that the user wants from it."""

    repo: str
    wanted: str = ""

    @classmethod
    def parse(cls, text: str) -> HubName:
        match = _HUB_NAME.fullmatch(text)
        if not match or match[1].lower().endswith(".gguf") or ".." in text:
            raise ConfigurationError(
                f"The local model {text!r} is neither an existing file or folder nor the name of a Hugging "
                "Face repository. Give a path, OWNER/REPO, OWNER/REPO:QUANT or OWNER/REPO/FILE.gguf."
            )
        return cls(match[1], match[2] or match[3] or "")


def normalize(source: str | os.PathLike[str]) -> str:
    """Return an absolute path for what exists on disk, and otherwise a checked hub name."""
    text = os.fspath(source)
    path = os.path.expanduser(text)
    if os.path.exists(path):
        return os.path.abspath(path)
    if not isinstance(source, str):
        raise ConfigurationError(f"The local model {text!r} does not exist. Check the path.")
    HubName.parse(text)
    return text


def split_parts(name: str) -> list[str]:
    """Every file of the model that `name` belongs to, in order."""
    match = _SPLIT.fullmatch(name)
    if not match:
        return [name]
    stem, count, suffix = match.groups()
    return [f"{stem}-{number:05}-of-{count}{suffix}" for number in range(1, max(int(count), 1) + 1)]


def choose_gguf(names: Collection[str], wanted: str, where: str) -> list[str]:
    """The files of the best GGUF model among `names`; none if there is no such model."""
    files = [name for name in names if name.lower().endswith(".gguf") and not _COMPANION.search(name)]
    models = sorted({split_parts(name)[0] for name in files}, key=lambda name: (len(name), name))
    if wanted in names:
        choices = [wanted]
    elif wanted:
        choices = _with_quant(models, wanted)
        if models and not choices:
            raise ModelError(f"{where} has no {wanted}. Name one of its files: {', '.join(models[:30])}.")
    else:
        choices = [name for quant in _QUANTS for name in _with_quant(models, quant)] or models
    parts = split_parts(choices[0]) if choices else []
    for part in parts:
        if part not in names:
            raise ModelError(f"{where} lacks {part}, a part of a split model. Get all of its parts.")
    return parts


def _with_quant(names: list[str], quant: str) -> list[str]:
    pattern = re.compile(rf"(?<![a-z0-9]){re.escape(quant)}(?![a-z0-9_])", re.IGNORECASE)
    return [name for name in names if pattern.search(name)]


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
