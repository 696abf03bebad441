"""Several models, token counts, embeddings, and what particular clients need."""

import json
import socket

import pytest

from surefoot.cli.serve import serve as serve_command
from surefoot.core import ConfigurationError
from surefoot.gateway import Gateway, connection
from surefoot.models import Anthropic, Ollama
from surefoot.policies import RateLimit
from surefoot.testing import ScriptedModel
from tests.gateway.support import (
    ANSWER,
    CHAT,
    MESSAGES,
    QUESTION,
    AnthropicClient,
    OpenAIClient,
    chunk,
    claude,
    command,
    running,
    until,
)
from tests.support.server import Chat, Raw, error

HELLO = claude({"type": "text", "text": ANSWER})


def test_the_name_chooses_the_model(http, sdk):
    first = ScriptedModel("First.", repeat_last=True)
    models = {"big": first, "org/small": ScriptedModel("Second.", repeat_last=True)}
    with running(Gateway(first, models=models)) as url:
        client = sdk(url, http, False)
        assert [client.ask(model=name).text for name in models] == ["First.", "Second."]
        assert [model.id for model in client.sdk.models.list()] == list(models)
        assert client.sdk.models.retrieve("org/small").id == "org/small"
        with pytest.raises(client.errors.NotFoundError, match="big or org/small"):
            client.ask(model="other")


def test_the_models_share_the_limits(http):
    first, limit = ScriptedModel("First."), RateLimit(requests=1, per=60, mode="reject")
    with running(Gateway(first, models={"a": first, "b": ScriptedModel("Second.")}, policies=[limit])) as url:
        replies = [http.post(url + CHAT, json={"model": name, "messages": QUESTION}) for name in "ab"]
    assert [reply.status_code for reply in replies] == [200, 429]


def test_flags_name_and_describe_the_models(serve, http):
    server = serve(ANSWER)
    flags = ["--model", "big", "--also-serve", "fast=small", "--base-url", server.url]
    with command(*flags, "--context-window", "9000", "--profile-field", "native_tools=false") as process:
        client = OpenAIClient(process.url, http, False)
        assert [client.ask(model=name).model for name in ("fast", "big")] == ["small", "big"]
        assert [(m.id, m.max_model_len) for m in client.sdk.models.list()] == [("big", 9000), ("fast", 9000)]
    assert not any("tools" in request for request in server.requests)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"profile_field": ["colour=1"]}, "native_tools, "),
        ({"profile_field": ["native_tools=no"]}, "such as true"),
        ({"profile_field": ["context_window=0"]}, "context_window"),
        ({"also_serve": ["real=other"]}, "Two models"),
        ({"also_serve": ["fast="]}, "NAME=MODEL"),
    ],
)
def test_bad_flags_are_refused(serve, options, words):
    server = serve()
    with pytest.raises(ConfigurationError, match=words):
        serve_command("real", server.url, port=server.server_port, **options)


def test_tokens_are_counted_by_the_server_or_else_estimated(front, http):
    def count(gateway, text):
        messages = AnthropicClient(gateway.url, http, False).sdk.messages
        return messages.count_tokens(model="any", messages=[{"role": "user", "content": text}]).input_tokens

    counting, unable = (
        front(Raw({"input_tokens": 7}), api="messages"),
        front(error(404, "No"), api="messages"),
    )
    other = front()
    assert [count(gateway, "word" * 100) for gateway in (counting, unable, other)] == [7, 100, 100]
    assert (counting.requests[0]["model"], other.requests) == ("claude-real", [])


VECTORS = {"object": "list", "model": "e", "data": [{"object": "embedding", "index": 0, "embedding": [0.5]}]}


def test_embeddings_pass_through_with_the_models_key(front, http):
    gateway = front(Raw(VECTORS), error(400, "upstream-key may not"))
    client = OpenAIClient(gateway.url, http, False)
    body = {"model": "e", "input": ["a"], "encoding_format": "float", "dimensions": 1}
    assert client.sdk.embeddings.create(**body).to_dict() == VECTORS
    assert (gateway.requests, gateway.headers[0]["authorization"]) == ([body], "Bearer upstream-key")
    with pytest.raises(client.errors.BadRequestError, match="may not") as caught:
        client.sdk.embeddings.create(**body)
    assert "upstream-key" not in str(caught.value)


def test_embeddings_go_to_a_server_that_has_them(serve, http):
    server = serve(Raw(VECTORS))
    first = Anthropic("claude-real", base_url=server.root, api_key="")
    with running(Gateway(first, models={"search": Ollama("e", base_url=server.root, api_key="")})) as url:
        good, bad = (
            http.post(f"{url}/v1/embeddings", json={"model": n, "input": "a"}) for n in ("search", "x")
        )
    assert (good.json(), server.paths, server.requests[0]["model"]) == (VECTORS, ["/v1/embeddings"], "e")
    assert (bad.status_code, bad.json()["error"]["code"]) == (404, "no_embeddings")


def from_claude_code(nonce):
    billing = f"x-anthropic-billing-header: cc_version=2.1.208.0d9; cc_entrypoint=cli; cch={nonce};"
    return {
        "max_tokens": 100,
        "system": [{"type": "text", "text": text} for text in (billing, "Be brief.")],
        "messages": [*QUESTION, {"role": "system", "content": "Plan mode is on."}],
    }


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_claude_codes_prompt_suits_other_models(serve, front, http, api):
    def post(url):
        assert all(http.post(url + MESSAGES, json=from_claude_code(nonce)).is_success for nonce in "12")

    if api == "chat":
        post((server := front(ANSWER)).url)
    else:
        server = serve(HELLO)
        with running(Gateway(Anthropic("qwen", base_url=server.root, api_key=""))) as url:
            post(url)
    first, second = server.requests
    assert first == second
    assert all(message["role"] != "system" for message in first["messages"][1:])
    assert "Plan mode is on." in str(first["messages"][-1])
    assert ("Be brief." in str(first), "billing" in str(first)) == (True, False)


