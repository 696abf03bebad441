"""Reads text files as people save them. Which encoding a file has is for chardet to say."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from surefoot.harness.workspace.confine import open_regular
from surefoot.models.wire import guess_encoding

_PIECE_LENGTH = 65_536
_BLOCK_SIZE = 8192
_MAX_BLOCKS = 1280  # 10 MB, so that a file that can be edited is sampled to its end.
_SAMPLE_SIZE = 65_536
# Tabs, line ends, page breaks, backspaces and colour codes do occur in text.
_CONTROLS = frozenset(map(chr, range(32))) - frozenset("\t\n\r\f\v\b\x1b")


class BinaryFileError(ValueError):
    """The file does not hold text."""


def read_text(path: Path) -> str:
    """The whole of a small file, with "\\n" for every line end."""
    return "".join(piece for _, piece in read_lines(path))


def as_text(data: bytes) -> str:
    """What `read_text` would give for a file of these bytes."""
    return plain_line_ends(data.decode(detect_encoding(data), "replace"))


def plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line with its number. To bound memory, a very long line comes in pieces that share a number."""
    with open_regular(path) as file:
        encoding = _encoding_of(file)
        file.seek(0)
        with io.TextIOWrapper(file, encoding, "replace") as text:
            number = 1
            while piece := text.readline(_PIECE_LENGTH):
                yield number, piece
                if piece.endswith("\n"):
                    number += 1


def detect_encoding(data: bytes) -> str:
    """The encoding of a file of these bytes. Raises `BinaryFileError`."""
    return _encoding_of(io.BytesIO(data))


def exact_encoding(data: bytes) -> str:
    """The same, named so that decoding and encoding again keeps the byte order and the mark."""
    encoding = detect_encoding(data)
    if encoding in ("utf-16", "utf-32"):
        return encoding + ("-le" if data.startswith(codecs.BOM_UTF16_LE) else "-be")
    return encoding.removesuffix("-sig")


def _encoding_of(file: BinaryIO) -> str:
    sample = _sample(file)
    encoding = guess_encoding(sample)
    if encoding is None or _is_binary(sample[:_BLOCK_SIZE].decode(encoding, "replace")):
        raise BinaryFileError("The file is binary, not text.")
    return encoding


def _sample(file: BinaryIO) -> bytes:
    """The start of the file, and later blocks that are not plain ASCII: the first accent may come late."""
    sample = previous = file.read(_BLOCK_SIZE)
    for _ in range(_MAX_BLOCKS):
        if len(sample) >= _SAMPLE_SIZE or not (block := file.read(_BLOCK_SIZE)):
            break
        if not (block.isascii() and previous.isascii()):  # A character may end in the next block.
            sample += block
        previous = block
    return sample


def _is_binary(start: str) -> bool:
    controls = sum(map(start.count, _CONTROLS))
    return "\0" in start or controls > 1 + len(start) // 20 or start.startswith("%PDF-")
