"""Finds the JSON values in a response body."""

from __future__ import annotations

import json
from typing import Any

from surefoot.core.errors import ModelConnectionError, ServerError

MAX_EVENT_BYTES = 64 * 2**20
DONE = object()  # Stands for "data: [DONE]".

_decode = json.JSONDecoder().raw_decode


class JSONFramer:
    """Cuts bytes into JSON values, whether they come as server-sent events, JSON Lines or one document.

    Servers mislabel these and leave the last event unterminated, so the bytes decide, not the content type.
    """

    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._lines: list[bytes] = []  # Of a value that spans several.
        self._size = 0

    def feed(self, chunk: bytes) -> list[Any]:
        if chunk.startswith(b"data: {") and chunk.endswith(b"}\n\n") and not (self._partial or self._lines):
            # Nearly every chunk of a stream is one whole event.
            text = chunk.decode(errors="replace")
            try:
                value, end = _decode(text, 6)
                if end == len(text) - 2:
                    self._size = 0
                    return [value]
            except (ValueError, RecursionError):
                pass
        *lines, rest = chunk.split(b"\n")
        if lines and self._partial:
            lines[0] = b"".join([*self._partial, lines[0]])
            self._partial.clear()
        if rest:
            self._partial.append(rest)
        values: list[Any] = []
        self._size += len(chunk)
        for line in lines:
            self._line(line.strip(), values)
        if self._size > MAX_EVENT_BYTES:
            raise ServerError(f"The server sent more than {MAX_EVENT_BYTES >> 20} MB without ending a value.")
        return values

    def finish(self) -> list[Any]:
        values = self.feed(b"\n")
        if self._lines and not self._parse(b"\n".join(self._lines), values):
            if self._lines[0].startswith((b"{", b"[D")) or b"data:".startswith(self._lines[0]):
                raise ModelConnectionError("The reply was cut off in the middle of a value. Try again.")
            raise self._not_json()
        return values

    def _line(self, line: bytes, values: list[Any]) -> None:
        line = line.removeprefix(b"\xef\xbb\xbf")
        if line.startswith(b"data:"):
            line = line[5:].strip()
        elif line.startswith(b"error:"):  # Older llama.cpp servers.
            line = b'{"error":%s}' % line[6:]
        elif line.startswith((b":", b"event:", b"id:", b"retry:")):
            return
        if line == b"[DONE]":
            values.append(DONE)
        elif line and (self._lines or not self._parse(line, values)):
            self._lines.append(line)
        elif not line and self._lines and not self._parse(b"\n".join(self._lines), values):
            raise self._not_json()  # Trying a value of several lines only at its end keeps the cost linear.

    def _not_json(self) -> ServerError:
        start = b" ".join(self._lines[:20])[:120].decode(errors="replace")
        return ServerError(f"The server's reply is not JSON: {start!r}. Check the base URL.")

    def _parse(self, text: bytes, values: list[Any]) -> bool:
        try:
            values.append(json.loads(text.decode(errors="replace")))
        except (ValueError, RecursionError):
            return False
        self._lines.clear()
        self._size = 0
        return True
