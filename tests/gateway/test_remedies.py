"""An error of a policy or a model names the setting of `surefoot serve` that changes it."""

import threading

import pytest

from surefoot.policies import RateLimit, Retry, Timeout, TokenBudget, TokenBudgetPolicy
from tests.gateway.support import ANSWER, CHAT, QUESTION, paused
from tests.support.server import error


@pytest.mark.parametrize(
    ("policy", "flag"),
    [
        (Timeout(total=0.05), "--timeout"),
        (Timeout(first_event=0.05), "--first-event-timeout"),
        (Timeout(idle=0.05), "--idle-timeout"),
    ],
)
def test_a_timeout(front, http, policy, flag):
    done = threading.Event()
    stall = paused("One", done) if flag == "--idle-timeout" else lambda request: done.wait(20) and ANSWER
    gateway = front(stall, policies=[Retry(max_attempts=1), policy])
    reply = http.post(gateway.url + CHAT, json={"messages": QUESTION, "stream": True})
    done.set()
    assert f"raise the gateway's {flag}." in reply.text


@pytest.mark.parametrize(
    ("policy", "flag"),
    [
        (RateLimit(requests=1, per=600, mode="reject"), "--no-wait"),
        (RateLimit(requests=9, per=60, tokens=1), "--token-rate-limit"),
        (TokenBudgetPolicy(TokenBudget(1)), "--token-budget"),
    ],
)
def test_a_limit(front, http, policy, flag):
    gateway = front(ANSWER, policies=[policy])
    _, reply = (http.post(gateway.url + CHAT, json={"messages": QUESTION}) for _ in range(2))
    assert (reply.status_code, flag in reply.json()["error"]["message"]) == (429, True)


def test_a_key_that_the_model_refuses(front, http):
    reply = http.post(front(error(401, "Bad key")).url + CHAT, json={"messages": QUESTION})
    assert (reply.status_code, "SUREFOOT_API_KEY" in reply.text) == (401, True)
