"""What the gateway does not understand passes through, or is translated, or is refused by name."""

import json

import pytest

from surefoot.models import Anthropic
from surefoot.policies import Fallback, Retry
from tests.gateway.support import (
    ANSWER,
    CHAT,
    MESSAGES,
    QUESTION,
    SCHEMA,
    AnthropicClient,
    OpenAIClient,
    claude,
    events,
)
from tests.support.server import Raw, error, sse

CACHED = {"cache_control": {"type": "ephemeral"}}
PNG = {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="}
PNG_URL = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
THINKING = {"type": "thinking", "thinking": "The file will say.", "signature": "c2lnbmVk"}
USE = {"type": "tool_use", "id": "toolu_1", "name": "read_file", "input": {"path": "app.cfg"}}
AUDIO = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}


def text(words, **extras):
    return {"type": "text", "text": words, **extras}


CHAT_BODY = {
    "messages": [
        {"role": "developer", "content": [text("Be brief.", **CACHED)]},
        {"role": "user", "name": "a", "content": [text("Hi", **CACHED), PNG_URL | {"x": 1}, AUDIO]},
    ],
    "tools": [
        {
            "type": "function",
            "function": {"name": "read_file", "parameters": SCHEMA, "strict": True},
            **CACHED,
        },
        {"type": "custom", "custom": {"name": "patch"}},
    ],
    "response_format": {"type": "json_object"},
    "max_completion_tokens": 9,
    "top_k": None,
    "chat_template_kwargs": {"enable_thinking": False},
}
MESSAGES_BODY = {
    "system": [text("Be brief.", **CACHED)],
    "messages": [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": [THINKING, {"type": "redacted_thinking", "data": "x"}, USE]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "toolu_1", **CACHED}, {"type": "new"}],
        },
    ],
    "tools": [
        {"name": "read_file", "input_schema": SCHEMA, **CACHED},
        {"type": "bash_20250124", "name": "bash"},
    ],
    "thinking": {"type": "enabled", "budget_tokens": 1024},
    "max_tokens": 2000,
    "metadata": {"user_id": "u"},
}


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_a_request_passes_untouched_on_retries_too(front, http, api, is_stream):
    if api == "chat":
        gateway, path, body = front("", ANSWER), CHAT, CHAT_BODY
        body = body | ({"stream_options": {"include_usage": False, "x": 1}} if is_stream else {})
    else:
        gateway, path, body = front(claude(), claude(text(ANSWER)), api=api), MESSAGES, MESSAGES_BODY
    body = body | {"stream": is_stream, "model": "real" if api == "chat" else "claude-real"}
    headers = {
        "anthropic-beta": "new-1",
        "authorization": "Bearer mine",
        "x-api-key": "mine",
        "cookie": "mine",
    }
    assert http.post(gateway.url + path, json=body | {"model": "alias"}, headers=headers).is_success
    first, second = gateway.requests
    assert "empty" in json.dumps(second["messages"].pop())
    assert first == second == body
    for sent in gateway.headers:
        assert "mine" not in str(sent) and "upstream-key" in str(sent)
        assert sent.get("anthropic-beta") == ("new-1" if api == "messages" else None)


def test_prompted_tools_leave_the_rest_of_a_request_alone(front, http):
    gateway = front(ANSWER, profile={"native_tools": False})
    assert http.post(gateway.url + CHAT, json=CHAT_BODY).is_success
    (sent,) = gateway.requests
    assert "Be brief." in sent["messages"][0]["content"] and "read_file" in sent["messages"][0]["content"]
    assert sent["messages"][-1] == CHAT_BODY["messages"][-1]
    assert sent["chat_template_kwargs"] == {"enable_thinking": False} and "tools" not in sent


HEAD = {"id": "r1", "created": 7, "model": "real-2026", "system_fingerprint": "fp", "citations": ["a"]}
USAGE = {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7, "cost": 0.5}
SIGNED = {"id": "c1", "type": "function", "function": {"name": "read_file", "arguments": '{"path":  "a"}'}}
SIGNED |= {"extra_content": {"google": {"thought_signature": "s"}}}


