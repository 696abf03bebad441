"""Model strings, presets and profiles. Hosted models are only constructed here, never called."""

import pytest

from surefoot.core.errors import ConfigurationError, ToolCallingUnsupported
from surefoot.core.model import Settings, ToolSpec
from surefoot.models import Anthropic, OpenAIChat, OpenAIResponses, resolve_model
from surefoot.models.providers import PRESETS
from tests.models.providers import OK, READ, ask, chat, connect
from tests.support.server import Raw


@pytest.mark.parametrize(
    ("name", "variable", "shown"),
    [
        ("openai:gpt-5", "OPENAI_API_KEY", "OpenAIResponses gpt-5 at https://api.openai.com/v1"),
        ("openai-chat:gpt-5", "OPENAI_API_KEY", "OpenAIChat gpt-5 at https://api.openai.com/v1"),
        ("anthropic:claude", "ANTHROPIC_API_KEY", "Anthropic claude at https://api.anthropic.com"),
        ("openrouter:a/b:free", "OPENROUTER_API_KEY", "OpenAIChat a/b:free at https://openrouter.ai/api/v1"),
    ],
)
def test_a_hosted_model_needs_its_key(monkeypatch, name, variable, shown):
    with pytest.raises(ConfigurationError, match=variable):
        resolve_model(name)
    monkeypatch.setenv(variable, "key")
    assert repr(resolve_model(name)) == f"<{shown}>"


@pytest.mark.parametrize("name", ["gpt-5", "nobody:model", "groq:", "ollama"])
def test_a_bad_string_says_how_to_write_one(name):
    with pytest.raises(ConfigurationError, match=r"provider:name|:NAME"):
        resolve_model(name)


@pytest.mark.parametrize("name", PRESETS)
async def test_a_preset_sends_its_own_key_and_no_other(serve, monkeypatch, name):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv(PRESETS[name].key_variable, "for-the-preset")
    server = serve(
        lambda body: OK["responses" if "input" in body else "chat"],
        routes={"/props": Raw({"chat_template_caps": {}, "default_generation_settings": {"n_ctx": 9}})},
    )
    model = resolve_model(f"{name}:some-model", base_url=server.root)
    assert (await ask(model)).message.origin == f"{name}:some-model"
    assert server.headers[0]["api-key" if name == "azure" else "authorization"].endswith("for-the-preset")
    assert server.paths == [
        {"azure": "/openai/v1/responses", "perplexity": "/responses"}.get(name, "/chat/completions")
    ]
    assert (model.profile.context_window == 9) == (name == "llama-server")


@pytest.mark.parametrize("kind", [OpenAIChat, OpenAIResponses])
def test_a_presets_host_is_recognised(monkeypatch, kind):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    with pytest.raises(ConfigurationError, match="GROQ_API_KEY"):
        kind("m", base_url="https://api.groq.com/openai/v1")
    assert kind("m", base_url="https://mine.openai.azure.com", api_key="k").profile.provider == "azure"
    assert kind("m", base_url="https://api.groq.com.example/v1").profile.provider == "openai"


@pytest.mark.parametrize("name", ["qwen3:8b", "mistral:7b", "mistral"])
async def test_a_bare_name_gets_no_vendors_key(serve, monkeypatch, name):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("MISTRAL_API_KEY", "for-mistral")
    server = serve("ok")
    await ask(resolve_model(name, base_url=server.url))
    assert server.requests[0]["model"] == name and "authorization" not in server.headers[0]


def test_openai_elsewhere_means_chat_completions(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    assert type(resolve_model("openai:m")) is OpenAIChat
    assert type(resolve_model("openai-responses:m")) is OpenAIResponses


def test_profiles_of_known_models():
    def facts(model):
        return model.profile.context_window, model.profile.constrained_decoding, model.profile.hosted_search

    assert facts(OpenAIResponses("gpt-4o-mini", api_key="k")) == (128_000, True, True)
    assert facts(OpenAIChat("unheard-of", api_key="k")) == (None, True, False)
    assert facts(Anthropic("claude-3-5-haiku-20241022", api_key="k")) == (None, False, True)
    assert facts(Anthropic("glm-5", api_key="k")) == (None, False, False)


async def test_llama_server_that_would_drop_tools_is_not_sent_any(serve):
    props = {"chat_template_caps": {"supports_tools": False}, "default_generation_settings": {"n_ctx": 4096}}
    model, server = connect(serve, "chat", routes={"/props": Raw("Loading", 503)})
    await model.load()
    server.routes["/props"] = Raw(props)
    with pytest.raises(ToolCallingUnsupported):
        await ask(model, tools=[READ])
    assert (model.profile.context_window, model.profile.constrained_decoding, server.requests) == (
        4096,
        True,
        [],
    )


async def test_llama_server_is_forced_to_a_tool_by_offering_no_other(serve):
    model, server = connect(serve, "chat", routes={"/props": Raw({"chat_template_caps": {}})})
    await ask(model, tools=[ToolSpec("other"), READ], settings=Settings(tool_choice="read_file"))
    assert [tool["function"]["name"] for tool in server.requests[0]["tools"]] == ["read_file"]
    assert server.requests[0]["tool_choice"] == "required"


@pytest.mark.parametrize(
    ("prompt", "opens"),
    [(r"'<|Assistant|><think>\n'", True), (r"'<think>\n\n</think>'", False), ("'a'", False)],
)
async def test_a_template_that_opens_reasoning_counts_until_the_server_splits_it(serve, prompt, opens):
    template = "{% if add_generation_prompt %}{{ " + prompt + " }}{% endif %}"
    routes = {"/props": Raw({"chat_template_caps": {}, "chat_template": template})}
    model, _ = connect(serve, "chat", chat({"content": "Hi", "reasoning_content": "Hm"}), routes=routes)
    await model.load()
    assert model.profile.opens_reasoning == opens
    await ask(model)
    assert not model.profile.opens_reasoning


async def test_vllm_tells_its_context_window(serve):
    server = serve("ok", routes={"/v1/models": Raw({"data": [{"id": "m", "max_model_len": 32768}]})})
    model = resolve_model("vllm:m", base_url=server.url)
    await model.load()
    assert model.profile.context_window == 32768
