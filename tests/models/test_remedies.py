"""Each server here enforces one rule. The conversation must get through, and the rule be remembered."""

import json
import re

import httpx2
import pytest

from surefoot import Agent, Message, Settings, ToolSpec
from surefoot.core import BadRequestError, ContextLengthError, Image, ModelError, Profile
from surefoot.core.events import Retraction
from surefoot.core.messages import ToolCall, ToolResult
from surefoot.gateway import Gateway
from surefoot.models import resolve_model
from tests.gateway.support import running
from tests.models.providers import APIS, HELLO, OK, READ, ask, chat, chunk, connect, exchange, validate
from tests.support.server import Raw, call, error, sse

ALTERNATE = "Jinja Exception: Conversation roles must alternate user/assistant/user/assistant/..."
SYSTEM = Message("system", Message.user("Be brief.").parts)
UNTIDY = (
    Message.assistant("Welcome."),
    HELLO,
    SYSTEM,
    Message.harness("Go on."),
    Message.assistant("I will read it."),
    *exchange("a", "the contents", path="a.txt"),
    Message.harness("Answer now."),
)


def roles(body):
    return [message["role"] for message in body["messages"]]


def take_turns(names):
    names = names[names[0] == "system" :]
    return names == (["user", "assistant"] * len(names))[: len(names)]


def like_devstral(body):
    turns = [m["role"] for m in body["messages"] if m["role"] != "tool" and not m.get("tool_calls")]
    return not take_turns(turns) and error(500, ALTERNATE)


def like_gemma(body):
    return not take_turns(roles(body)) and error(500, ALTERNATE)


def like_qwen(body):
    return "system" in roles(body)[1:] and error(
        500, "Jinja Exception: System message must be at the beginning."
    )


def without_system(body):
    return "system" in roles(body) and error(400, "System role not supported")


def enforcing(rule, api="chat"):
    return lambda body: rule(body) or OK[api]


@pytest.mark.parametrize("api", ["chat", "ollama"])
@pytest.mark.parametrize("rule", [like_devstral, like_gemma, like_qwen, without_system])
async def test_a_templates_rule_for_roles_is_learnt_once_and_loses_no_text(serve, api, rule):
    model, server = connect(serve, api, enforcing(rule, api))
    first = await ask(model, *UNTIDY, instructions="Be kind.")
    count = len(server.requests)
    second = await ask(model, *UNTIDY, instructions="Be kind.")
    assert {item.kind for item in first.interventions} == {"request_mended"}
    assert (second.text, second.interventions, len(server.requests)) == ("ok", (), count + 1)
    sent = json.dumps(server.requests[-1])
    assert all(text in sent for text in ("Be kind.", "a.txt", "the contents", *(m.text for m in UNTIDY)))
    assert ("tool" in roles(server.requests[-1])) == (rule is not like_gemma)
    validate(api, server.requests[-1])


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
async def test_a_lowered_token_limit_leaves_room_beside_the_thinking(serve, api):
    def rule(body):
        limit = next(value for name, value in body.items() if name.startswith("max_"))
        if limit <= body.get("thinking", {}).get("budget_tokens", 0):
            return error(400, "`max_tokens` must be greater than `thinking.budget_tokens`")
        return limit > 4096 and error(400, f"max_tokens is too large: {limit}. It may be at most 4096.")

    model, server = connect(serve, api, enforcing(rule, api))
    assert (await ask(model, settings=Settings(max_tokens=32_000, reasoning_effort="high"))).text == "ok"
    validate(api, server.requests[-1])