def completion(reason, **message):
    choice = {
        "index": 0,
        "message": {"role": "assistant", **message},
        "finish_reason": reason,
        "logprobs": {},
    }
    return HEAD | {"object": "chat.completion", "choices": [choice], "usage": USAGE}


def test_a_whole_chat_reply_passes_untouched(front, http):
    replies = [
        completion("tool_calls", content="Hi", reasoning="Hm", annotations=[{"a": 1}], tool_calls=[SIGNED]),
        completion("stop", content=None, refusal="No."),
        completion("stop", content=None, audio={"id": "a"}),
        completion("tool_calls", content=None, tool_calls=[{"id": "c", "type": "custom", "custom": {}}]),
    ]
    gateway = front(*map(Raw, replies))
    assert [http.post(gateway.url + CHAT, json=CHAT_BODY).json() for _ in replies] == replies


def test_unknown_fields_and_usage_survive_a_retry_and_a_repair(front, http):
    gateway = front(
        Raw(completion("stop", content="")), Raw(completion("stop", content="<think>a</think>b", x=1))
    )
    expected = completion("stop", content="b", reasoning_content="a", x=1)
    doubled = {name: 2 * count for name, count in USAGE.items()}
    assert http.post(gateway.url + CHAT, json=CHAT_BODY).json() == expected | {"usage": doubled}


def test_a_chat_stream_passes_untouched(front, http):
    choices = [
        {"delta": {"role": "assistant", "reasoning": "Hm", "reasoning_details": [{"signature": "s"}]}},
        *(
            {"delta": {"content": word}, "logprobs": {"content": [{"token": word}]}}
            for word in ("One", " two")
        ),
        {"delta": {"annotations": [{"a": 1}]}},
        {"delta": {"tool_calls": [SIGNED | {"index": 0}]}},
        {"delta": {}, "finish_reason": "tool_calls", "native_finish_reason": "x"},
    ]
    head = HEAD | {"object": "chat.completion.chunk"}
    chunks = [head | {"choices": [{"index": 0, "finish_reason": None} | choice]} for choice in choices]
    last = head | {"choices": [], "usage": USAGE}
    gateway, body = front(sse(*chunks, last, "[DONE]")), CHAT_BODY | {"stream": True}
    assert events(http.post(gateway.url + CHAT, json=body)) == chunks
    response = http.post(gateway.url + CHAT, json=body | {"stream_options": {"include_usage": True}})
    assert events(response) == [*chunks, last]
    assert response.text.endswith("data: [DONE]\n\n")


def test_a_messages_reply_passes_untouched(front, http, is_stream):
    cited = {"type": "char_location", "cited_text": "8443", "document_index": 0}
    blocks = [
        THINKING,
        text("Searching.\n\n"),
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "port"}},
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []},
        THINKING | {"signature": "b3RoZXI="},
        text(ANSWER, citations=[cited]),
        USE | {"caller": {"type": "direct"}},
    ]
    reply = claude(*blocks, stop="tool_use", container={"id": "c"})
    gateway, body = front(reply, api="messages"), MESSAGES_BODY | {"stream": is_stream}
    response = http.post(gateway.url + MESSAGES, json=body)
    if is_stream:
        expected = [json.loads(line[6:]) for line in reply(body).body]
        expected[0]["message"] |= {"stop_reason": None, "stop_sequence": None}
        expected[-2]["usage"] = expected[0]["message"]["usage"]
        expected[-4]["delta"]["partial_json"] = '{"path":"app.cfg"}'
        assert events(response) == expected
    else:
        assert response.json() == reply(body).body


def test_a_paused_turn_is_the_clients_to_continue(front, http, is_stream):
    gateway = front(claude(text("Let me search."), stop="pause_turn"), api="messages")
    assert AnthropicClient(gateway.url, http, is_stream).ask().reason == "pause_turn"
    assert len(gateway.requests) == 1


