"""Each API's smallest replies, and a check of requests against the vendors' own types."""

import collections.abc
import json
import types
import typing
from functools import cache

import typing_extensions

from surefoot.core.messages import Message, ToolCall, ToolResult
from surefoot.core.model import Request, ToolSpec, complete
from surefoot.models import Anthropic, Ollama, OpenAIChat, OpenAIResponses
from tests.support.server import Raw

APIS = ("chat", "responses", "anthropic", "ollama")
READ = ToolSpec(
    "read_file",
    "Read a file.",
    {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
)
HELLO = Message.user("Hello")
SHOW = {
    "capabilities": ["completion", "tools", "thinking"],
    "model_info": {"general.architecture": "qwen3", "qwen3.context_length": 40960},
}


def chat(message, finish="stop", **fields):
    return Raw(
        {"choices": [{"message": {"role": "assistant", **message}, "finish_reason": finish}], **fields}
    )


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def responses(*output, **fields):
    return {"object": "response", "status": "completed", "output": list(output), **fields}


def output_text(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": content, **fields}


def claude(*content, stop="end_turn", **fields):
    return Raw({"type": "message", "content": list(content), "stop_reason": stop, **fields})


def lines(*values):
    return Raw([json.dumps(value) + "\n" for value in values])


OK = {
    "chat": chat({"content": "ok"}),
    "responses": Raw(responses(output_text("ok"))),
    "anthropic": claude({"type": "text", "text": "ok"}),
    "ollama": lines({"message": {"content": "ok"}, "done": True}),
}


def connect(serve, api, *script, name=None, routes=None, **options):
    """A model, and the scripted server behind it."""
    server = serve(*(script or [OK[api]]), routes={"/api/show": Raw(SHOW)} | (routes or {}))
    kind, default, url = {
        "chat": (OpenAIChat, "some-model", server.url),
        "responses": (OpenAIResponses, "gpt-5", server.url),
        "anthropic": (Anthropic, "claude-sonnet-4-5", server.root),
        "ollama": (Ollama, "qwen3", server.root),
    }[api]
    return kind(name or default, base_url=url, **options), server


async def ask(model, *messages, on_event=None, **options):
    return await complete(model, Request(messages=messages or [HELLO], **options), on_event=on_event)


def exchange(call_id, content="text", **arguments):
    """A call and its result."""
    result = ToolResult(call_id=call_id, name="read_file", content=content)
    return Message.assistant(ToolCall("read_file", arguments, id=call_id)), Message("tool", (result,))


def validate(api, body):
    """Fails unless the body fits the vendor's type, with no field that the type lacks."""
    if api == "ollama":
        from ollama import _types as ollama

        # The server reads `truncate` and `shift`, as the live suite shows; its Python client lacks them.
        rest = {key: value for key, value in body.items() if key not in ("truncate", "shift")}
        ollama.ChatRequest.model_validate(rest, extra="forbid")
        ollama.Options.model_validate(body["options"], extra="forbid")
        for message in body["messages"]:
            images = [{"value": image} for image in message.get("images", ())]
            ollama.Message.model_validate(message | {"images": images}, extra="forbid")
        return
    if api == "chat":
        from openai.types.chat.completion_create_params import CompletionCreateParams as kind
    elif api == "responses":
        from openai.types.responses.response_create_params import ResponseCreateParams as kind
    else:
        from anthropic.types.message_create_params import MessageCreateParams as kind
    assert _fits(body, kind), f"The {api} SDK's types do not allow {json.dumps(body, indent=1)}"


def _fits(value, kind):
    """Pydantic would check iterables lazily and let unknown keys pass."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return _fits(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, option) for option in arguments)
    if origin is typing.Literal:
        return any(value == option and type(value) is type(option) for option in arguments)
    if typing_extensions.is_typeddict(kind):
        hints = _hints(kind)
        required = {name for name, hint in hints.items() if typing.get_origin(hint) is typing.Required}
        return (
            isinstance(value, dict)
            and required <= value.keys() <= hints.keys()
            and all(_fits(item, hints[name]) for name, item in value.items())
        )
    if origin in (dict, collections.abc.Mapping):
        return isinstance(value, dict) and all(_fits(item, arguments[1]) for item in value.values())
    if origin is not None:
        return isinstance(value, list) and all(_fits(item, arguments[0]) for item in value)
    return kind in (object, typing.Any) or type(value) is kind or (kind is float and type(value) is int)


@cache
def _hints(kind):
    return typing_extensions.get_type_hints(kind, include_extras=True)
