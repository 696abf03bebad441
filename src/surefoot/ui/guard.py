"""Lets only the holder of the token in, and tells the browser to trust nothing but the page's own files."""

from __future__ import annotations

import hashlib
import hmac
import re

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port will do, as a tunnel may change it. It is a foreign name that DNS rebinding needs.
_LOOPBACK = re.compile(r"(?i)(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}
_WRONG_HOST = "This page answers only at 127.0.0.1 or localhost. Open the address that `surefoot ui` printed."
_NO_TOKEN = (
    "This page needs its token. Open the address that `surefoot ui` printed: each start has a new one."
)


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token
        # All ports of a host share its cookies, so two pages need two names.
        self._cookie = f"surefoot-{hashlib.sha256(token.encode()).hexdigest()[:8]}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, headers = Request(scope), dict(_HEADERS)
        answer = self._app
        if not _LOOPBACK.fullmatch(request.headers.get("host", "")):
            answer = PlainTextResponse(_WRONG_HOST, 403)
        elif self._is_token(request.query_params.get("token", "")):
            headers["set-cookie"] = f"{self._cookie}={self._token}; Path=/; HttpOnly; SameSite=Strict"
        elif not self._is_token(request.cookies.get(self._cookie, "")):
            answer = PlainTextResponse(_NO_TOKEN, 401)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(headers)
            await send(message)

        await answer(scope, receive, send_with_headers)

    def _is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(errors="replace"), self._token.encode())
