"""Signs in to a server that asks for it. The SDK runs the flow, and stores and refreshes the tokens."""

from __future__ import annotations

import os
import sys
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractContextManager, aclosing
from pathlib import Path

import httpx2
from mcp.client import oauth

from surefoot.harness.mcp.target import Target


class SignIn(httpx2.Auth):
    """Does nothing before the first 401, so that a server without OAuth never touches the token store.

    `waiting` is entered while the user is in the browser.
    """

    def __init__(
        self, target: Target, *, may_ask: bool, waiting: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._target, self._waiting = target, waiting
        self._may_ask = may_ask and (target.oauth or _is_attended())
        self._auth: oauth.UserAuth | None = None

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        if self._auth is None:
            await request.aread()  # It may have to be sent again.
            response = yield request
            if response.status_code != 401:
                return
            await response.aread()
            self._auth = self._auth or self._open()
        async with aclosing(self._auth.async_auth_flow(request)) as flow:
            request = await anext(flow)
            while True:
                self._target.tokens.add(request.headers.get("Authorization", "").removeprefix("Bearer "))
                response = yield request
                try:
                    request = await flow.asend(response)
                except StopAsyncIteration:
                    return

    def _open(self) -> oauth.UserAuth:
        # A key in a file beside the tokens would protect nothing. The files are the user's alone.
        try:
            store = oauth.FileOAuthStore(_token_folder(), encryption_key=None)
        except OSError as error:
            raise oauth.OAuthError(f"{error.strerror}: set SUREFOOT_DATA_DIR to a writable folder") from None
        app = oauth.OAuthApp("Surefoot", store=store, authorization_handler=self._ask)
        return app.auth(str(self._target.url), user_id="local")

    async def _ask(self, auth: oauth.UserAuth, challenge: oauth.Challenge | None) -> None:
        if not self._may_ask:
            raise oauth.AuthorizationRequiredError
        self._may_ask = False  # Whoever declines is not asked again at each call.
        with self._waiting():
            await oauth.authorize_in_browser(auth, challenge)
        self._may_ask = True


def explain(error: oauth.OAuthError) -> str:
    if isinstance(error, oauth.AuthorizationRequiredError):
        return "it wants a sign-in (HTTP 401). Run this in a terminal once, or put a key in its headers"
    if isinstance(error, oauth.PreRegistrationRequiredError):
        return "it signs in only applications that it knows (HTTP 401). Put a token in its headers"
    return f"the sign-in after HTTP 401 failed ({error}). Try again, or put a key in its headers"


def _is_attended() -> bool:
    return all(stream and not stream.closed and stream.isatty() for stream in (sys.stdin, sys.stderr))


def _token_folder() -> Path:
    import platformdirs

    chosen = os.environ.get("SUREFOOT_DATA_DIR")
    data = Path(chosen).expanduser() if chosen else platformdirs.user_data_path("surefoot", appauthor=False)
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    return data / "mcp-tokens"
