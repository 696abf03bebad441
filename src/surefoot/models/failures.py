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
from surefoot.core.model import Request
from surefoot.models.wire import dumps

MAX_MESSAGE_LENGTH = 600

_NO_CREDIT = (
    r"insufficient[_ ](quota|balance|credits?|funds)|billing_(error|hard_limit|not_active)"
    r"|credit balance is too low|credit_balance_exhausted|exceeded_current_quota|spend(ing)?_limit"
    r"|specified (workspace )?api usage limits|used all available credits|n.t have any credits"
)
_RATE_LIMITED = r"rate_?limit|resource_exhausted|too_many_requests"
_BAD_KEY = (
    r"(invalid|incorrect)[_ -](x-)?api[_ -]key|api[_ ]key[_ ](not valid|invalid|expired)"
    r"|pass a valid api key|authentication_error|permission_error"
)
_TOO_LONG = (
    r"context[_ ](length|window|size|limit)|(prompt|input|request|messages) (is )?too (long|large)"
    r"|too[_ ]many[_ ](input |prompt_)?tokens|string_above_max_length|request_too_large|reduce the length"
    r"|exceeds the maximum number of tokens|maximum (prompt|model|sequence|input) length"
    r"|range of input length|model token limit|token limit exceeded|too large for model|max_seq_len"
    r"|\b(prompt|inputs?|messages|conversation)\b.{0,60}(exceed|longer than|less than)"
    r".{0,60}(token|length|context)"
    r"|\b(prompt|input|total).(token|length).{0,60}(exceed|too long)|max_new_tokens. must be <="
    r"|context overflow|out of context|超长|超过.{0,12}(长度|上下文)"
)
# A name or an id that is too long is not mended by a shorter conversation.
_ONE_FIELD = r"[._](name|id|description)\W?:"
# Nor is a limit on the reply that is over what the model can write.
_OVER_OUTPUT_LIMIT = r"maximum value for .?max_\w*tokens|maximum allowed number of output tokens"
_NO_TOOLS = (
    r"not support (tools|tool (use|call)|function call)"
    r"|(?<!parallel )(?<!forced )\b(tool|function)[s_ ]?(use|call\w*)?`? (is |are )?not supported"
    r"|no endpoints found that support tool|tool choice requires --enable-auto|tools param requires --jinja"
)
# The server could not read a call that its own model wrote.
BROKEN_CALL = (
    r"(pars|decod)(e|ing) (the )?(tool|function).?call|invalid tool call arguments|malformed.function.call"
    r"|(tool|function).?call pars(e|ing) (error|fail)|failed to parse input at pos|xml syntax error"
    r"|output that does not match the expected|invalid diff: now finding less tool calls"
)
# For errors inside a stream, which have no status.
_BAD_REQUEST = (
    r"invalid|not_found|content_filter|policy|unsupported|image|moderation|safety|data_(residency|inspection)"
)
_FORBIDDEN = r"(content|usage) (management )?polic|flagged|inappropriate content|(invalid|unsupported) image"
_REMEDIES: dict[type[errors.ModelError], str] = {
    errors.AuthenticationError: "Check the API key.",
    errors.NoCreditError: "Add credit to the account, or raise its limit.",
    errors.ContextLengthError: "Shorten the conversation, or use a model with a larger context.",
    errors.ProviderRateLimitError: "Wait, or send fewer requests.",
    errors.ServerError: "Try again later.",
}


class RejectedCall(errors.BadRequestError):
    """The server found fault with the model's own call. `generation` is what the model wrote."""

    generation = ""


def http_error(status: int, headers: Mapping[str, str], body: bytes) -> errors.ModelError:
    text = body.decode(errors="replace")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        title = re.search(r"<title>([^<]*)", text, re.IGNORECASE)  # A proxy's page.
        value = title[1] if title else text
    error = provider_error(value, status=status)
    if (wait := _retry_after(headers)) is not None:
        error.retry_after = wait
    advice = headers.get("x-should-retry")
    if advice == "false" or (advice == "true" and type(error) is errors.BadRequestError):
        error.retryable = advice == "true"
    return error