async def test_a_rule_is_kept_for_one_model_and_only_if_it_helped(serve):
    model, server = connect(serve, "chat", error(500, ALTERNATE))
    with pytest.raises(BadRequestError) as caught:
        await ask(model, HELLO, HELLO)
    assert not caught.value.retryable
    taught, _ = connect(serve, "chat", enforcing(like_devstral))
    await ask(taught, HELLO, HELLO)
    server.script = ["ok"]
    await ask(model, HELLO, HELLO)
    assert roles(server.requests[-1]) == ["user", "user"]


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
@pytest.mark.parametrize("tools", [[READ], []])
@pytest.mark.parametrize("name", ["shelf.labels print", "ré" * 120])
async def test_a_made_up_name_is_replayed_in_a_legal_form(serve, api, tools, name):
    def rule(body):
        names = re.findall(r'"name": "(.*?)"', json.dumps(body))
        is_bad = any(not re.fullmatch(r"[\w-]{1,64}", one) for one in names)
        return is_bad and error(
            400, "Invalid 'input[1].name': string too long.", code="string_above_max_length"
        )

    result = ToolResult(call_id="a", name=name, content="No such tool.")
    history = HELLO, Message.assistant(ToolCall(name, id="a")), Message("tool", (result,))
    assert (await ask(connect(serve, api, enforcing(rule, api))[0], *history, tools=tools)).text == "ok"
    assert history[1].calls[0].name == name


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "invalid message content type: <nil>"),
        error(500, "'NoneType' object is not iterable"),
        Raw({"detail": [{"loc": ["messages", 1, "content"], "msg": "Field required"}]}, 422),
    ],
)
async def test_null_content(serve, refusal):
    model, _ = connect(serve, "chat", enforcing(lambda b: b["messages"][1]["content"] is None and refusal))
    assert (await ask(model, HELLO, *exchange("a"))).text == "ok"


@pytest.mark.parametrize(
    ("api", "refusal"),
    [
        ("chat", error(500, "Failed to parse tool call arguments as JSON: column 19")),
        ("chat", chat({}, "function_call_filter: MALFORMED_FUNCTION_CALL")),
        ("ollama", Raw({"error": 'error parsing tool call: raw=\'{"text": "context length\''}, 500)),
    ],
)
async def test_the_models_own_broken_call_is_asked_for_again_with_a_note(serve, api, refusal):
    model, server = connect(serve, api, enforcing(lambda b: len(b["messages"]) == 1 and refusal, api))
    for _ in range(2):
        assert (await ask(model, tools=[READ])).text == "ok"
    assert [len(body["messages"]) for body in server.requests] == [1, 2, 1, 2]
    assert "could not be parsed" in server.requests[1]["messages"][1]["content"]


async def test_a_call_that_breaks_in_mid_stream_takes_its_preamble_with_it(serve):
    broken = sse(
        chunk(content="The file follows."), {"error": {"message": "Failed to parse tool call arguments"}}
    )
    model, server = connect(serve, "chat", broken, "ok")
    events = []
    assert (await ask(model, tools=[READ], on_event=events.append)).text == "ok"
    assert Retraction(len("The file follows.")) in events and len(server.requests[1]["messages"]) == 2


async def test_a_refused_image_is_reported_once_and_then_left_out(serve):
    refusal = error(400, "Invalid image data")
    model, _ = connect(serve, "chat", enforcing(lambda body: "image_url" in str(body) and refusal))
    agent = Agent(model)
    with pytest.raises(BadRequestError, match="Invalid image"):
        await agent.run(Message.user("What is this?", Image(data=b"broken")), session="s")
    assert (await agent.run("Never mind. Say ok.", session="s")).text == "ok"


def test_a_request_that_the_gateway_relays_is_mended_too(serve):
    def rule(body):
        function = body["messages"][1]["tool_calls"][0]["function"]
        return (
            like_devstral(body)
            or ("." in function["name"] and error(400, "function.name does not match pattern"))
            or (function["arguments"] != "{}" and error(500, "Failed to parse tool call arguments as JSON"))
            or (body["messages"][1]["content"] is None and error(400, "invalid message content type: <nil>"))
            or ("temperature" in body and error(400, "Unsupported parameter: 'temperature'"))
        )

    model, server = connect(serve, "chat", enforcing(rule))
    made_up = {"id": "a", "type": "function", "function": {"name": "a.b", "arguments": '{"x": "cut'}}
    messages = [
        {"role": "user", "content": "Hello", "own": 1},
        {"role": "assistant", "content": None, "tool_calls": [made_up]},
        {"role": "tool", "tool_call_id": "a", "content": "No such tool."},
        {"role": "user", "content": "Say ok."},
    ]
    body = {
        "messages": messages,
        "temperature": 0,
        "top_k": 3,
        "tools": [{"type": "function", "function": {"name": "f"}}],
    }
    with (
        running(Gateway(model)) as url,
        httpx2.Client(trust_env=False, headers={"connection": "close"}) as http,
    ):
        replies = [http.post(f"{url}/v1/chat/completions", json=body).json() for _ in range(2)]
    assert [reply["choices"][0]["message"]["content"] for reply in replies] == ["ok", "ok"]
    assert (len(server.requests), server.requests[-1]["top_k"]) == (7, 3)
    assert server.requests[-1]["messages"][0] == messages[0]


