"""Shared limits when their server is down, silent or misnamed."""

import asyncio
import socket
import subprocess

import pytest

from surefoot import Agent
from surefoot.core import ConfigurationError, PolicyError
from surefoot.policies import (
    RateLimit,
    RateLimitExceeded,
    TokenBudget,
    TokenBudgetExceeded,
    TokenBudgetPolicy,
    wrap,
)
from tests.fleet.passwords import assert_is_clear, no_password_is_logged  # noqa: F401
from tests.fleet.relay import Relay
from tests.policies.parts import Acting, ask, outcomes
from tests.support.services import Valkey, program

both = pytest.mark.parametrize(
    "policy",
    [
        lambda url, **options: RateLimit(requests=100, per=1, shared=url, key="k", **options),
        lambda url, **options: TokenBudgetPolicy(TokenBudget(1000, shared=url, key="k", **options)),
    ],
    ids=["rate", "budget"],
)


@pytest.fixture
def server():
    """One of its own, as a process remembers for a moment that a server failed."""
    with Valkey() as server:
        yield server


async def eventually(check):
    async with asyncio.timeout(30):
        while not await check():
            await asyncio.sleep(0.1)


@both
async def test_calls_fail_closed_until_the_server_is_back(server, policy):
    model = Acting()
    agent = Agent(model, policies=[policy(server.url)])
    await agent.run("Hi")
    server.restart()
    await agent.run("Hi")  # On a connection that has gone stale.
    server.stop(crash=True)
    with pytest.raises(PolicyError, match=f"{server.address}.*fail_open=True") as caught:
        await agent.run("Hi")
    assert_is_clear(caught.value)
    assert len(model.starts) == 2
    server.start()

    async def passes():
        return not isinstance((await outcomes(wrap(model, policy(server.url)), 1))[0], PolicyError)

    await eventually(passes)


@both
async def test_a_silent_server_fails_a_whole_queue_at_once(policy):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        model = wrap(Acting(), policy(f"redis://:s3cret@127.0.0.1:{silent.getsockname()[1]}"))
        errors = await asyncio.wait_for(outcomes(model, 200), 30)
    assert all(isinstance(error, PolicyError) and "Timeout" in str(error) for error in errors)


async def test_a_charge_whose_answer_is_lost_fails_closed_and_is_not_repeated(valkey):
    model = Acting()
    with Relay(valkey) as relay:
        budget = TokenBudget(10, shared=relay.url(valkey.url), key="lost")
        assert budget.used == 0
        relay.lose_answer(b"EVALSHA")
        with pytest.raises(PolicyError, match="Cannot use"):
            await ask(wrap(model, TokenBudgetPolicy(budget)))
    assert (model.starts, TokenBudget(10, shared=valkey.url, key="lost").used) == ([], 2)


async def test_failing_open_keeps_the_rate_within_the_process(server, caplog):
    server.stop()
    limit = RateLimit(requests=1, per=600, burst=2, mode="reject", shared=server.url, key="k", fail_open=True)
    found = await outcomes(wrap(Acting(), limit), 5)
    assert sum(isinstance(outcome, RateLimitExceeded) for outcome in found) == 3
    assert caplog.text.count("this process counts by itself") == 1


async def test_failing_open_goes_on_from_the_last_count_and_pays_later(server, monkeypatch):
    monkeypatch.setattr("surefoot.policies.shared._LONG_REST", 0.2)
    budget = TokenBudget(10, shared=server.url, key="k", fail_open=True)
    model = wrap(Acting(), TokenBudgetPolicy(budget))
    await ask(model)
    server.stop()
    await ask(model)
    await ask(model)
    with pytest.raises(TokenBudgetExceeded, match="9 of 10"):
        await ask(model)
    server.start()

    async def is_paid():
        return budget.used == TokenBudget(10, shared=server.url, key="k", fail_open=True).used == 9

    await eventually(is_paid)


async def test_a_reply_under_way_outlives_the_server_and_is_charged_later(server):
    def stop(event):
        server.stop()
        return event

    class Stopping(Acting):
        async def stream(self, request):
            async for event in super().stream(request):
                yield stop(event)

    budget = TokenBudget(1000, shared=server.url, key="k")
    limit = RateLimit(requests=1, per=1, tokens=1000, shared=server.url, key="k")
    assert (await ask(wrap(Stopping(["four"] * 5), limit, TokenBudgetPolicy(budget)))).text == "four" * 5
    assert repr(budget) == "<TokenBudget 7 of 1000 used>"
    for use in (lambda: budget.used, budget.reset):
        with pytest.raises(PolicyError, match="Cannot use"):
            use()
    server.start()
    await asyncio.sleep(1.1)
    assert budget.used == TokenBudget(1000, shared=server.url, key="k").used == 7


@both
@pytest.mark.parametrize("login", ["", ":s3cret-but-wrong@", "nobody:s3cret@"])
async def test_a_wrong_password_never_fails_open(valkey, policy, login):
    with pytest.raises(PolicyError, match="refused the login") as caught:
        await ask(wrap(Acting(), policy(f"redis://{login}{valkey.address}", fail_open=True)))
    assert_is_clear(caught.value)


async def test_tls_works_and_checks_the_certificate(tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = [
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    subprocess.run(
        [program("openssl"), *command, "-out", certificate, "-keyout", key], check=True, capture_output=True
    )
    with Valkey(tls=(certificate, key)) as server:
        budget = TokenBudget(10, shared=f"{server.url}/2?ssl_ca_certs={certificate}", key="k")
        await ask(wrap(Acting(), TokenBudgetPolicy(budget)))
        assert budget.used == 3
        with pytest.raises(PolicyError, match="certificate verify failed") as caught:
            TokenBudget(10, shared=server.url, key="k").reset()
    assert_is_clear(caught.value)


@both
@pytest.mark.parametrize(
    "url",
    [
        "",
        True,
        "127.0.0.1:6379",
        "http://:s3cret@127.0.0.1",
        "redis://:s3cret@",
        "redis://me:s3cret/x@127.0.0.1",
        "redis://me:s3cret#x@127.0.0.1",
        "redis://me:12?s3cret@127.0.0.1",
        "redis://me:s3cret",
        "redis://:[s3cret@127.0.0.1",
        "redis://:s3cret@127.0.0.1/zero",
        "redis://:s3cret@127.0.0.1?colour=red",
    ],
)
def test_a_bad_url_is_refused_without_repeating_it(policy, url):
    with pytest.raises(ConfigurationError, match="shared takes a URL") as caught:
        policy(url)
    assert_is_clear(caught.value)


@pytest.mark.parametrize("options", [{}, {"key": ""}, {"key": 1}, {"key": "k", "fail_open": "no"}])
def test_bad_options_are_refused(valkey, options):
    with pytest.raises(ConfigurationError, match=r"needs a name|True or False"):
        TokenBudget(1, shared=valkey.url, **options)
