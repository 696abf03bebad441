"""Keys: where they come from, and how they stay out of messages."""

from __future__ import annotations

import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from itertools import takewhile
from typing import TypeAlias
from urllib.parse import parse_qsl, unquote, urlsplit

from surefoot.core.errors import MissingRequirement, require

ApiKey: TypeAlias = str | Callable[[], str | Awaitable[str]]

_PUBLIC = {"accept", "anthropic-beta", "anthropic-version", "api-version", "connection", "content-type"}
_NOT_SECRETS = {"basic", "bearer", "empty", "false", "none", "ollama", "true"}
_TELLING_LENGTH = 8


def key_from_environment(variable: str, *, required: bool) -> str:
    key = os.environ.get(variable, "").strip()
    if required and not key:
        raise MissingRequirement(f"No API key: set {variable}, or pass api_key=.")
    return key


def checked_key(key: object) -> str:
    require(
        isinstance(key, str) and key.strip().isascii() and key.strip().isprintable(),
        "The API key must be one line of ASCII text. Check for stray characters from pasting.",
    )
    return str(key).strip()


def secrets_in(headers: Mapping[str, str], *urls: str | None) -> list[str]:
    """Whatever in these may be a credential."""
    fields = list(headers.items())
    for parts in map(urlsplit, filter(None, urls)):
        login = parts.password or parts.username or ""
        fields += [*parse_qsl(parts.query), ("login", login), ("login", unquote(login))]
    return [word for name, value in fields if name not in _PUBLIC for word in value.split()]


def redact(text: str, secrets: Iterable[str]) -> str:
    """Servers quote the credentials that they reject, and the quote may have been cut short."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _TELLING_LENGTH:
            text = text.replace(secret, "***")
            first, *pieces = text.split(secret[:_TELLING_LENGTH])
            rest = secret[_TELLING_LENGTH:]
            text = "***".join([first, *(_without_start_of(rest, piece) for piece in pieces)])
        elif len(secret) >= 4 and secret.lower() not in _NOT_SECRETS:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    return text


def _without_start_of(secret: str, text: str) -> str:
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(secret, text, strict=False))
    return text[len(list(shared)) :]
