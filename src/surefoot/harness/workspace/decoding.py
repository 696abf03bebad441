"""Reads text files as people save them."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator
from pathlib import Path

from surefoot.harness.workspace.confine import open_regular

_SAMPLE_SIZE = 8192
_PIECE_LENGTH = 65_536
# UTF-32 first, as its little-endian mark starts with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Tabs, line ends, page breaks, backspaces and colour codes do occur in text.
_CONTROLS = frozenset(map(chr, range(32))) - frozenset("\t\n\r\f\v\b\x1b")


class BinaryFileError(ValueError):
    """The file does not hold text."""


def read_text(path: Path) -> str:
    """The whole of a small file, with "\\n" for every line end."""
    return "".join(piece for _, piece in read_lines(path))


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line with its number. To bound memory, a very long line comes in pieces that share a number."""
    with open_regular(path) as file:
        encoding = detect_encoding(file.read(_SAMPLE_SIZE))
        file.seek(0)
        errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        with io.TextIOWrapper(file, encoding, errors) as text:
            number = 1
            while piece := text.readline(_PIECE_LENGTH):
                yield number, piece if piece.isascii() else mend(piece)
                number += piece[-1] == "\n"


def detect_encoding(sample: bytes) -> str:
    """The encoding of a file that starts with these bytes. Raises `BinaryFileError`."""
    encoding = next((name for mark, name in _MARKS if sample.startswith(mark)), None)
    encoding = encoding or (_unmarked_utf16(sample) if b"\0" in sample else _utf8_or_windows(sample))
    text = _decode(sample, encoding)
    controls = sum(map(text.count, _CONTROLS))
    if "\0" in text or controls > 1 + len(text) // 20 or sample.startswith(b"%PDF-"):
        raise BinaryFileError("The file is binary, not text.")
    return encoding


def exact_encoding(data: bytes) -> str:
    """The encoding of a whole file, named so that it keeps the byte order and the mark."""
    encoding = detect_encoding(data[:_SAMPLE_SIZE])
    if encoding in ("utf-16", "utf-32"):
        return encoding + ("-le" if data.startswith(codecs.BOM_UTF16_LE) else "-be")
    # The line end keeps a last accent from passing for a character that was cut.
    return _utf8_or_windows(data + b"\n") if encoding == "utf-8" else encoding.removesuffix("-sig")


def _decode(sample: bytes, encoding: str) -> str:
    # Incrementally, as the sample may end in the middle of a character.
    return codecs.getincrementaldecoder(encoding)("replace").decode(sample)


def _utf8_or_windows(sample: bytes) -> str:
    text = _decode(sample, "utf-8")
    invalid = text.count("\ufffd") - sample.count("\ufffd".encode())
    valid = len(text) - len(text.encode("ascii", "ignore")) - invalid
    return "cp1252" if invalid > valid else "utf-8"


def _unmarked_utf16(sample: bytes) -> str:
    """Almost any bytes decode as UTF-16, so the result must also look like text. If not, "utf-8"."""
    best, most_plain = "utf-8", 0
    for encoding in ("utf-16-le", "utf-16-be"):
        text = _decode(sample, encoding)
        plain = sum(c < "\x7f" and c not in _CONTROLS for c in text)
        is_prose = ("\n" in text or " " in text) and "".join(text.split()).isprintable()
        if plain > most_plain and "\ufffd" not in text and (is_prose or plain > len(text) / 2):
            best, most_plain = encoding, plain
    return best


def mend(piece: str) -> str:
    """Read bytes that are not UTF-8 as Windows-1252: the first accent may come long after the sample."""
    try:
        piece.encode()
    except UnicodeEncodeError:
        return "".join(
            bytes([ord(c) - 0xDC00]).decode("cp1252", "replace") if "\udc80" <= c <= "\udcff" else c
            for c in piece
        )
    return piece