@pytest.mark.parametrize(
    "message",
    [
        "Range of input length should be [1, 30720]",
        "Your request exceeded model token limit: 262144",
        "prompt token count of 9000 exceeds the limit of 8000",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096",
        "The decoder prompt (length 9000) is longer than the maximum model length of 8192",
        "Prompt contains 9000 tokens, too large for model with 8192 maximum",
        "Prompt exceeds max length",
    ],
)
async def test_wordings_of_an_overflow(serve, message):
    with pytest.raises(ContextLengthError, match="Shorten the conversation"):
        await ask(connect(serve, "chat", error(400, message))[0], Message.user("word " * 99), tools=[READ])


@pytest.mark.parametrize("api", APIS)
async def test_a_tool_list_that_overflows_by_itself_is_named(serve, api):
    tools = [ToolSpec(f"job_{number}", "Does a job. " * 20) for number in range(30)]
    with pytest.raises(ContextLengthError, match=r"30 tools are most of the request\. Offer fewer tools"):
        await ask(connect(serve, api, error(400, "prompt is too long"))[0], tools=tools)


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_sampling_that_a_reasoning_model_refuses_is_left_out(serve, api):
    def rule(body):
        refused = [name for name in ("temperature", "top_p") if name in body]
        return refused and error(
            400, f"Unsupported parameter: '{refused[0]}' is not supported with this model."
        )

    model, server = connect(serve, api, enforcing(rule, api))
    for _ in range(2):
        assert (await ask(model, settings=Settings(temperature=0, top_p=0.5))).text == "ok"
    assert len(server.requests) == 4


async def test_a_temperature_out_of_range_is_the_users_to_mend(serve):
    model, _ = connect(serve, "chat", error(400, "Invalid 'temperature': decimal above maximum value."), "ok")
    with pytest.raises(BadRequestError):
        await ask(model, settings=Settings(temperature=9))


@pytest.mark.parametrize(("provider", "requests"), [("deepseek", 1), ("other", 2)])
async def test_deepseek_forces_a_call_only_without_thinking(serve, provider, requests):
    def rule(body):
        is_refused = "tool_choice" in body and body.get("thinking") != {"type": "disabled"}
        return is_refused and error(400, "Thinking mode does not support this tool_choice")

    model, server = connect(serve, "chat", enforcing(rule), profile=Profile(provider=provider))
    tools = [READ, ToolSpec("other")]
    await ask(model, tools=tools, settings=Settings(tool_choice="required"))
    assert (len(server.requests), server.requests[-1]["tool_choice"]) == (requests, "required")
    await ask(model, tools=tools)
    assert "thinking" not in server.requests[-1]
    await ask(model, tools=tools, settings=Settings(tool_choice="other", reasoning_effort="high"))
    assert "thinking" not in server.requests[-1] and len(server.requests[-1]["tools"]) == 1


USE_RESPONSES = error(
    400,
    "Function tools with reasoning_effort are not supported for gpt-5.4 in /v1/chat/completions. "
    "Please use /v1/responses instead.",
)


async def test_a_model_that_needs_responses_gets_it_from_then_on(serve):
    reply = lambda body: OK["responses"] if "input" in body else USE_RESPONSES  # noqa: E731
    model, server = connect(serve, "chat", reply, api_key="k", headers={"x-team": "a"})
    for _ in range(2):
        assert (await ask(model, HELLO, *exchange("a"), tools=[READ])).text == "ok"
    assert server.paths == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]
    assert (server.headers[-1]["authorization"], server.headers[-1]["x-team"]) == ("Bearer k", "a")
    validate("responses", server.requests[-1])


async def test_a_server_without_responses_keeps_its_refusal_and_its_api(serve):
    model, _ = connect(serve, "chat", USE_RESPONSES, "ok", routes={"/v1/responses": Raw("Not found", 404)})
    with pytest.raises(BadRequestError, match="Function tools"):
        await ask(model, tools=[READ])
    assert (await ask(model)).text == "ok"


