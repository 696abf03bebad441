"""A server may close a connection without saying so, as llama-server does after each stream."""

import asyncio
import re
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from surefoot.core import ModelConnectionError
from surefoot.models import OpenAIChat
from tests.models.providers import ask, connect
from tests.support.server import event

BODY = event({"choices": [{"delta": {"content": "Hi."}, "finish_reason": "stop"}]}) + event("[DONE]")
REPLY = f"HTTP/1.1 200 OK\r\ncontent-length: {len(BODY)}\r\n\r\n{BODY}".encode()


@asynccontextmanager
async def closing_server(*, replies, reset=False):
    """Answers once on each connection, and closes it only when the next request is under way."""
    posts = []

    async def handle(reader, writer):
        try:
            while (head := await reader.readuntil(b"\r\n\r\n")).startswith(b"GET"):
                writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
            posts.append(await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1])))
            if len(posts) <= replies:
                writer.write(REPLY)
                await reader.read(1)
        finally:
            writer.transport.abort() if reset else writer.close()

    server = await asyncio.start_server(handle, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    try:
        yield OpenAIChat("test", base_url=url, api_key=""), posts
    finally:
        server.close()


@pytest.mark.parametrize("reset", [False, True])
async def test_a_bare_model_goes_on_over_a_new_connection(reset):
    async with closing_server(replies=3, reset=reset) as (model, posts):
        assert [(await ask(model)).text for _ in range(3)] == ["Hi."] * 3
        assert len(posts) == 3


async def test_a_server_that_drops_new_connections_too_gets_each_request_once():
    async with closing_server(replies=1) as (model, posts):
        await ask(model)
        for count in (2, 3):
            with pytest.raises(ModelConnectionError):
                await ask(model)
            assert len(posts) == count


@pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="Reads Linux's table of connections")
async def test_a_silent_connection_is_probed(serve):
    model, server = connect(serve, "chat")
    await ask(model)
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    timers = [row[5] for row in rows if row[2].endswith(f":{server.server_port:04X}") and row[3] == "01"]
    assert timers and all(timer.startswith("02:") for timer in timers)  # 02 is the keep-alive timer.
