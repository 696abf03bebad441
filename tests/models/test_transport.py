import asyncio
import json
import socket
import subprocess
import sys
import threading

import pytest

from surefoot.core.errors import ConfigurationError, ModelConnectionError
from surefoot.models import OpenAIChat
from tests.models.providers import APIS, ask, chunk, connect
from tests.support.server import Raw, event

VARIABLES = {"anthropic": "ANTHROPIC_API_KEY", "ollama": "OLLAMA_API_KEY"}


@pytest.mark.parametrize("api", APIS)
async def test_keys_come_from_a_string_a_callable_or_the_environment(serve, monkeypatch, api):
    async def fetch():
        return "awaited"

    async def keys_sent(**options):
        model, server = connect(serve, api, **options)
        await ask(model)
        await ask(model)
        return [h.get("x-api-key" if api == "anthropic" else "authorization") for h in server.headers]

    prefix, fresh = "" if api == "anthropic" else "Bearer ", map(str, range(9))
    assert await keys_sent() == [None, None]
    monkeypatch.setenv(VARIABLES.get(api, "OPENAI_API_KEY"), "from-env\n")
    for option, key in ((None, "from-env"), ("given", "given"), (fetch, "awaited")):
        assert await keys_sent(api_key=option) == [prefix + key] * 2
    assert len(set(await keys_sent(api_key=lambda: next(fresh)))) == 2


@pytest.mark.parametrize("api", APIS)
async def test_headers_add_to_and_replace_the_defaults(serve, api):
    model, server = connect(serve, api, headers={"X-Team": "blue", "User-Agent": "mine"})
    await ask(model)
    assert (server.headers[0]["x-team"], server.headers[0]["user-agent"]) == ("blue", "mine")
    assert ("anthropic-version" in server.headers[0]) == (api == "anthropic")


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": "sk-private\nx"},
        {"headers": {"x-key": "private\r\nx: y"}},
        {"headers": {"Authorization: private": ""}},
        {"base_url": "localhost:8080/private"},
        {"base_url": "http://[private"},
        {"proxy": "me:private@proxy"},
    ],
)
def test_bad_options_fail_at_once_and_quote_nothing(options):
    with pytest.raises(ConfigurationError) as caught:
        OpenAIChat("m", **{"base_url": "http://127.0.0.1:1/v1"} | options)
    assert "private" not in str(caught.value)


class Relay:
    """Passes bytes on to one server, so it works as an HTTP proxy, and sees connections open and close."""

    def __init__(self, server):
        self.target, self.heads, self.open = server.server_address, [], set()

    async def __aenter__(self):
        self.listener = await asyncio.start_server(self.relay, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self.listener.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exception):
        self.listener.close()
        for task in self.open:
            task.cancel()
        await self.all_closed()

    async def all_closed(self):
        async with asyncio.timeout(10):
            await asyncio.gather(*self.open, return_exceptions=True)

    async def relay(self, reader, writer):
        self.open.add(asyncio.current_task())
        self.heads.append(head := await reader.readuntil(b"\r\n\r\n"))
        from_server, to_server = await asyncio.open_connection(*self.target)
        to_server.write(head)
        back = asyncio.create_task(self.copy(from_server, writer))
        try:
            await self.copy(reader, to_server)
        except (asyncio.CancelledError, ConnectionError):
            pass
        finally:
            back.cancel()
            writer.close()
            to_server.close()

    async def copy(self, reader, writer):
        while data := await reader.read(65536):
            writer.write(data)


async def test_a_proxy_carries_the_calls_on_one_connection(serve):
    server = serve("ok")
    async with Relay(server) as proxy:
        model = OpenAIChat("m", base_url=server.url, proxy=proxy.url.replace("//", "//me:word@"))
        assert [(await ask(model)).text for _ in range(3)] == ["ok"] * 3
    assert server.paths == [f"{server.url}/chat/completions"] * 3
    assert server.headers[0]["proxy-authorization"] == "Basic bWU6d29yZA=="
    assert len(proxy.heads) == 1


async def test_a_proxy_in_the_environment_is_not_used_for_loopback(serve, monkeypatch):
    server = serve("ok")
    async with Relay(server) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("NO_PROXY", "")
        assert (await ask(OpenAIChat("m", base_url=server.url))).text == "ok"
    assert proxy.heads == []


def then_silence(release, *values):
    yield "".join(map(event, values))
    release.wait(30)


@pytest.mark.parametrize("way", ["cancelled", "abandoned", "finished"])
async def test_a_stream_that_stays_open_leaks_no_connection(serve, way):
    def leave(event):
        if way == "cancelled":
            call.cancel()
        elif way == "abandoned":
            raise KeyError

    release, values = threading.Event(), [chunk(content="Hi"), *["[DONE]"] * (way == "finished")]
    server = serve(Raw(then_silence(release, *values)))
    async with Relay(server) as relay:
        call = asyncio.create_task(ask(OpenAIChat("m", base_url=relay.url), on_event=leave))
        (outcome,) = await asyncio.wait_for(asyncio.gather(call, return_exceptions=True), 10)
        await relay.all_closed()
    release.set()
    assert type(outcome).__name__ == {"cancelled": "CancelledError", "abandoned": "KeyError"}.get(
        way, "Response"
    )


@pytest.mark.parametrize("finish", ["stop", None])
async def test_a_broken_connection_matters_only_before_the_end(serve, finish):
    def then_reset():
        yield event(chunk(finish, content="Hi"))
        raise ConnectionResetError

    model, _ = connect(serve, "chat", Raw(then_reset()))
    if finish:
        assert (await ask(model)).text == "Hi"
    else:
        with pytest.raises(ModelConnectionError, match="broke"):
            await ask(model)


async def test_an_unreachable_server_is_named_without_its_secrets():
    with socket.socket() as held:  # Bound but not listening, so nobody else can be there.
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        with pytest.raises(ModelConnectionError, match=f"Cannot reach http://{address}/v1 "):
            await ask(OpenAIChat("m", base_url=f"http://me:private@{address}/v1?key=private"))


def test_one_model_serves_several_loops_and_leaves_no_warning(serve):
    script = f"""
import asyncio, gc
from surefoot.core.messages import Message
from surefoot.core.model import Request
from surefoot.models import OpenAIChat, complete
model = OpenAIChat("m", base_url={json.dumps(serve("ok").url)})
for _ in range(2):
    print(asyncio.run(complete(model, Request(messages=[Message.user("Hi")]))).text)
    gc.collect()
"""
    command = [sys.executable, "-X", "dev", "-W", "error", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    warnings = [line for line in done.stderr.splitlines() if not line.startswith("Executing <")]  # Slowness.
    assert (done.stdout, warnings) == ("ok\nok\n", [])