async def test_an_azure_deployment_without_responses_gets_chat_completions(serve):
    server = serve(lambda body: error(404, "Resource not found") if "input" in body else call("read_file"))
    model = resolve_model("azure:mine", base_url=server.root, api_key="k")
    for _ in range(2):
        assert (await ask(model, tools=[READ])).calls
    assert server.paths == ["/openai/v1/responses", *["/openai/v1/chat/completions"] * 2]
    assert {headers["api-key"] for headers in server.headers} == {"k"}


@pytest.mark.parametrize(
    ("name", "chosen"),
    [
        ("sonar", {"model": "perplexity/sonar"}),
        ("sonar-pro", {"preset": "low"}),
        ("openai/gpt-5", {"model": "openai/gpt-5"}),
    ],
)
async def test_perplexity_is_asked_through_its_agent_api(serve, name, chosen):
    found = Raw(
        OK["responses"].body | {"output": [{"type": "search_results"}, *OK["responses"].body["output"]]}
    )
    server = serve(found)
    model = resolve_model(f"perplexity:{name}", base_url=server.url, api_key="k")
    await ask(model, HELLO, (await ask(model)).message, HELLO)
    history = [
        {"role": r, "content": t} for r, t in [("user", "Hello"), ("assistant", "ok"), ("user", "Hello")]
    ]
    search = {"tools": [{"type": "web_search"}]} if name.startswith("sonar") else {}
    assert server.requests[1] == chosen | search | {"stream": True, "input": history}
    assert server.paths == ["/v1/responses"] * 2


@pytest.mark.parametrize(("name", "is_marked"), [("gpt-5.5", False), ("gpt-5.6-luna", True), ("gpt-6", True)])
async def test_the_newest_gpt_models_get_a_breakpoint_after_the_instructions(serve, name, is_marked):
    model, server = connect(serve, "responses", name=name)
    await ask(model, instructions="Be brief.")
    (body,) = server.requests
    assert ("prompt_cache_breakpoint" in str(body["input"][0]), "instructions" in body) == (
        is_marked,
        not is_marked,
    )
    validate("responses", body)
    server.script = [
        lambda b: (
            error(400, "Unknown: prompt_cache_breakpoint") if "breakpoint" in str(b) else OK["responses"]
        )
    ]
    await ask(model, instructions="Be brief.")
    assert "Be brief." in str(server.requests[-1])


@pytest.mark.parametrize(
    ("name", "extra", "sent"),
    [
        ("anthropic/claude-sonnet-4.5", {}, {"type": "ephemeral"}),
        ("anthropic/claude-sonnet-4.5", {"cache_control": None}, None),
        ("openai/gpt-5", {}, None),
    ],
)
async def test_claude_through_openrouter_is_asked_to_cache(serve, name, extra, sent):
    server = serve("ok")
    await ask(resolve_model(f"openrouter:{name}", base_url=server.url), settings=Settings(extra=extra))
    assert server.requests[0].get("cache_control") == sent


async def test_mistrals_thinking_goes_back_as_it_came(serve):
    content = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
        {"type": "text", "text": "4"},
    ]
    model, server = connect(serve, "chat", chat({"content": content}), profile=Profile(provider="mistral"))
    await ask(model, HELLO, (await ask(model)).message, HELLO)
    assert server.requests[1]["messages"][1] == {"role": "assistant", "content": content}


@pytest.mark.parametrize("reason", ["content_filter: RECITATION", "content_filter: OTHER", "SAFETY", "SPII"])
async def test_geminis_filters_are_no_whole_answer(serve, reason):
    model, _ = connect(serve, "chat", sse(chunk(content="It was the best of"), chunk(reason)))
    assert (await ask(model)).finish_reason == "filtered"


@pytest.mark.parametrize(
    ("code", "retryable"),
    [
        *((code, False) for code in ("bio_policy", "image_too_large", "failed_to_download_image")),
        *((code, False) for code in ("empty_image_file", "data_residency_mismatch")),
        *((code, True) for code in ("server_error", "vector_store_timeout")),
    ],
)
async def test_errors_in_a_stream_that_are_final(serve, code, retryable):
    failed = {
        "type": "response.failed",
        "response": {"status": "failed", "error": {"code": code, "message": "No"}},
    }
    with pytest.raises(ModelError) as caught:
        await ask(connect(serve, "responses", sse(failed))[0])
    assert caught.value.retryable == retryable
