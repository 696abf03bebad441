"""Models that speak neither of the gateway's protocols."""

import json

from surefoot.gateway import Gateway
from surefoot.models import Ollama, OpenAIResponses
from tests.gateway.support import ANSWER, running
from tests.support.server import Raw, sse

CALLED = [("read_file", {"path": "app.cfg"})]
TEXT_CALL = '<tool_call>{"name": "read_file", "arguments": {"path": "app.cfg"}}</tool_call>'


def ollama(text):
    pieces = [{"thinking": "Hm."}, {"content": text[:9]}, {"content": text[9:]}]
    end = {"done": True, "prompt_eval_count": 10, "eval_count": 5}
    lines = [*({"message": piece} for piece in pieces), end]
    return Raw([json.dumps({"model": "qwen3:8b"} | line) + "\n" for line in lines])


def responses(*output):
    usage = {"input_tokens": 10, "output_tokens": 5}
    whole = {"model": "real-2026", "status": "completed", "output": output, "usage": usage}
    return sse({"type": "response.completed", "response": whole})


def test_ollama(serve, http, sdk, is_stream):
    routes = {"/api/show": Raw({"capabilities": ["tools", "thinking"]})}
    server = serve(ollama(""), ollama(TEXT_CALL), ollama(ANSWER), routes=routes)
    with running(Gateway(Ollama("qwen3", base_url=server.root))) as url:
        client = sdk(url, http, is_stream)
        first = client.ask()
        second = client.ask(first.history)
    assert (first.text, first.calls, first.tokens, first.model) == ("", CALLED, (20, 10), "qwen3:8b")
    assert (second.text, second.reasoning) == (ANSWER, "Hm.")
    result = {"role": "tool", "tool_name": "read_file", "content": "port = 8443"}
    assert server.requests[-1]["messages"][-1] == result


def test_responses_gets_its_encrypted_reasoning_back(serve, http, sdk, is_stream):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VhbGVk"}
    made = {
        "type": "function_call",
        "call_id": "c1",
        "name": "read_file",
        "arguments": '{"path": "app.cfg",}',
    }
    said = {"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": ANSWER}]}
    server = serve(responses(thought, made), responses(said))
    with running(Gateway(OpenAIResponses("real", base_url=server.url, api_key="upstream-key"))) as url:
        client = sdk(url, http, is_stream)
        first = client.ask()
        assert (first.calls, first.model, client.ask(first.history).text) == (CALLED, "real-2026", ANSWER)
    _, replayed, call, result = server.requests[-1]["input"]
    assert replayed["encrypted_content"] == thought["encrypted_content"]
    assert (result["call_id"], result["output"]) == (call["call_id"], "port = 8443")
