import pytest

from surefoot.core.errors import BadRequestError, ContextLengthError, ServerError, ToolCallingUnsupported
from surefoot.core.messages import Document, Message
from surefoot.core.model import Profile, Settings, Usage
from surefoot.models import Ollama
from tests.models.providers import HELLO, READ, SHOW, ask, connect, lines, validate
from tests.support.server import Raw


def showing(**facts):
    return {"/api/show": Raw(SHOW | facts)}


async def test_a_streamed_reply_and_its_replay(serve):
    call = {"function": {"name": "read_file", "arguments": {"path": "a"}}}
    reply = lines(
        {"message": {"thinking": "Hm."}},
        {"message": {"content": "Reading.", "tool_calls": [call, call]}},
        {"done": True, "done_reason": "stop", "prompt_eval_count": 8, "eval_count": 3},
    )
    model, server = connect(serve, "ollama", reply)
    response = await ask(model, tools=[READ])
    assert (response.finish_reason, response.usage) == ("calls", Usage(input_tokens=8, output_tokens=3))
    await ask(model, HELLO, response.message, tools=[READ])
    _, sent, *results = server.requests[1]["messages"]
    assert sent == {"role": "assistant", "content": "Reading.", "thinking": "Hm.", "tool_calls": [call, call]}
    assert [result["tool_name"] for result in results] == ["read_file"] * 2
    validate("ollama", server.requests[1])


@pytest.mark.parametrize(
    ("facts", "wanted", "size"),
    [
        ({}, None, 16384),
        ({}, 32768, 32768),
        ({}, 10**6, 40960),
        ({"parameters": 'stop  "x"\nnum_ctx    24000'}, None, 24000),
        ({"model_info": {"general.architecture": "llama", "llama.context_length": 8192}}, None, 8192),
    ],
)
async def test_the_context_is_set_and_never_truncated(serve, facts, wanted, size):
    model, server = connect(serve, "ollama", routes=showing(**facts), profile=Profile(context_window=wanted))
    await ask(model)
    body = server.requests[0]
    assert (body["options"]["num_ctx"], model.profile.context_window) == (size, size)
    assert (body["truncate"], body["shift"]) == (False, False)


async def test_capabilities_come_from_the_server(serve):
    routes = showing(capabilities=["completion"], template="{{ .Prompt }}<|Assistant|><think>\n{{ end }}")
    model, server = connect(serve, "ollama", routes=routes)
    with pytest.raises(ToolCallingUnsupported):
        await ask(model, tools=[READ])
    await ask(model, settings=Settings(reasoning_effort="high"))
    assert model.profile.opens_reasoning
    assert ["think" in body for body in server.requests] == [False]


@pytest.mark.parametrize(
    ("name", "effort", "think"),
    [("qwen3", "none", False), ("qwen3", "low", True), ("gpt-oss", "max", "high")],
)
async def test_effort_becomes_think(serve, name, effort, think):
    model, server = connect(serve, "ollama", name=name)
    await ask(model, settings=Settings(reasoning_effort=effort))
    assert server.requests[0]["think"] == think


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        (Raw({"error": "the input length exceeds the context length"}, 400), ContextLengthError, "Shorten"),
        (Raw({"error": "qwen3 does not support tools"}, 400), ToolCallingUnsupported, "support tools"),
        (Raw({"error": "model 'qwen3' not found"}, 404), BadRequestError, "ollama pull qwen3"),
        (lines({"message": {"content": "The"}}, {"error": "runner died"}), ServerError, "runner died"),
    ],
)
async def test_errors(serve, reply, kind, words):
    with pytest.raises(kind, match=words):
        await ask(connect(serve, "ollama", reply)[0])


async def test_a_new_pdf_is_refused_and_an_old_one_is_mentioned(serve):
    (model, server), pdf = connect(serve, "ollama"), Message.user("Read", Document(data=b"%PDF"))
    with pytest.raises(BadRequestError, match="no PDFs"):
        await ask(model, pdf)
    await ask(model, pdf, Message.assistant("Read."), HELLO)
    assert "left out" in server.requests[0]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":5000", "http://127.0.0.1:5000"),
        ("box/ollama/", "http://box:11434/ollama"),
        ("[::1]", "http://[::1]:11434"),
        ("https://box", "https://box"),
        ("http://box:11434/v1/", "http://box:11434"),
    ],
)
def test_ollama_host_in_its_usual_forms(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert repr(Ollama("qwen3")) == f"<Ollama qwen3 at {url}>"


async def test_a_model_that_was_missing_at_first_is_asked_about_again(serve):
    model, server = connect(serve, "ollama", routes={"/api/show": Raw({"error": "not found"}, 404)})
    await model.load()
    server.routes |= showing(capabilities=["completion"])
    await model.load()
    assert not model.profile.native_tools
