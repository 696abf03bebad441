"""Where a server is, and which parts of that must not be shown."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from surefoot.core.errors import SurefootError, require

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|AUTH|CREDENTIAL", re.IGNORECASE)


class MCPServerError(SurefootError):
    """An MCP server could not be started or reached, or broke off."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Target:
    name: str
    command: str | None
    args: Sequence[str]
    env: Mapping[str, str]
    cwd: str | None
    url: str | None
    headers: Mapping[str, str]
    sse: bool
    oauth: bool | None
    tokens: set[str] = field(default_factory=set)  # Those that a sign-in has sent.

    def __post_init__(self) -> None:
        self._require((self.command is None) != (self.url is None), "needs either a command or a url.")
        self._require(
            isinstance(self.args, list | tuple) and all(map(_is_text, self.args)),
            'takes args as a list of strings, as in ["-y", "some-server"].',
        )
        for option, pairs in (("env", self.env), ("headers", self.headers)):
            self._require(
                isinstance(pairs, Mapping) and all(map(_is_text, [*pairs, *pairs.values()])),
                f'takes {option} as strings by name, as in {{"NAME": "value"}}.',
            )
        self._require(isinstance(self.sse, bool), "takes True or False as sse.")
        self._require(isinstance(self.oauth, bool | None), "takes True, False or None as oauth.")
        if self.url is None:
            self._require(not (self.sse or self.oauth), "has a command, so it takes neither sse nor oauth.")
            self._require(_is_text(self.command) and self.command, "takes the name of a program as command.")
            self._require(not self.headers, "has a command, so it takes no headers. Use env.")
            return
        self._require(_is_url(self.url), "takes a url that starts with http:// or https:// and has a host.")
        self._require(not (self.args or self.env or self.cwd), "has a url, so it takes no args, env or cwd.")
        for name, value in self.headers.items():
            self._require(
                re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) and re.fullmatch(r"[\t -~]*", value),
                f"has a line break or another character that HTTP forbids in the header {name!r}.",
            )

    def _require(self, condition: object, problem: str) -> None:
        require(condition, f"MCP server {self.name!r} {problem}")

    @property
    def host(self) -> str:
        return urlsplit(self.url or "").netloc.rpartition("@")[2]

    @property
    def may_sign_in(self) -> bool:
        """A sign-in would replace the credentials that the user gave."""
        has_own = "authorization" in map(str.lower, self.headers) or "@" in urlsplit(self.url or "").netloc
        return self.oauth is not False and not has_own

    def redact(self, text: str) -> str:
        """The text without anything that may be a key."""
        url, variables = urlsplit(self.url or ""), [*os.environ.items(), *self.env.items()]
        secrets = {
            *(value for name, value in variables if _SECRET_NAME.search(name)),
            *(word for value in self.headers.values() for word in value.split()),
            *(value for _, value in parse_qsl(url.query)),
            *url.path.split("/"),
            *self.tokens,
            url.query,
            url.password or "",
        }
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= 8:
                text = text.replace(secret, "[hidden]")
        return text


def _is_text(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value


def _is_url(url: object) -> bool:
    if not (isinstance(url, str) and url.isprintable()):
        return False
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