def provider_error(value: Any, *, status: int | None = None) -> errors.ModelError:
    """`value` is an error body, or the error event of a stream that began with 200."""
    while isinstance(value, list) and value:
        value = value[0]
    outer = value if isinstance(value, dict) else {"message": value}
    detail = outer["error"] if isinstance(outer.get("error"), dict) else outer
    codes = [str(detail[key]) for key in ("code", "type", "status", "status_code") if detail.get(key)]
    status = status or next((int(code) for code in codes if re.fullmatch(r"[45]\d\d", code)), None)
    message, details = _message(detail), str(detail.get("details", ""))
    kind = _classify(status, " ".join(codes).lower(), message.lower(), details.lower())

    is_misdirected = status in (404, 405) or 300 <= (status or 0) < 400
    remedy = "Check the model's name and the base URL." if is_misdirected else _REMEDIES.get(kind, "")
    answer = f"The server answered {status}" if status else "The server reported an error"
    delay = re.search(r"retryDelay': '(\d{1,9}(\.\d+)?)s", details)  # Google sends no header.
    error = kind(
        f"{answer}: {message.rstrip('.') or 'no message'}. {remedy}".strip(),
        status=status,
        retry_after=float(delay[1]) if delay else None,
    )
    if isinstance(error, RejectedCall):
        error.retryable = (status or 0) >= 500
        written = detail.get("failed_generation") or ""
        error.generation = written if isinstance(written, str) else json.dumps(written)
    return error


def blaming_tools(message: str, request: Request, size: int) -> str:
    """An overflow's message, with another remedy if the tools are most of the request's `size` bytes."""
    share = len(dumps([[tool.name, tool.description, tool.parameters] for tool in request.tools])) / size
    if not request.tools or share < 0.5:
        return message
    remedy = (
        f"The definitions of the {len(request.tools)} tools are most of the request. "
        "Offer fewer tools, shorten their descriptions, or use a model with a larger context."
    )
    return message.replace(_REMEDIES[errors.ContextLengthError], remedy)


def _message(detail: Mapping[str, Any]) -> str:
    text = next((str(detail[key]) for key in ("message", "error", "detail") if detail.get(key)), None)
    if text is None:
        text = "" if "message" in detail or not detail else str(detail)
    if isinstance(metadata := detail.get("metadata"), dict) and metadata.get("raw"):
        text = f"{text}: {metadata['raw']}"  # OpenRouter's own message says only that its upstream failed.
    start = text[: 4 * MAX_MESSAGE_LENGTH]
    line = " ".join("".join(char if char.isprintable() else " " for char in start).split())
    if len(line) <= MAX_MESSAGE_LENGTH:
        return line
    return line[:MAX_MESSAGE_LENGTH].rsplit(" ", 1)[0] + " …"


def _classify(status: int | None, codes: str, message: str, details: str) -> type[errors.ModelError]:
    both = f"{codes} {message}"
    is_too_large = status == 413 or (status == 429 and message.startswith("request too large"))
    rules: tuple[tuple[object, type[errors.ModelError]], ...] = (
        ("tool_use_failed" in codes, RejectedCall),
        (status == 402 or re.search(_NO_CREDIT, f"{both} {details}"), errors.NoCreditError),
        # One request that is over a limit per minute is called a rate limit, but waiting cannot help.
        (is_too_large, errors.ContextLengthError),
        (status == 429 or re.search(_RATE_LIMITED, codes), errors.ProviderRateLimitError),
        (status in (401, 403, 407) or re.search(_BAD_KEY, both), errors.AuthenticationError),
        (re.search(BROKEN_CALL, both), RejectedCall),  # Early, as it may quote anything that the model wrote.
        (re.search(_OVER_OUTPUT_LIMIT, message), errors.BadRequestError),
        (re.search(_TOO_LONG, both) and not re.search(_ONE_FIELD, message), errors.ContextLengthError),
        (re.search(_NO_TOOLS, both), errors.ToolCallingUnsupported),
        # A chat template that refuses a conversation will refuse it again.
        (re.search(r"jinja exception|raise_exception", message), errors.BadRequestError),
        # 498 is Groq's "no capacity in the flex tier".
        (status and (status >= 500 or status in (408, 409, 498)), errors.ServerError),
        (status or re.search(_BAD_REQUEST, codes) or re.search(_FORBIDDEN, message), errors.BadRequestError),
    )
    return next((kind for applies, kind in rules if applies), errors.ServerError)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    waits = []
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                waits.append(max(0.0, seconds))
    if waits:
        return next(filter(None, waits), 0.0)  # Azure may send 0 ms beside a real number of seconds.
    from email.utils import mktime_tz, parsedate_tz

    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(0.0, mktime_tz(date) - time.time())
    return None