def test_claude_gets_claude_codes_prompt_as_it_is(front, http):
    gateway, body = front(HELLO, api="messages"), from_claude_code("1")
    assert http.post(gateway.url + MESSAGES, json=body).is_success
    assert gateway.requests == [body | {"model": "claude-real"}]


@pytest.mark.parametrize("status", [400, 413])
def test_an_overflow_has_the_words_that_claude_code_compacts_on(front, http, is_stream, status):
    gateway = front(error(status, "This model's maximum context length is 4096 tokens."))
    response = http.post(gateway.url + MESSAGES, json={"messages": QUESTION, "stream": is_stream})
    assert response.status_code == 400
    assert response.json()["error"]["message"].startswith("prompt is too long")


CALLS = [
    'I will look.\n\n<function=bash>\n<parameter=command>echo "<think>"</parameter>\n</function>',
    "<function=bash>\n<parameter=command>ls</parameter>\n",  # Its end was the client's stop sequence.
    '<tool_call>\n{"name": "bash", "arguments": {"command": "ls"}}\n</tool_call>\nThat lists them.',
    "<tool_call>\n<function=bash>\n<parameter=command>ls</parameter>\n</function>\n</tool_call>",
    '<function_calls>\n<invoke name="bash">\n<parameter name="c">ls</parameter></invoke>\n</function_calls>',
    '[TOOL_CALLS]bash[ARGS]{"command": "ls"}',
    '✿FUNCTION✿: bash\n✿ARGS✿: {"command": "ls"}',
]


def test_a_client_that_prompts_for_tools_gets_its_calls_back(connect):
    client = connect(*(f"<think>Easy.</think>{text}" for text in CALLS))
    prompt = [{"role": "user", "content": "Call a function as <function=name></function>. List the files."}]
    for text in CALLS:
        reply = client.ask(prompt, None)
        assert (reply.text.strip(), reply.reasoning, reply.calls) == (text.strip(), "Easy.", [])


LISTING = '<tool_call>\n{"name": "bash", "arguments": {"command": "ls"}}\n</tool_call>'


@pytest.mark.parametrize(
    ("texts", "attempts"),
    [
        (["你可以调用以下工具: bash"], 1),
        (["Hello.", "Hello.", "You have the tool bash."], 1),
        (["Actions: bash(command)"], 2),
    ],
    ids=["in Chinese", "late", "in other words"],
)
def test_calls_come_back_however_the_client_prompts_for_them(connect, texts, attempts):
    client = connect(LISTING)
    prompt = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    assert (client.ask(prompt, None).text, len(client.requests)) == (LISTING, attempts)


def test_a_call_that_the_server_took_out_of_the_text_is_written_back(connect):
    client = connect(Chat("I will look.", [("bash", {"command": "ls"})]))
    reply = client.ask([{"role": "user", "content": "You have the tool bash."}], None)
    assert (reply.text, reply.calls, reply.reason) == (f"I will look.\n{LISTING}", [], "stop")


@pytest.mark.parametrize(
    "refusal",
    [
        "max_tokens is too large: 20000. This model supports at most 8192 completion tokens.",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
        "max_tokens: 20000 > 8192, which is the maximum allowed number of output tokens for this model",
        "`max_tokens` must be less than or equal to `8192`, the maximum value for `max_tokens` is less "
        "than the `context_window` for this model",
    ],
    ids=["openai", "deepseek", "anthropic", "groq"],
)
def test_a_token_limit_that_the_model_cannot_reach_is_lowered(front, http, sdk, refusal):
    gateway = front(lambda body: error(400, refusal) if body["max_tokens"] > 8192 else ANSWER)
    client = sdk(gateway.url, http, True)
    assert [client.ask(max_tokens=limit).text for limit in (20_000, 20_000, 100)] == [ANSWER] * 3
    assert [body["max_tokens"] for body in gateway.requests] == [20_000, 16_000, 8000, 8000, 100]


def test_a_body_is_bounded_by_its_values_and_not_by_its_punctuation(front, http):
    gateway = front(ANSWER)
    many = http.post(gateway.url + CHAT, json={"messages": QUESTION, "y": "\\", "x": [[]] * 600_000})
    assert (many.status_code, "values" in many.text, gateway.requests) == (413, True, [])
    assert http.post(gateway.url + CHAT, json={"messages": QUESTION * 60_000}).status_code == 413
    quoting = [{"role": "user", "content": '"[],' * 600_000}]
    assert http.post(gateway.url + CHAT, json={"messages": quoting}).is_success


def test_a_reader_that_stalls_loses_its_place(front, http, monkeypatch):
    monkeypatch.setattr(connection, "IDLE_SECONDS", 0.3)
    words = (chunk(f"{number} " + "word " * 10_000 + str(number)) for number in range(10_000))
    gateway = front(Raw(words), ANSWER, max_concurrency=1, sanitize=False)
    body = json.dumps({"messages": QUESTION, "stream": True}).encode()
    with socket.create_connection(("127.0.0.1", int(gateway.url.rpartition(":")[2]))) as stalled:
        head = f"POST {CHAT} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
        stalled.sendall(head.encode() + body)
        until(lambda: 'outcome="client_left"' in http.get(f"{gateway.url}/metrics").text)
        assert http.post(gateway.url + CHAT, json={"messages": QUESTION}).is_success