def test_a_thinking_signature_survives_the_round_trip(connect):
    written = text('<tool_call>{"name": "read_file", "arguments": {"path": "app.cfg"}}</tool_call>')
    client = connect(claude(THINKING, written), claude(text(ANSWER)), api="messages")
    first = client.ask()
    assert (first.text, first.reasoning, first.model) == ("", THINKING["thinking"], "claude-real")
    assert client.ask(first.history).text == ANSWER
    thinking, use = client.requests[1]["messages"][1]["content"]
    assert (thinking, use["input"]) == (THINKING, USE["input"])


def test_a_calls_signature_survives_the_round_trip(connect):
    client = connect(Raw(completion("tool_calls", content=None, tool_calls=[SIGNED])), ANSWER)
    first = client.ask()
    assert first.model == "real-2026"
    client.ask(first.history)
    assert client.requests[1]["messages"][1]["tool_calls"][0]["extra_content"] == SIGNED["extra_content"]


def test_thinking_that_no_model_signed_is_not_sent_back(front, http, is_stream):
    gateway = front(claude(text(f"<think>Easy.</think>{ANSWER}")), api="messages")
    client = AnthropicClient(gateway.url, http, is_stream)
    first = client.ask()
    assert (first.reasoning, first.text) == ("Easy.", ANSWER)
    client.ask(first.history)
    assert gateway.requests[1]["messages"][1]["content"] == [text(ANSWER)]


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_images_instructions_and_settings_reach_either_api(front, http, sdk, api):
    gateway = front(ANSWER if api == "chat" else claude(text(ANSWER)), api=api)
    image, client = {"type": "image", "source": PNG}, sdk(gateway.url, http, False)
    if sdk is OpenAIClient:
        messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": [PNG_URL]}]
        client.ask(messages, max_tokens=77, stop=["END"])
    else:
        messages = [{"role": "user", "content": [image]}]
        client.ask(messages, system="Be brief.", max_tokens=77, stop_sequences=["END"])
    (sent,) = gateway.requests
    assert sent["messages"][-1]["content"][0].items() >= (PNG_URL if api == "chat" else image).items()
    assert (sent["max_tokens"], sent.get("stop") or sent["stop_sequences"]) == (77, ["END"])
    assert "Be brief." in str(sent.get("system") or sent["messages"][0])


def test_an_image_in_a_result_follows_it(front, http):
    gateway = front(ANSWER)
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": [{"type": "image", "source": PNG}]}
    messages = [*QUESTION, {"role": "assistant", "content": [USE]}, {"role": "user", "content": [result]}]
    AnthropicClient(gateway.url, http, False).ask(messages)
    *_, answered, shown = gateway.requests[0]["messages"]
    assert (answered["tool_call_id"], shown["content"]) == ("toolu_1", [PNG_URL])


def test_what_cannot_be_translated_is_refused_by_name(front, http):
    gateway = front(api="messages")
    response = http.post(gateway.url + CHAT, json=CHAT_BODY)
    assert (response.status_code, gateway.requests) == (400, [])
    assert "messages[1].content[2]" in response.json()["error"]["message"]


def test_a_fallback_of_another_api_never_answers_without_a_part(front, http, serve):
    other = serve(claude(text(ANSWER)))
    fallback = Fallback(Anthropic("claude-real", base_url=other.root, api_key="other-key"))
    gateway = front(error(500, "Down"), policies=[fallback, Retry(max_attempts=1)])
    refused = http.post(gateway.url + CHAT, json=CHAT_BODY)
    assert (refused.status_code, "cannot translate" in refused.text, other.requests) == (400, True, [])
    reply = OpenAIClient(gateway.url, http, True).ask()
    assert (reply.text, reply.model) == (ANSWER, "claude-real")


def test_a_null_does_not_undo_the_models_own_default(front, http):
    gateway = front(claude(text(ANSWER)), api="messages")
    assert http.post(gateway.url + MESSAGES, json={"messages": QUESTION, "max_tokens": None}).is_success
    assert gateway.requests[0]["max_tokens"] > 0
