"""What the gateway costs on loopback, beside forge-guardrails' proxy: python benchmarks/gateway.py

Run it in the environment of `make test-peers`. Forge needs Python 3.12, and is left out without it.
The model is a Chat Completions server that answers at once, in a process of its own. Each proxy runs with
its defaults, and translates the other protocols for it. Forge does not serve Responses.

latency      One request at a time, direct and through each proxy by turns, in each protocol. "Added" is the
             difference of the medians. CPU is the proxy's own, and suffers less from a busy machine.
routing      The CPU that Starlette's router, CORS, request and response add to a bare ASGI application.
concurrency  The model holds every stream half way until all are open. Each word names its request.
memory       Resident size under a mix of requests that all differ, some with a schema never seen before.
"""

import argparse
import asyncio
import importlib.util
import json
import os
import platform
import re
import resource
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from statistics import median

import psutil

MAX_ADDED_MS = 3
MAX_GROWTH = 0.05  # Of the resident size after the first fifth of the requests.
WORDS = 40  # In an answer, and so chunks in its stream.
WARM_UP = 15  # Requests that are not timed.
HOLD_SECONDS = 20  # For a proxy that never opens all the streams at once.
PARTS = ("latency", "routing", "concurrency", "memory")
PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
ENDS = {"chat": b"data: [DONE]", "messages": b"message_stop", "responses": b"response.completed"}


def request(tag, *, reply, stream, steps=5, field="path", protocol="chat"):
    """An agent's request: five tools, and steps with results of 1 kB. The tag chooses the reply."""
    properties = {field: {"type": "string"}, "path": {"type": "string"}, "limit": {"type": "integer"}}
    schema = {"type": "object", "properties": properties, "required": ["path"]}
    tools = [{"name": f"tool_{n}", "description": "Look it up."} for n in range(5 if steps else 0)]
    results = {f"c{step}": f"Line {step} of {tag}. ".ljust(1000, "x") for step in range(steps)}
    write = {"chat": _chat, "messages": _messages, "responses": _responses}[protocol]
    body = write([{"role": "user", "content": f"<{reply} {tag}>"}], results, tools, schema)
    data = json.dumps({"model": "m", "stream": stream} | {k: v for k, v in body.items() if v}).encode()
    head = f"POST {PATHS[protocol]} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    return head.encode() + b"content-length: %d\r\n\r\n%s" % (len(data), data)


def _chat(messages, results, tools, schema):
    for call_id, result in results.items():
        messages.append({"role": "assistant", "content": None, "tool_calls": [_call(call_id, "a")]})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
    return {
        "messages": [{"role": "system", "content": "Be brief."}, *messages],
        "tools": [{"type": "function", "function": tool | {"parameters": schema}} for tool in tools],
    }


def _messages(messages, results, tools, schema):
    for call_id, result in results.items():
        made = {"type": "tool_use", "id": call_id, "name": "tool_0", "input": {"path": "a"}}
        answered = {"type": "tool_result", "tool_use_id": call_id, "content": result}
        messages += [{"role": "assistant", "content": [made]}, {"role": "user", "content": [answered]}]
    tools = [tool | {"input_schema": schema} for tool in tools]
    return {"system": "Be brief.", "max_tokens": 1000, "messages": messages, "tools": tools}


def _responses(items, results, tools, schema):
    for call_id, result in results.items():
        items.append({"type": "function_call", "call_id": call_id} | _call(call_id, "a")["function"])
        items.append({"type": "function_call_output", "call_id": call_id, "output": result})
    tools = [tool | {"type": "function", "parameters": schema} for tool in tools]
    return {"instructions": "Be brief.", "input": items, "tools": tools}


def _said(protocol, value):
    """The text, or the call's arguments, in a whole reply or in one event of a stream."""
    if protocol == "chat":
        for message in (choice.get("delta") or choice.get("message") or {} for choice in value["choices"]):
            yield message.get("content") or ""
            yield from (call["function"].get("arguments", "") for call in message.get("tool_calls") or ())
    elif protocol == "messages":
        for block in value.get("content") or [value.get("delta", {})]:
            text = block.get("text") or block.get("partial_json") or ""
            yield json.dumps(block["input"]) if "input" in block else text
    else:
        yield value.get("delta", "")
        for item in value.get("output", ()):
            yield item.get("arguments") or "".join(part["text"] for part in item["content"])


