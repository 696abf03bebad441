"""Access, limits, bad input, and the routes beside the model."""

import copy
import logging
import threading

import pytest

from surefoot.core import ConfigurationError
from surefoot.gateway import Gateway
from surefoot.policies import RateLimit, TokenBudget, TokenBudgetPolicy
from surefoot.testing import ScriptedModel
from tests.gateway.support import ANSWER, CHAT, MESSAGES, QUESTION, claude, paused, running, until
from tests.gateway.test_passthrough import CHAT_BODY, MESSAGES_BODY, SIGNED, text
from tests.support.server import call, error

BODY = {"model": "any", "messages": QUESTION}


def test_the_key_guards_all_but_health(front, http, sdk):
    gateway = front(ANSWER, gateway_key="secret")
    client = sdk(gateway.url, http, False, key="wrong")
    with pytest.raises(client.errors.AuthenticationError):
        client.ask()
    statuses = [http.get(gateway.url + path).status_code for path in ("/health", "/metrics", "/v1/models")]
    assert (statuses, gateway.requests) == ([200, 401, 401], [])
    assert sdk(gateway.url, http, False, key="secret").ask().text == ANSWER
    assert "secret" not in str(gateway.headers)


def test_host_and_origin_are_checked(front, http):
    gateway = front(ANSWER, allowed_hosts=["gateway.test"], allowed_origins=["http://app.test"])

    def post(**headers):
        return http.post(gateway.url + CHAT, json=BODY, headers=headers)

    for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test:80", "a@localhost"):
        assert post(host=host).status_code == 403
    for origin in ("http://other.test", "null", "http://localhost:3000", "http://app.test.other.test"):
        assert post(origin=origin).status_code == 403
    assert gateway.requests == []
    assert all(post(host=host).is_success for host in ("localhost:1", "[::1]:1", "Gateway.test"))
    assert post(origin="http://app.test").headers["access-control-allow-origin"] == "http://app.test"
    asking = {"origin": "http://app.test", "access-control-request-headers": "x-api-key"}
    asking["access-control-request-method"] = "POST"
    assert (
        http.options(gateway.url + CHAT, headers=asking).headers["access-control-allow-headers"]
        == "x-api-key"
    )


@pytest.mark.parametrize("path", [CHAT, MESSAGES])
def test_bad_bodies_are_refused_in_the_protocols_shape(front, http, path):
    gateway = front(ANSWER, max_body_bytes=300_000)
    cases = [
        (b" " * 300_001, 413, "300,000 bytes"),
        (iter([b" " * 200_000] * 2), 413, "300,000 bytes"),
        (b"[" * 200_000, 400, "64 levels"),
        (b'{"x":%s}' % (b"[" * 70 + b"]" * 70), 400, "64 levels"),
        (b"\xff{", 400, "not JSON"),
        (b"[]", 400, "JSON object"),
        (b"{}", 400, "messages is missing"),
        (b'{"messages": [{"role": "user", "content": 7}]}', 400, "messages[0].content must be"),
        (b'{"messages": [{"role": "user", "content": "a"}], "top_p": NaN}', 400, "not JSON"),
    ]
    for body, status, words in cases:
        response = http.post(gateway.url + path, content=body, headers={"connection": "keep-alive"})
        assert (response.status_code, words in response.json()["error"]["message"]) == (status, True)
        assert ("type" in response.json()) == (path == MESSAGES)
    assert (http.get(gateway.url + path).status_code, http.get(f"{gateway.url}{path}/x").status_code) == (
        405,
        404,
    )
    assert gateway.requests == []


def test_several_choices_are_refused(front, http):
    assert "n must be 1" in http.post(front().url + CHAT, json=BODY | {"n": 2}).json()["error"]["message"]


def _places(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        yield (*path, key)
        yield from _places(item, (*path, key))


@pytest.mark.parametrize("path", [CHAT, MESSAGES])
def test_no_misshapen_field_is_an_internal_error(front, http, path):
    body, gateway = MESSAGES_BODY, front(claude(text(ANSWER)), api="messages")
    if path == CHAT:
        turn = [{"role": "assistant", "tool_calls": [SIGNED]}, {"role": "tool", "tool_call_id": "c1"}]
        body, gateway = CHAT_BODY | {"messages": CHAT_BODY["messages"] + turn}, front(ANSWER)
    for *parents, last in _places(body):
        for wrong in (None, [{}]):
            holder = changed = copy.deepcopy(body)
            for key in parents:
                holder = holder[key]
            holder[last] = wrong
            assert http.post(gateway.url + path, json=changed).status_code in (200, 400), changed


def test_a_full_gateway_refuses_at_once_and_recovers(front, http, sdk):
    resume = threading.Event()
    gateway = front(paused("One", resume), ANSWER, max_concurrency=1)
    client = sdk(gateway.url, http, True)
    texts = client.texts(None)
    next(texts)
    with pytest.raises(client.errors.RateLimitError) as caught:
        client.ask()
    assert caught.value.response.headers["retry-after"] == "1"
    assert http.get(f"{gateway.url}/health").is_success
    resume.set()
    list(texts)
    assert client.ask().text == ANSWER


@pytest.mark.parametrize("code", ["rate_limit_exceeded", "insufficient_quota"])
def test_policies_apply_across_requests(front, http, code):
    limit = RateLimit(requests=1, per=60, mode="reject")
    gateway = front(ANSWER, policies=[limit if "rate" in code else TokenBudgetPolicy(TokenBudget(16))])
    first, second = (http.post(gateway.url + CHAT, json=BODY) for _ in range(2))
    assert (first.status_code, second.status_code, second.json()["error"]["code"]) == (200, 429, code)


def test_models_are_listed_for_each_sdk(front, http, sdk):
    models = sdk(front().url, http, False).sdk.models
    assert [model.id for model in models.list()] == [models.retrieve("real").id] == ["real"]


def test_any_model_can_be_served(http, sdk, is_stream):
    with running(Gateway(ScriptedModel(f"<think>Easy.</think>{ANSWER}"))) as url:
        assert sdk(url, http, is_stream).ask().text == ANSWER


@pytest.mark.parametrize("log_content", [False, True])
def test_interventions_are_reported_and_content_only_on_request(front, http, caplog, log_content):
    caplog.set_level(logging.INFO, "surefoot.gateway")
    script = call("private_tool"), "private answer\x1b[2J", error(400, "private words")
    gateway = front(*script, log_content=log_content)
    body = CHAT_BODY | {"messages": [{"role": "user", "content": "private question"}]}
    assert [http.post(gateway.url + CHAT, json=body).status_code for _ in range(2)] == [200, 400]
    until(lambda: "upstream_refused" in caplog.text)
    assert "attempts=2 tokens=20+10 interventions=invalid_call,nudge" in caplog.text
    assert ("private" in caplog.text, "\x1b" in "".join(caplog.messages)) == (log_content, False)
    http.get(f"{gateway.url}/private")
    metrics = http.get(f"{gateway.url}/metrics").text
    assert 'surefoot_gateway_interventions_total{kind="nudge"} 1.0' in metrics
    assert 'surefoot_gateway_tokens_total{direction="input"} 20.0' in metrics
    assert "private" not in metrics


@pytest.mark.parametrize(
    "options",
    [{"gateway_key": ""}, {"allowed_hosts": "a"}, {"allowed_origins": ["*"]}, {"max_concurrency": 0}],
)
def test_bad_options_fail_at_construction(options):
    with pytest.raises(ConfigurationError):
        Gateway(ScriptedModel("a"), **options)
