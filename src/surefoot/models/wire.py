"""What the codecs of all providers share, from encoding a request to finding the JSON in a response."""

from __future__ import annotations

import base64
import hashlib
import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from surefoot.core.errors import BadRequestError, ModelConnectionError, ServerError
from surefoot.core.messages import Document, Image, Message, Part, Text, ToolCall, ToolResult, new_id
from surefoot.core.model import FinishReason, ModelEvent, Response, Usage
from surefoot.core.options import is_number

MAX_ARGUMENT_DEPTH = 64

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False, default=dict).encode
_UNFINISHED_TOKEN = re.compile(r"|t(ru?)?|f(a(ls?)?)?|n(ul?)?|[-.]|[eE][-+]?|\\?u[0-9a-fA-F]{0,4}")
# Each further candidate makes a short text likelier to be misread.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1252", "cp1250", "cp1251", "cp932", "euc_jis_2004", "gb18030", "cp949"),
)
_CONTROLS_TO_SPACES = bytes.maketrans(bytes([*range(1, 9), *range(14, 32)]), b" " * 26)

_OPEN_AT_THE_END = re.compile(r"<think>(?:\\n|\s|['\"]|-?[}%]}|\{[{%]-?\s*end(?:if)?\b)*$")

MAX_EVENT_BYTES = 64 * 2**20
DONE = object()  # Stands for "data: [DONE]".

_decode = json.JSONDecoder().raw_decode


class Decoder(ABC):
    """Reads one reply, as a whole body or as the events of a stream. It does no I/O."""

    has_ended = False  # The model has said all that it will. Usage may still follow.
    is_closed = False  # Nothing more will follow.

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._early_end: FinishReason | None = None
        self._usage: Usage | None = None
        self._cost: float | None = None
        self._model = ""

    @abstractmethod
    def feed(self, value: Any) -> list[ModelEvent]: ...

    @abstractmethod
    def _parts(self) -> list[Part]: ...

    def finish(self) -> Response:
        if not self.has_ended:
            raise ModelConnectionError("The stream closed before the reply was complete. Try again.")
        parts, ids = _without_resent(self._parts()), set()
        for index, part in enumerate(parts):
            if isinstance(part, ToolCall):
                if self._early_end and part is parts[-1]:
                    # Some servers close the JSON of a call that was cut off, so valid JSON proves nothing.
                    part = replace(part, arguments={}, problem="cut_off")
                parts[index] = replace(part, id=new_id("call")) if part.id in ids else part
                ids.add(part.id)
        return Response(
            message=Message("assistant", tuple(parts), origin=self._origin),
            finish_reason=self._early_end or ("calls" if ids else "stop"),
            usage=self._usage,
            model=self._model,
            cost=self._cost,
        )


def stated_cost(usage: dict[str, Any], origin: str) -> float | None:
    """The US dollars that a provider says it has billed, in the `usage` of OpenAI's APIs."""
    match usage:
        case {"cost_in_usd_ticks": ticks} if _is_amount(ticks):  # xAI
            return float(ticks / 10**10)
        case {"cost": {"currency": "USD", "total_cost": total}} if _is_amount(total):  # Perplexity
            return float(total)
        # A bare number names no unit. OpenRouter's credits are dollars, but another server's need not be.
        case {"cost": cost} if _is_amount(cost) and origin.startswith("openrouter:"):
            if not usage.get("is_byok"):
                return float(cost)
            match usage.get("cost_details"):  # With the user's own key, `cost` is only OpenRouter's fee.
                case {"upstream_inference_cost": upstream} if _is_amount(upstream):
                    return float(cost + upstream)
    return None


def _is_amount(value: Any) -> bool:
    return is_number(value) and value >= 0


def _without_resent(parts: list[Part]) -> list[Part]:
    """Under one id, the same call or a beginning of it is a repeat. Other arguments make another call."""
    kept: list[Part] = []
    latest: dict[tuple[str, str], tuple[int, ToolCall]] = {}
    seen: set[tuple[str, str, str]] = set()
    for part in parts:
        if isinstance(part, ToolCall):
            key, raw = (part.id, part.name), part.raw_arguments
            if (whole := (*key, raw)) in seen:
                continue
            seen.add(whole)
            if key in latest:
                place, earlier = latest[key]
                if raw.startswith(earlier.raw_arguments) or not (earlier.arguments or earlier.problem):
                    kept[place], latest[key] = part, (place, part)
                    continue
                if earlier.raw_arguments.startswith(raw) or (part == earlier and not part.problem):
                    continue
            latest[key] = len(kept), part
        kept.append(part)
    return kept


def dumps(value: Any) -> bytes:
    try:
        return _encode(value).encode(errors="replace")  # A lone surrogate would be invalid UTF-8.
    except (TypeError, ValueError, RecursionError) as error:
        raise BadRequestError(
            f"The request is not JSON ({error}). Check the settings, schemas and call arguments."
        ) from None