def _call(call_id, path):
    function = {"name": "tool_0", "arguments": json.dumps({"path": path})}
    return {"id": call_id, "type": "function", "function": function}


def _words(tag):
    return [f" {tag}w{number}" if number else tag for number in range(WORDS)]


async def _read_message(reader):
    """The head and the body of an HTTP message. A general client would cost more than what is measured."""
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    if length := re.search(rb"content-length: *(\d+)", head):
        return head, await reader.readexactly(int(length[1]))
    if b"chunked" not in head:
        return head, await reader.read() if head.startswith(b"http/") else b""
    pieces = []
    while size := int(await reader.readline(), 16):
        pieces.append((await reader.readexactly(size + 2))[:-2])
    await reader.readline()
    return head, b"".join(pieces)


class Model:
    def __init__(self, streams):
        self.streams, self.held, self.peak, self.gate = streams, 0, 0, asyncio.Event()

    async def serve(self, port):
        await (await asyncio.start_server(self.talk, "127.0.0.1", port, backlog=4096)).serve_forever()

    async def talk(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head, body = await _read_message(reader)
                if asked := re.search(rb"<(call|text|held) (\w+)>", body):
                    is_stream = bool(re.search(rb'"stream": ?true', body))
                    await self.answer(writer, asked[1].decode(), asked[2].decode(), is_stream)
                elif head.startswith(b"get /peak"):
                    self.send(writer, {"peak": self.peak})
                    self.peak, self.gate = 0, asyncio.Event()
                else:
                    self.send(writer, {}, b"404 Not Found")
        writer.close()

    def send(self, writer, value, status=b"200 OK"):
        data = json.dumps(value).encode()
        head = b"HTTP/1.1 %s\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
        writer.write(head % (status, len(data)) + data)

    async def hold(self):
        self.held += 1
        self.peak = max(self.peak, self.held)
        with suppress(TimeoutError):
            if self.held < self.streams:
                await asyncio.wait_for(self.gate.wait(), HOLD_SECONDS)
        self.gate.set()
        self.held -= 1

    async def answer(self, writer, kind, tag, is_stream):
        head = {"id": tag, "created": 1, "model": "m"}
        usage = {"usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}}
        deltas, reason = [{"content": word} for word in _words(tag)], "stop"
        message = {"content": "".join(_words(tag))}
        if kind == "call":
            message, reason = {"content": None, "tool_calls": [_call(tag, tag) | {"index": 0}]}, "tool_calls"
            deltas = [message]
        if not is_stream:
            if kind == "held":
                await self.hold()
            choice = {"index": 0, "message": {"role": "assistant"} | message, "finish_reason": reason}
            return self.send(writer, head | usage | {"object": "chat.completion", "choices": [choice]})
        choices = [
            *({"delta": d, "finish_reason": None} for d in deltas),
            {"delta": {}, "finish_reason": reason},
        ]
        values = [*({"choices": [{"index": 0} | choice]} for choice in choices), {"choices": []} | usage]
        events = [*(json.dumps(head | {"object": "chat.completion.chunk"} | v) for v in values), "[DONE]"]
        frames = [b"%x\r\ndata: %s\n\n\r\n" % (len(event) + 8, event.encode()) for event in events]
        start = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
        if kind != "held":
            return writer.write(b"".join([start, *frames, b"0\r\n\r\n"]))
        for number, frame in enumerate([start, *frames, b"0\r\n\r\n"]):
            writer.write(frame)
            await (self.hold() if number == WORDS // 2 else asyncio.sleep(0.005))
        return None


class Client:
    """One connection, which is opened again if the server closes it. Connecting is not timed."""

    def __init__(self, process):
        self.port, self.reader, self.writer = process.port, None, None
        self.hangs_up = "forge.proxy" in process.args  # It does so after a stream, without saying.

    async def send(self, data):
        is_reused = self.writer is not None
        if not is_reused:
            self.reader, self.writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.began = time.perf_counter()
        try:
            self.writer.write(data)
            head, body = await _read_message(self.reader)
        except (asyncio.IncompleteReadError, ConnectionError):
            if not (is_reused and self.hangs_up):
                raise
            self.close()
            return await self.send(data)
        if b"connection: close" in head:
            self.close()
        if not head.startswith(b"http/1.1 200"):
            raise ConnectionError(f"{head.splitlines()[0]} {body[:200]}")
        return body

    async def ask(self, tag, **shape):
        """The seconds that it took, and whether the reply is the one to this request."""
        body = await self.send(request(tag, **shape))
        seconds = time.perf_counter() - self.began
        protocol = shape.get("protocol", "chat")
        if shape["stream"] and ENDS[protocol] not in body.rstrip().rpartition(b"\n\n")[2]:
            raise ConnectionError(f"The stream did not end well: {body[-200:]}")
        values = map(json.loads, re.findall(rb"(?m)^data: (\{.*)", body) if shape["stream"] else [body])
        text = "".join(piece for value in values for piece in _said(protocol, value))
        if shape["reply"] == "call":
            return seconds, json.loads(text or "{}") == {"path": tag}
        return seconds, text == "".join(_words(tag))

    def close(self):
        if self.writer:
            self.writer.close()
        self.writer = None


@contextmanager
def started(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, *arguments, "--port", str(port)]
    environment = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen(command, env=environment, **quiet) as process:
        try:
            deadline = time.monotonic() + 120
            while not _is_open(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"This did not start: {' '.join(command)}")
                time.sleep(0.1)
            process.port = port
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _cpu(process):
    return sum(process.cpu_times()[:2])


def _verdict(name, is_met, goal="goal"):
    return "" if name != "surefoot" else f"  {goal}: {'met' if is_met else 'MISSED'}"


async def latency(model, proxies, options):
    cases = {
        "a tool call": {"reply": "call", "stream": False},
        "a tool call, streamed": {"reply": "call", "stream": True},
        "an answer, no tools": {"reply": "text", "stream": False, "steps": 0},
        f"an answer, no tools, streamed in {WORDS} chunks": {"reply": "text", "stream": True, "steps": 0},
        "an answer after calls": {"reply": "text", "stream": False},
        f"an answer after calls, streamed in {WORDS} chunks": {"reply": "text", "stream": True},
    }
    for protocol, (title, shape) in product(options.protocol or PATHS, cases.items()):
        serving = {name: p for name, p in proxies.items() if (name, protocol) != ("forge", "responses")}
        clients = {name: Client(process) for name, process in {"direct": model, **serving}.items()}
        times = {name: [] for name in clients}
        for number in range(-WARM_UP, options.samples):
            if number == 0:
                before = {name: _cpu(process) for name, process in serving.items()}
            for name, client in clients.items():
                spoken = "chat" if name == "direct" else protocol
                seconds, is_right = await client.ask(f"r{number + WARM_UP}", protocol=spoken, **shape)
                assert is_right, f"{name} changed {title}"
                times[name] += [seconds * 1000] * (number >= 0)
        direct = median(times["direct"])
        added = {name: median(times[name]) - direct for name in serving}
        print(f"{protocol}, {title}: direct {direct:.2f} ms")
        for name, process in serving.items():
            line = f"  {name:9} added {added[name]:5.2f} ms, "
            line += f"CPU {(_cpu(process) - before[name]) / options.samples * 1000:5.2f} ms"
            line += _verdict(name, added[name] <= MAX_ADDED_MS, f"{MAX_ADDED_MS} ms")
            print(line + (_verdict(name, added[name] <= added["forge"], "forge") if "forge" in added else ""))
        for client in clients.values():
            client.close()


async def routing(options):
    from starlette.middleware.cors import CORSMiddleware
    from starlette.requests import Request
    from starlette.responses import Response
    from starlette.routing import Route, Router

    from surefoot.gateway.app import ROUTES

    async def bare(scope, receive, send):
        await receive()
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": b"{}"})

    async def endpoint(request: Request):
        await request.body()
        return Response(b"{}", media_type="application/json")

    async def receive():
        return {"type": "http.request", "body": b"{}"}

    async def send(message):
        assert message.get("status", 200) == 200

    router = Router([Route(path, endpoint, methods=["POST"]) for path in ROUTES])
    scope = {"type": "http", "method": "POST", "path": PATHS["responses"], "headers": [(b"origin", b"a://b")]}
    spent, count = [], 10 * options.samples
    for app in (bare, CORSMiddleware(router, allow_origins=["a://b"])):
        began = time.process_time()
        for _ in range(count):
            await app(dict(scope), receive, send)
        spent.append((time.process_time() - began) / count * 1000)
    print(f"Starlette adds {spent[1] - spent[0]:.3f} ms of CPU to a request")


async def concurrency(model, proxies, options):
    print(f"{options.streams} streams at once:")
    for name, process in proxies.items():
        clients, before = [Client(process) for _ in range(options.streams)], _cpu(process)
        asked = [c.ask(f"s{n}", reply="held", stream=True, steps=0) for n, c in enumerate(clients)]
        results = await asyncio.gather(*(asyncio.wait_for(one, 180) for one in asked), return_exceptions=True)
        errors = sum(isinstance(result, Exception) for result in results)
        wrong = sum(isinstance(result, tuple) and not result[1] for result in results)
        clients.append(Client(model))
        peak = json.loads(await clients[-1].send(b"GET /peak HTTP/1.1\r\n\r\n"))["peak"]
        verdict = _verdict(name, not errors + wrong and peak == options.streams)
        print(
            f"  {name:9} {errors} errors, {wrong} wrong replies, {peak} open at the model at once, "
            f"CPU {_cpu(process) - before:.1f} s{verdict}"
        )
        for client in clients:
            client.close()


async def _work(process, numbers):
    client = Client(process)
    for number in numbers:
        shape = {"reply": "call", "field": "path" if number % 25 else f"field{number}"}
        shape = {"reply": "text", "steps": 0} if number % 4 == 3 else shape
        _, is_right = await client.ask(f"m{number}", stream=number % 3 == 0, **shape)
        assert is_right, f"the reply to request {number} is wrong"
    client.close()


async def memory(model, proxies, options):
    fifth = options.requests // 5
    print(f"resident MiB after every {fifth:,} of {5 * fifth:,} requests:")
    for name, process in proxies.items():
        sizes = []
        for start in range(0, 5 * fifth, fifth):
            numbers = iter(range(start, start + fifth))
            await asyncio.gather(*(_work(process, numbers) for _ in range(8)))
            sizes.append(process.memory_info().rss / 2**20)
        growth = sizes[-1] / sizes[0] - 1
        shown = ", ".join(f"{size:.1f}" for size in sizes)
        print(f"  {name:9} {shown} ({growth:+.1%}){_verdict(name, growth <= MAX_GROWTH)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--protocol", choices=PATHS, action="append", help="for the latency")
    parser.add_argument("--quick", action="store_true", help="only latency and routing, with 80 samples")
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--streams", type=int, default=500)
    parser.add_argument("--requests", type=int, default=50_000)
    parser.add_argument("--no-forge", action="store_true")
    parser.add_argument("--port", type=int, help="be the model, on this port")
    options = parser.parse_args()
    if options.quick:
        options.only, options.samples = options.only or PARTS[:2], min(options.samples, 80)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(soft, 4 * options.streams + 256)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard > 0 else wanted, hard))
    if options.port:
        return asyncio.run(Model(options.streams).serve(options.port))
    sys.stdout.reconfigure(line_buffering=True)
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    has_forge = importlib.util.find_spec("forge") and not options.no_forge
    if not has_forge:
        print("forge-guardrails is left out.")
    for part in options.only or PARTS:
        if part == "routing":
            asyncio.run(routing(options))
            continue
        with ExitStack() as stack:  # New processes, so that no part inherits another's heap.
            model = stack.enter_context(started(__file__, "--streams", str(options.streams)))
            url = f"http://127.0.0.1:{model.port}/v1"
            commands = {"surefoot": ["surefoot", "serve", "--model", "m", "--base-url", url]}
            if has_forge:
                commands["forge"] = ["forge.proxy", "--backend", "openai", "--backend-url", url]
            proxies = {name: stack.enter_context(started("-m", *words)) for name, words in commands.items()}
            asyncio.run(globals()[part](model, proxies, options))
    return None


if __name__ == "__main__":
    main()
