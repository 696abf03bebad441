"""Several `surefoot serve` processes under one rate limit and one token budget."""

import os
from contextlib import ExitStack
from uuid import uuid4

import httpx2
import pytest

from surefoot.policies import TokenBudget
from tests.gateway.support import ANSWER, CHAT, QUESTION, command
from tests.support.services import PASSWORD

BODY = {"messages": QUESTION}


@pytest.fixture
def model(serve):
    return serve(ANSWER)


@pytest.fixture
def replica(model, valkey):
    name = f"model-{uuid4()}"

    def start(*flags, **variables):
        env = os.environ | {"SUREFOOT_SHARED_LIMITS": valkey.url} | variables
        return stack.enter_context(command("--model", name, "--base-url", model.url, *flags, env=env))

    with ExitStack() as stack:
        yield start


def ask(process):
    return httpx2.post(process.url + CHAT, json=BODY, trust_env=False, verify=False, timeout=30)


def log_of(process):
    process.terminate()
    return process.stderr.read()


def test_replicas_of_a_model_share_its_rate_limit(replica, model):
    flags = "--rate-limit", "1", "--burst", "3", "--no-wait"
    first, second, apart = replica(*flags), replica(*flags), replica(*flags, "--limits-key", str(uuid4()))
    replies = [ask(process) for process in (first, second, first, second, first, apart)]
    assert [reply.status_code for reply in replies] == [200, 200, 200, 429, 429, 200]
    assert 0 < int(replies[3].headers["retry-after"]) <= 60
    assert len(model.requests) == 4


def test_replicas_and_agents_spend_one_budget_which_outlives_them(replica, valkey, model):
    key = str(uuid4())
    first, second = (replica("--token-budget", "31", SUREFOOT_LIMITS_KEY=key) for _ in range(2))
    assert [ask(process).status_code for process in (first, second)] == [200, 200]
    assert "200 ok" in log_of(first)
    budget = TokenBudget(31, shared=valkey.url, key=key)
    assert budget.used == 30
    refused = ask(second)
    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "insufficient_quota")
    assert len(model.requests) == 2
    budget.reset()
    assert ask(second).status_code == 200


def test_an_outage_stops_a_replica_unless_it_fails_open(replica, valkey, model):
    strict, lenient = replica("--rate-limit", "600"), replica("--rate-limit", "600", "--fail-open")
    valkey.stop()
    refused = ask(strict)
    assert (refused.status_code, ask(lenient).status_code, len(model.requests)) == (503, 200, 1)
    assert "shared limits" in refused.text and "with --fail-open" in refused.text
    logs = log_of(strict), log_of(lenient)
    assert "counts by itself" in logs[1]
    for text in (refused.text, *logs, " ".join(strict.args)):
        assert PASSWORD not in text and valkey.url not in text


def test_replicas_spend_one_budget_in_dollars(replica, model):
    flags = "--cost-budget", "0.04", "--profile-field", 'price={"input": 1000, "output": 2000}'
    first, second = replica(*flags), replica(*flags)
    replies = [ask(process) for process in (first, second, first)]
    assert [reply.status_code for reply in replies] == [200, 200, 429] and len(model.requests) == 2
    error = replies[2].json()["error"]
    assert error["code"] == "insufficient_quota" and "--cost-budget" in error["message"]
