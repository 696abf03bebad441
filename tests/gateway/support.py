"""A gateway on loopback, and the official SDKs as its clients."""

import json
import re
import subprocess
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

import uvicorn

from surefoot.gateway.server import listen
from tests.support.command import SUREFOOT
from tests.support.server import Raw, call, event

ANSWER = "The port is 8443."
READ = call("read_file", path="app.cfg")
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
QUESTION = [{"role": "user", "content": "Which port?"}]
CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages"


@contextmanager
def running(gateway):
    listener = listen("127.0.0.1", 0, has_key=False)
    listener.listen()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    server = uvicorn.Server(uvicorn.Config(gateway, http="h11", ws="none", lifespan="off", log_config=None))

    def run():
        with listener:  # Only this thread may close it, as the server uses it to the end.
            server.run([listener])

    threading.Thread(target=run, daemon=True).start()
    try:
        yield url
    finally:
        server.should_exit = True  # It ends by itself, and waiting would double the suite's time.


@contextmanager
def command(*arguments, **options):
    """`surefoot serve`, as a process with a `url`."""
    with subprocess.Popen(
        [*SUREFOOT, "serve", "--port", "0", *arguments], stderr=subprocess.PIPE, text=True, **options
    ) as process:
        try:
            seen = ""
            while not (port := re.search(r"Listening on \S+:(\d+)", seen)):
                line = process.stderr.readline()
                assert line, seen
                seen += line
            process.url = f"http://127.0.0.1:{port[1]}"
            yield process
        finally:
            process.terminate()


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def chunk(text=None, finish=None):
    return event({"model": "real", "choices": [{"delta": {"content": text}, "finish_reason": finish}]})


def paused(first, resume, rest=" Done."):
    """A stream that stops after `first` until `resume` is set. Without `rest` it then breaks off."""

    def pieces():
        yield chunk(first)
        if resume.wait(20) and rest:
            yield chunk(rest, "stop") + event("[DONE]")

    return lambda request: Raw(pieces())


def events(response):
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: {")]


@dataclass
class Reply:
    text: str
    reasoning: str
    calls: list
    reason: str
    tokens: tuple
    model: str
    history: list  # The reply and a result for each call, as this SDK's users send them back.


class OpenAIClient:
    def __init__(self, url, http, is_stream, key="client-key"):
        import openai

        self.sdk = openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, http_client=http)
        self.errors, self.is_stream = openai, is_stream

    def _arguments(self, messages, schema, options):
        tools = [{"type": "function", "function": {"name": "read_file", "parameters": schema}}]
        return {"model": "any", "messages": messages, **({"tools": tools} if schema else {}), **options}

    def texts(self, schema=SCHEMA):
        with self.sdk.chat.completions.create(**self._arguments(QUESTION, schema, {}), stream=True) as stream:
            yield from (c.choices[0].delta.content for c in stream if c.choices[0].delta.content)

    def ask(self, messages=QUESTION, schema=SCHEMA, **options):
        from openai.lib.streaming.chat import ChatCompletionStreamState
        from openai.types.chat import ChatCompletion, ChatCompletionChunk

        create, arguments = self.sdk.chat.completions.create, self._arguments(messages, schema, options)
        if self.is_stream:
            state = ChatCompletionStreamState()
            for piece in create(**arguments, stream=True, stream_options={"include_usage": True}):
                state.handle_chunk(ChatCompletionChunk.model_validate(piece.to_dict()))
            reply = state.current_completion_snapshot
        else:
            reply = ChatCompletion.model_validate(create(**arguments).to_dict())
        message = reply.choices[0].message
        calls = message.tool_calls or []
        results = [{"role": "tool", "tool_call_id": made.id, "content": "port = 8443"} for made in calls]
        return Reply(
            message.content or "",
            getattr(message, "reasoning_content", "").strip(),
            [(made.function.name, json.loads(made.function.arguments)) for made in calls],
            reply.choices[0].finish_reason,
            (reply.usage.prompt_tokens, reply.usage.completion_tokens),
            reply.model,
            [*messages, message.to_dict(), *results],
        )


class AnthropicClient:
    def __init__(self, url, http, is_stream, key="client-key"):
        import anthropic

        self.sdk = anthropic.Anthropic(base_url=url, api_key=key, max_retries=0, http_client=http)
        self.errors, self.is_stream = anthropic, is_stream

    def _arguments(self, messages, schema, options):
        tools = {"tools": [{"name": "read_file", "input_schema": schema}]} if schema else {}
        return {"model": "any", "max_tokens": 2000, "messages": messages, **tools, **options}

    def texts(self, schema=SCHEMA):
        with self.sdk.messages.stream(**self._arguments(QUESTION, schema, {})) as stream:
            yield from stream.text_stream

    def ask(self, messages=QUESTION, schema=SCHEMA, **options):
        from anthropic.types import Message

        arguments = self._arguments(messages, schema, options)
        if self.is_stream:
            with self.sdk.messages.stream(**arguments) as stream:
                reply = stream.get_final_message()
        else:
            reply = self.sdk.messages.create(**arguments)
        blocks = Message.model_validate(reply.to_dict()).to_dict()["content"]
        calls = [block for block in blocks if block["type"] == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": c["id"], "content": "port = 8443"} for c in calls]
        reasons = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length"}
        return Reply(
            "".join(block.get("text", "") for block in blocks),
            "".join(block.get("thinking", "") for block in blocks).strip(),
            [(made["name"], made["input"]) for made in calls],
            reasons.get(reply.stop_reason, reply.stop_reason),
            (reply.usage.input_tokens, reply.usage.output_tokens),
            reply.model,
            [
                *messages,
                {"role": "assistant", "content": blocks},
                {"role": "user", "content": results or "More."},
            ],
        )


def claude(*blocks, stop="end_turn", **extras):
    """A Messages reply, streamed if the request asks for that."""
    usage = {"input_tokens": 10, "output_tokens": 5, "service_tier": "standard"}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-real", **extras}

    def render(request):
        ending = {"stop_reason": stop, "stop_sequence": None}
        if not request.get("stream"):
            return Raw(head | ending | {"content": list(blocks), "usage": usage})
        values = [{"type": "message_start", "message": head | {"content": [], "usage": usage}}]
        for index, block in enumerate(blocks):
            start, deltas = _streamed(block)
            values.append({"type": "content_block_start", "index": index, "content_block": start})
            values += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            values.append({"type": "content_block_stop", "index": index})
        values.append({"type": "message_delta", "delta": ending, "usage": {"output_tokens": 5}})
        return Raw([event(value) for value in (*values, {"type": "message_stop"})])

    return render


def _streamed(block):
    deltas = [{"type": "citations_delta", "citation": citation} for citation in block.get("citations", ())]
    start = {name: value for name, value in block.items() if name != "citations"}
    for name in ("text", "thinking", "signature"):
        if value := block.get(name):
            size, start[name] = len(value) if name == "signature" else 4, ""
            deltas += [
                {"type": f"{name}_delta", name: value[i : i + size]} for i in range(0, len(value), size)
            ]
    if "input" in block:
        start["input"] = {}
        deltas.append({"type": "input_json_delta", "partial_json": json.dumps(block["input"])})
    return start, deltas
