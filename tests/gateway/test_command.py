"""`surefoot serve`, as a real process."""

import os
import threading

import httpx2
import pytest

from surefoot.cli.serve import serve as serve_command
from surefoot.core import ConfigurationError
from tests.gateway.support import OpenAIClient, command, paused, until
from tests.support.command import surefoot
from tests.support.server import error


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


def test_a_vendors_key_reaches_no_other_server(serve, http):
    server = serve(lambda request: error(500, "Down") if request["model"] == "first" else "Hello")
    flags = "--model", "first", "--fallback", "second", "--base-url", server.url, "--max-attempts", "1"
    env = {name: value for name, value in os.environ.items() if name != "SUREFOOT_API_KEY"}
    with command(*flags, env=env | {"OPENAI_API_KEY": "sk-for-openai-only"}) as process:
        assert OpenAIClient(process.url, http, False).ask().text == "Hello"
    assert [headers.get("authorization") for headers in server.headers] == [None, None]
    assert "sk-for-openai-only" not in str((server.headers, server.paths, server.requests))


def test_flags_set_the_policies(serve, http):
    server = serve(lambda request: error(500, "Down") if request["model"] == "first" else "Hello")
    flags = ["--model", "first", "--fallback", "second", "--base-url", server.url, "--timeout", "0"]
    flags += [
        "--max-attempts",
        "2",
        "--max-backoff",
        "0.01",
        "--rate-limit",
        "1",
        "--burst",
        "3",
        "--no-wait",
    ]
    with command(*flags) as process:
        client = OpenAIClient(process.url, http, False)
        assert client.ask().model == "second"
        with pytest.raises(client.errors.RateLimitError):
            client.ask()
    assert [request["model"] for request in server.requests] == ["first", "first", "second"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"no_wait": True}, "Give --rate-limit too"),
        ({"fail_open": True, "rate_limit": 5}, "Set SUREFOOT_SHARED_LIMITS"),
        ({"shared_limits": "redis://127.0.0.1"}, "no limit to share"),
        ({"shared_limits": "http://:secret@127.0.0.1", "token_budget": 5}, "redis://"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(serve, options, words):
    server = serve()
    with pytest.raises(ConfigurationError, match=words) as caught:
        serve_command("real", server.url, port=server.server_port, **options)
    assert "secret" not in str(caught.value)
