"""Reading safetensors a few rows at a time. The safetensors package cannot give bfloat16 to NumPy."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from surefoot.core.errors import ModelError
from surefoot.models.local.source import USE_GGUF

_STORED_AS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_MAX_HEADER = 100_000_000  # the format's own limit
_CHUNK = 1 << 16  # values; NumPy is quickest on what fits the CPU's cache


@dataclass(frozen=True, slots=True)
class Tensor:
    path: Path
    dtype: str
    shape: tuple[int, ...]
    offset: int

    def rows(self, multiple: int) -> Iterator[NDArray[np.float32]]:
        """The values as float32 matrices, each with a multiple of `multiple` rows."""
        width = math.prod(self.shape[1:])
        step = max(1, _CHUNK // (width * multiple)) * multiple
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for start in range(0, self.shape[0], step):
                count = min(step, self.shape[0] - start)
                values = np.empty((count, width), _STORED_AS[self.dtype])
                file.readinto(values.data)
                if self.dtype == "BF16":
                    yield (values.astype(np.uint32) << 16).view(np.float32)
                else:
                    yield values.astype(np.float32)


def read_index(path: Path) -> dict[str, Tensor]:
    """The tensors of a file, each checked to lie within it."""
    tensors = {}
    size = path.stat().st_size if path.exists() else 0
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length) if length <= _MAX_HEADER else b"")
        header.pop("__metadata__", None)
        for name, entry in header.items():
            dtype, shape, (start, end) = entry["dtype"], tuple(entry["shape"]), entry["data_offsets"]
            if dtype not in _STORED_AS:
                raise ModelError(
                    f"{path} holds {dtype} weights; BF16, F16 and F32 can be converted. {USE_GGUF}"
                )
            expected = math.prod(shape) * np.dtype(_STORED_AS[dtype]).itemsize
            if not 0 <= start < end <= size - 8 - length or end - start != expected:
                raise ValueError(name)
            tensors[name] = Tensor(path, dtype, shape, 8 + length + start)
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(
            f"{path} is missing, incomplete or damaged. Delete it and get it again (in a Git clone, with "
            "`git lfs pull`)."
        ) from error
    return tensors
