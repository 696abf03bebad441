"""Turns any provider's error into one of Surefoot's."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from surefoot.core import errors

_NO_CREDIT = r"insufficient[_ ](quota|balance|credits?)|billing_(error|hard_limit)|credit balance is too low"
_BAD_KEY = r"(invalid|incorrect)[_ -](x-)?api[_ -]key|api[_ ]key[_ ](not valid|invalid)|authentication_error"
_TOO_LONG = (
    r"context[_ ](length|window|size)|(prompt|input|request) is too (long|large)|too many (input )?tokens"
    r"|string_above_max_length|request_too_large|reduce the length|exceeds the maximum number of tokens"
)
_NO_TOOLS = (
    r"not support (tools|tool (use|call)|function call)"
    r"|(tool|function)[s_ ]?(use|call\w*)? (is |are )?not supported"
    r"|no endpoints found that support tool|tool choice requires --enable-auto|tools param requires --jinja"
)
_REMEDIES: dict[type[errors.ModelError], str] = {
    errors.AuthenticationError: "Check the API key.",
    errors.NoCreditError: "Add credit to the account.",
    errors.ContextLengthError: "Shorten the conversation, or use a model with a larger context.",
    errors.ProviderRateLimitError: "Wait, or send fewer requests.",
    errors.ServerError: "Try again later.",
}


def http_error(status: int, headers: Mapping[str, str], body: bytes) -> errors.ModelError:
    text = body.decode(errors="replace")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = text
    return provider_error(value, status=status, retry_after=_retry_after(headers))


def provider_error(
    value: Any, *, status: int | None = None, retry_after: float | None = None
) -> errors.ModelError:
    """`value` is an error body, or the error event of a stream that began with 200."""
    while isinstance(value, list) and value:
        value = value[0]
    detail = value.get("error") or value if isinstance(value, dict) else value
    codes = []
    if isinstance(detail, dict):
        codes = [detail[key] for key in ("code", "type", "status", "status_code") if detail.get(key)]
        detail = detail.get("message") or detail.get("detail") or detail
    message = " ".join(str(detail).split())[:600]
    status = status or next((code for code in codes if isinstance(code, int) and 400 <= code < 600), None)
    kind = _classify(status, " ".join(map(str, codes)).lower(), message.lower())
    remedy = "Check the model's name and the base URL." if status == 404 else _REMEDIES.get(kind, "")
    answer = f"The server answered {status}" if status else "The server reported an error"
    text = f"{answer}: {message.rstrip('.') or 'no message'}. {remedy}".strip()
    return kind(text, status=status, retry_after=retry_after)


def _classify(status: int | None, codes: str, message: str) -> type[errors.ModelError]:
    both = f"{codes} {message}"
    if status == 402 or re.search(_NO_CREDIT, both):
        return errors.NoCreditError
    if status == 429 or "rate_limit" in codes:
        return errors.ProviderRateLimitError
    if status in (401, 403) or re.search(_BAD_KEY, both):
        return errors.AuthenticationError
    if status == 413 or re.search(_TOO_LONG, both):
        return errors.ContextLengthError
    if re.search(_NO_TOOLS, both):
        return errors.ToolCallingUnsupported
    if status is None:
        return errors.BadRequestError if "invalid_request" in codes else errors.ServerError
    return errors.ServerError if status >= 500 or status in (408, 409) else errors.BadRequestError


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(0.0, seconds)
    from email.utils import parsedate_to_datetime

    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
