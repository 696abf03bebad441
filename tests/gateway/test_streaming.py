"""When text goes out, and how a stream ends."""

import threading

import pytest

from surefoot.policies import Retry, Timeout
from tests.gateway.support import ANSWER, READ, SCHEMA, chunk, paused, until
from tests.support.server import Raw


@pytest.mark.parametrize("schema", [None, SCHEMA], ids=["no tools", "tools"])
def test_text_arrives_before_the_reply_ends(front, http, sdk, schema):
    resume = threading.Event()
    texts = sdk(front(paused("The port", resume)).url, http, True).texts(schema)
    assert next(texts) == "The port"
    resume.set()
    assert "".join(texts) == " Done."


def test_a_slow_announcement_is_still_held(front, http, sdk, monkeypatch):
    monkeypatch.setattr("surefoot.gateway.holding.OPENING_SECONDS", 0)
    resume = threading.Event()
    threading.Timer(0.2, resume.set).start()
    reply = sdk(front(paused("I'll read the file", resume, " now."), ANSWER).url, http, True).ask()
    assert reply.text == ANSWER


def test_an_announcement_that_went_out_stands_before_what_follows(front, http, sdk):
    text = "The settings could be in one of several places on this machine. I'll read the file now."
    client = sdk(front(text, READ, text, ANSWER).url, http, True)
    reply = client.ask()
    assert (reply.text, len(reply.calls)) == (text, 1)
    assert client.ask().text == f"{text}\n\n{ANSWER}"


def test_reasoning_with_no_warning_is_hidden_only_while_it_is_held(front, http, sdk, monkeypatch):
    monkeypatch.setattr("surefoot.gateway.holding.OPENING_SECONDS", 20)
    client = sdk(front(f"They want the port.\n</think>\n\n{ANSWER}").url, http, True)
    assert client.ask().text == ANSWER
    assert client.ask(schema=None).text.split() == f"They want the port. {ANSWER}".split()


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
