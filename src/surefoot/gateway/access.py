"""Who may use the gateway."""

from __future__ import annotations

import hmac
import ipaddress
import re
from collections.abc import Mapping, Sequence

from surefoot.core.errors import require
from surefoot.gateway.failures import Refusal

_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:\[\]]+))(?::\d*)?")


class Access:
    def __init__(self, *, api_key: str | None, hosts: Sequence[str], origins: Sequence[str]) -> None:
        require(
            api_key is None or re.fullmatch(r"[!-~]+", api_key),
            "The gateway's key must be ASCII text with no spaces, and not empty.",
        )
        require(
            not isinstance(hosts, str) and not isinstance(origins, str), "Give hosts and origins as lists."
        )
        for host in hosts:
            require(re.fullmatch(r"\*|[\w.-]+", host), f"Write the host {host!r} as a name, with no port.")
        for origin in origins:
            require(
                re.fullmatch(r"[\w+.-]+://[^/\s]+/?", origin),
                f"Write the origin {origin!r} in full and with no path, as in http://localhost:3000.",
            )
        self._key = api_key.encode() if api_key else None
        self._hosts = {"localhost", *map(str.lower, hosts)}
        self.origins = {origin.lower().rstrip("/") for origin in origins}

    def check_source(self, headers: Mapping[str, str]) -> None:
        """Keeps out web pages, which can reach loopback directly or by rebinding a name of their own."""
        match = _HOST.fullmatch(headers.get("host", "").lower())
        name = (match[1] or match[2]).removesuffix(".") if match else ""
        if name not in self._hosts and "*" not in self._hosts and not _is_address(name):
            raise Refusal(403, "host_not_allowed", "This Host is not allowed. Name it with --allow-host.")
        if "origin" in headers and headers["origin"].lower() not in self.origins:
            raise Refusal(
                403, "origin_not_allowed", "This Origin is not allowed. Name it with --allow-origin."
            )

    def check_key(self, headers: Mapping[str, str]) -> None:
        if self._key is None:
            return
        scheme, _, token = headers.get("authorization", "").partition(" ")
        offered = (token.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
        if not any(hmac.compare_digest(key.encode(), self._key) for key in offered):
            raise Refusal(401, "invalid_api_key", "The key is missing or wrong. Send the gateway's own key.")


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
