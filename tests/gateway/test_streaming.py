"""When text goes out, and how a stream ends."""

import asyncio
import json
import threading
from types import SimpleNamespace

import pytest

from surefoot import Message, Response
from surefoot.core import Profile, TextDelta
from surefoot.gateway import Gateway
from surefoot.policies import Retry, Timeout
from surefoot.testing import ScriptedModel
from tests.gateway.support import (
    ANSWER,
    CHAT,
    MESSAGES,
    QUESTION,
    READ,
    SCHEMA,
    OpenAIClient,
    chunk,
    events,
    paused,
    running,
    until,
)
from tests.support.server import Raw


@pytest.mark.parametrize("schema", [None, SCHEMA], ids=["no tools", "tools"])
def test_text_arrives_before_the_reply_ends(front, http, sdk, schema):
    resume = threading.Event()
    texts = sdk(front(paused("The port", resume)).url, http, True).texts(schema)
    assert next(texts) == "The port"
    resume.set()
    assert "".join(texts) == " Done."


def test_a_slow_announcement_is_still_held(front, http, sdk, monkeypatch):
    monkeypatch.setattr("surefoot.control.holding.OPENING_SECONDS", 0)
    resume = threading.Event()
    threading.Timer(0.2, resume.set).start()
    reply = sdk(front(paused("I'll read the file", resume, " now."), ANSWER).url, http, True).ask()
    assert reply.text == ANSWER


def test_an_announcement_that_went_out_stands_before_what_follows(front, http, sdk):
    opening, rest = (
        "The settings could be in one of several places on this machine.",
        " I'll read the file now.",
    )
    for second, ending in ((READ, ""), (ANSWER, f"\n\n{ANSWER}")):
        resume = threading.Event()
        texts = sdk(front(paused(opening, resume, rest), second).url, http, True).texts()
        assert next(texts) == opening
        resume.set()
        assert "".join(texts) == rest + ending


def test_text_that_arrives_together_is_judged_together(http, sdk):
    text = "The settings could be in one of several places on this machine. I'll read the file now."
    with running(Gateway(ScriptedModel(text, ANSWER))) as url:
        assert sdk(url, http, True).ask().text == ANSWER


def test_reasoning_with_no_warning_is_hidden_only_while_it_is_held(front, http, sdk, monkeypatch):
    monkeypatch.setattr("surefoot.control.holding.OPENING_SECONDS", 20)
    client = sdk(front(f"They want the port.\n</think>\n\n{ANSWER}").url, http, True)
    assert client.ask().text == ANSWER
    resume = threading.Event()
    gateway = front(paused("They want the port.", resume, f"\n</think>\n\n{ANSWER}"))
    texts = sdk(gateway.url, http, True).texts(None)
    assert next(texts) == "They want the port."
    resume.set()
    assert "".join(texts).strip() == ANSWER


@pytest.mark.parametrize("stalls", [False, True], ids=["closed", "stalled"])
def test_a_failure_in_mid_stream_is_an_error_event(front, http, sdk, stalls):
    resume = threading.Event()
    gateway = front(paused("The port", resume, None), policies=[Retry(), Timeout(idle=0.2 if stalls else 20)])
    client = sdk(gateway.url, http, True)
    texts = client.texts(None)
    assert next(texts) == "The port"
    if not stalls:
        resume.set()
    with pytest.raises(client.errors.APIError, match="The model behind the gateway failed"):
        next(texts)
    resume.set()
    assert len(gateway.requests) == 1


def test_the_upstream_call_ends_when_the_client_leaves(front, http, sdk, is_stream):
    ended, tick = threading.Event(), threading.Event()

    def endless():
        try:
            yield chunk("Hello")
            for _ in range(3000):
                tick.wait(0.01)
                yield ": keep-alive\n\n"
        except GeneratorExit:
            ended.set()

    gateway = front(lambda request: Raw(endless()))
    client = sdk(gateway.url, http, is_stream)
    if is_stream:
        texts = client.texts(None)
        next(texts)
        texts.close()
    else:
        with pytest.raises(client.errors.APITimeoutError):
            client.ask(timeout=0.5)
    until(ended.is_set)
    until(lambda: 'outcome="client_left"' in http.get(f"{gateway.url}/metrics").text)
    assert "surefoot_gateway_in_flight 0.0" in http.get(f"{gateway.url}/metrics").text


@pytest.mark.parametrize("rest", [" Done.", None], ids=["answers", "fails"])
def test_a_silent_stream_is_kept_alive(front, http, sdk, monkeypatch, rest):
    monkeypatch.setattr("surefoot.gateway.connection.KEEP_ALIVE_SECONDS", 0.01)
    resume = threading.Event()
    gateway = front(paused("", resume, rest), policies=[Retry(max_attempts=1)])
    client = sdk(gateway.url, http, True)
    path = CHAT if sdk is OpenAIClient else MESSAGES
    with http.stream("POST", gateway.url + path, json={"messages": QUESTION, "stream": True}) as response:
        assert next(response.iter_lines()) == ": keep-alive"
    threading.Timer(0.1, resume.set).start()
    if rest:
        assert client.ask().text == rest
    else:
        with pytest.raises(client.errors.APIError, match="The model behind the gateway failed"):
            client.ask()


async def test_a_client_that_does_not_read_holds_the_model_back():
    made, sent, reading = [], [], asyncio.Event()

    class Talker:
        profile = Profile(provider="test", name="talker")

        async def stream(self, request):
            for number in range(2000):
                made.append(f"{number} {'word ' * 40}")
                yield TextDelta(made[-1])
            yield Response(message=Message.assistant("".join(made)))

    async def send(message):
        await reading.wait()
        sent.append(message.get("body", b""))

    received = asyncio.Queue()
    received.put_nowait(
        {"type": "http.request", "body": json.dumps({"messages": QUESTION, "stream": True}).encode()}
    )
    scope = {"type": "http", "method": "POST", "path": CHAT, "headers": [(b"host", b"localhost")]}
    serving = asyncio.create_task(Gateway(Talker())(scope, received.get, send))
    for _ in range(500):
        await asyncio.sleep(0)
    assert 0 < len(made) < 1000
    reading.set()
    await serving
    chunks = events(SimpleNamespace(text=b"".join(sent).decode()))
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == "".join(made)
    assert len(sent) < 100
