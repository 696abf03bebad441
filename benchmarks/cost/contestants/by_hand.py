"""The loop that one would write with httpx2 alone: no validation, retry, log or limit."""

import inspect
import json

import httpx2

from benchmarks.cost.work import PROMPT, Run, Setup

PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
FUNCTION = {"name": "read_file", "description": "Read a text file.", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": FUNCTION}]


async def ask(client: httpx2.AsyncClient, body: dict) -> dict:
    response = await client.post("/chat/completions", json=body)
    return response.raise_for_status().json()["choices"][0]["message"]


async def ask_streamed(client: httpx2.AsyncClient, body: dict) -> dict:
    text, calls = [], {}
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    async with client.stream("POST", "/chat/completions", json=body) as response:
        async for line in response.raise_for_status().aiter_lines():
            if not line.startswith("data: ") or line == "data: [DONE]":
                continue
            for choice in json.loads(line[6:])["choices"]:
                if piece := choice["delta"].get("content"):
                    text.append(piece)
                for call in choice["delta"].get("tool_calls", ()):
                    if (known := calls.setdefault(call.pop("index"), call)) is not call:
                        known["function"]["arguments"] += call["function"]["arguments"]
    return {"role": "assistant", "content": "".join(text) or None, "tool_calls": list(calls.values())}


def loop(setup: Setup) -> Run:
    client = httpx2.AsyncClient(base_url=setup.url, timeout=600, limits=httpx2.Limits(max_connections=None))

    async def run() -> str:
        messages = [{"role": "user", "content": PROMPT}]
        while True:
            body = {"model": setup.model, "messages": messages, "tools": TOOLS}
            message = await (ask_streamed if setup.stream else ask)(client, body)
            if not message.get("tool_calls"):
                return message["content"]
            messages.append(message)
            for call in message["tool_calls"]:
                result = setup.tool(**json.loads(call["function"]["arguments"]))
                if inspect.isawaitable(result):
                    result = await result
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    return run