def merge(fields: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """`fields` with the caller's `extra` on top. Objects merge, and `None` removes a field."""
    merged = dict(fields)
    for name, value in extra.items():
        own = merged.get(name)
        merged[name] = merge(own, value) if isinstance(own, Mapping) and isinstance(value, Mapping) else value
    return present(merged)


def present(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


class Encoded(list[bytes]):
    """A field for `splice`, whose items are JSON already."""


def splice(fields: Mapping[str, Any], key: str, encoded_items: Iterable[bytes]) -> bytes:
    """A JSON object of the fields, plus a list whose items were encoded before."""
    lists: dict[str, Iterable[bytes]] = {n: items for n, items in fields.items() if type(items) is Encoded}
    lists[key] = encoded_items
    head = dumps({name: value for name, value in fields.items() if name not in lists})[1:-1]
    pieces = [head] if head else []  # Joined once, as each copy of a long history costs.
    for name, items in lists.items():
        listed = list(filter(None, items)) or [b""]
        listed[0] = b'"%s":[%s' % (name.encode(), listed[0])
        listed[-1] += b"]"
        pieces += listed
    pieces[0] = b"{" + pieces[0]
    pieces[-1] += b"}"
    return b",".join(pieces)


def base64_data(part: Image | Document) -> str:
    return base64.b64encode(part.data or b"").decode()


def media_url(part: Image | Document) -> str:
    return part.url or f"data:{part.media_type};base64,{base64_data(part)}"


def user_content(parts: Sequence[Part]) -> list[Text | Image | Document]:
    """What a user's message shows. Text files become text, which every API takes."""
    content: list[Text | Image | Document] = []
    for part in parts:
        if isinstance(part, Document) and part.data is not None and _is_text(part.media_type):
            text = part.data.decode(guess_encoding(part.data) or "utf-8", "replace")
            content.append(Text(f"\n\n{part.name}:\n{text}\n\n"))
        elif isinstance(part, Image | Document) or (isinstance(part, Text) and part.text):
            content.append(part)
    return content


def plain_text(content: Sequence[Part]) -> str | None:
    """The content as one string, if it is all text."""
    texts = [part.text for part in content if isinstance(part, Text)]
    return "".join(texts) if len(texts) == len(content) else None


def _is_text(media_type: str) -> bool:
    return media_type.startswith(("text/", "application/json"))


def guess_encoding(data: bytes) -> str | None:
    """The codec that chardet names for these bytes, or `None` if it finds them binary."""
    import chardet

    if b"\0" not in data:
        # Lines of plain ASCII would drown the few that tell, and colour codes would pass for binary.
        telling = (line for line in data.splitlines(keepends=True) if not line.isascii())
        data = b"".join(telling).translate(_CONTROLS_TO_SPACES)
    return chardet.detect(data, include_encodings=_ENCODINGS, compat_names=False)["encoding"]


def result_text(result: ToolResult) -> str:
    return result.content if result.content.strip() else "(no output)"  # Several servers refuse a blank one.


def wire_id(call_id: str, allowed: re.Pattern[str]) -> str:
    """The id if the provider allows it, or else nine letters and digits, which every provider does."""
    if allowed.fullmatch(call_id):
        return call_id
    digest = hashlib.blake2b(call_id.encode(errors="backslashreplace"), digest_size=9).digest()
    return base64.b64encode(digest, altchars=b"Aa")[:9].decode()


def argument_text(arguments: Any) -> str:
    """Arguments come as JSON text, as an object, or not at all."""
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return json.dumps(arguments, ensure_ascii=False)


def read_call(
    name: str, raw: str, *, call_id: str = "", provider_data: Mapping[str, Any] | None = None
) -> ToolCall:
    """A call from its wire form. Arguments that are not a JSON object are kept raw, and never guessed at."""
    arguments, is_cut_off = None, False
    try:
        arguments = {} if raw.strip() in ("", "null") else _load_arguments(raw.strip())
    except json.JSONDecodeError as error:
        is_cut_off = error.doc.startswith("{") and (
            error.msg.startswith("Unterminated string")
            or (error.msg != "Extra data" and bool(_UNFINISHED_TOKEN.fullmatch(error.doc, error.pos)))
        )
    except (ValueError, RecursionError):
        pass
    valid = arguments if isinstance(arguments, dict) and is_shallow(arguments) else None
    problem: Literal["cut_off", "malformed"] | None = None
    if valid is None:
        problem = "cut_off" if is_cut_off else "malformed"
    return ToolCall(
        str(name),
        valid or {},
        id=str(call_id or new_id("call")),
        raw_arguments=raw,
        problem=problem,
        provider_data=provider_data,
    )


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)  # It could never be sent back.
    return number


_load_arguments = json.JSONDecoder(strict=False, parse_float=_finite, parse_constant=_finite).decode


def is_shallow(value: Any, depth: int = MAX_ARGUMENT_DEPTH) -> bool:
    level = [value]
    for _ in range(depth):
        children = (item for node in level for item in (node.values() if isinstance(node, dict) else node))
        if not (level := [item for item in children if isinstance(item, dict | list)]):
            return True
    return False


def opens_reasoning(template: object) -> bool:
    """Whether a Jinja or Go template ends the prompt inside a reasoning block."""
    return isinstance(template, str) and bool(_OPEN_AT_THE_END.search(template[-300:]))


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
