"""`surefoot serve`, as a real process."""

import os
import threading

import httpx2
import pytest

from tests.gateway.support import OpenAIClient, command, paused, until
from tests.support.command import surefoot


def test_sigterm_lets_a_stream_end_and_fails_one_that_outlasts_the_drain(serve, http):
    resume = threading.Event()
    server = serve("Hello", paused("One", resume), lambda request: paused("Two", server.closing)(request))
    flags = "--model", "real", "--base-url", server.url, "--drain-timeout", "1.5", "--no-native-tools"
    env = os.environ | {"SUREFOOT_GATEWAY_KEY": "client-key", "SUREFOOT_API_KEY": "upstream-key"}
    with command(*flags, env=env) as process:

        def is_closed():
            try:
                return not http.get(f"{process.url}/health")
            except httpx2.TransportError:
                return True

        client = OpenAIClient(process.url, http, True)
        assert http.get(f"{process.url}/metrics").status_code == 401
        assert client.ask().text == "Hello"
        first, second = client.texts(None), client.texts(None)
        assert (next(first), next(second)) == ("One", "Two")
        process.terminate()
        until(is_closed)
        resume.set()
        assert "".join(first) == " Done."
        with pytest.raises(client.errors.APIError, match="shutting down"):
            next(second)
        log = process.stderr.read()
        assert process.wait() == 0
    assert "tools" not in server.requests[0]
    assert server.headers[0]["authorization"] == "Bearer upstream-key"
    assert "prompted_tools" in log
    assert not any(word in log for word in ("Traceback", "Hello", "-key"))


def test_it_refuses_to_start_unsafely_or_on_a_taken_port(serve, tmp_path):
    server = serve()
    flags = "serve", "--model", "real", "--base-url", server.url, "--port", str(server.server_port)
    exposed = surefoot(*flags, "--host", "0.0.0.0", cwd=tmp_path)
    assert (exposed.returncode, "SUREFOOT_GATEWAY_KEY" in exposed.stderr) == (2, True)
    taken = surefoot(*flags, cwd=tmp_path)
    assert (taken.returncode, "Choose another" in taken.stderr) == (1, True)
