"""A scripted model server on loopback. It speaks Chat Completions, and sends other bytes through `Raw`."""

import json
import sys
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Raw:
    """A response as is. A body that is an iterator is sent piece by piece, and may block between pieces."""

    body: bytes | str | dict | Iterable[bytes | str] = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Chat:
    """A Chat Completions reply, streamed if the request asks for that. Calls are (name, arguments) pairs."""

    text: str | None = None
    calls: list = field(default_factory=list)
    finish: str | None = None

    def render(self, request, number):
        calls = [
            {
                "id": f"call_{number}_{index}",
                "type": "function",
                "function": {"name": name, "arguments": raw if isinstance(raw, str) else json.dumps(raw)},
            }
            for index, (name, raw) in enumerate(self.calls)
        ]
        finish = self.finish or ("tool_calls" if calls else "stop")
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
        head = {"id": f"reply_{number}", "created": 1, "model": request["model"]}
        if not request.get("stream"):
            message = {"role": "assistant", "content": self.text, **({"tool_calls": calls} if calls else {})}
            choice = {"index": 0, "message": message, "finish_reason": finish}
            return Raw(head | {"object": "chat.completion", "choices": [choice], "usage": usage})
        deltas = [{"role": "assistant"}, *({"content": piece} for piece in _pieces(self.text or ""))]
        for index, call in enumerate(calls):
            opening = call | {"index": index, "function": call["function"] | {"arguments": ""}}
            rest = [
                {"index": index, "function": {"arguments": p}} for p in _pieces(call["function"]["arguments"])
            ]
            deltas += [{"tool_calls": [piece]} for piece in (opening, *rest)]
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        choices.append({"index": 0, "delta": {}, "finish_reason": finish})
        chunks = [*({"choices": [choice]} for choice in choices), {"choices": [], "usage": usage}]
        return sse(*(head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks), "[DONE]")


def call(name, /, **arguments):
    return Chat(calls=[(name, arguments)])


def error(status, message, *, code=None, headers=None):
    return Raw({"error": {"message": message, "code": code}}, status, headers or {})


def event(value):
    return f"data: {value if isinstance(value, str) else json.dumps(value)}\n\n"


def sse(*values):
    return Raw([event(value) for value in values], headers={"content-type": "text/event-stream"})


def _pieces(text, size=5):
    return [text[start : start + size] for start in range(0, len(text), size)]


class ModelServer(ThreadingHTTPServer):
    """Answers POSTs from `script` in order, and repeats its last item. `routes` answer fixed paths instead.

    An item is text, a `Chat`, a `Raw`, or a function from the request's body to one of those.
    `requests` holds the bodies that reached the script, and `headers` and `paths` the rest of them.
    """

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, *script, routes=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.routes = script, routes or {}
        self.requests, self.headers, self.paths = [], [], []
        self.root = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.root}/v1"
        self.closing = threading.Event()  # A reply that stalls waits for this.
        self.lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._send(self.server.routes.get(self.path, Raw("Not found", 404)))

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path in server.routes:
            return self.do_GET()
        with server.lock:
            number = len(server.requests)
            server.requests.append(body)
            server.headers.append({name.lower(): value for name, value in self.headers.items()})
            server.paths.append(self.path)
        reply = server.script[min(number, len(server.script) - 1)]
        reply = reply(body) if callable(reply) else reply
        reply = Chat(reply) if isinstance(reply, str) else reply
        self._send(reply.render(body, number) if isinstance(reply, Chat) else reply)

    def _send(self, reply):
        body = json.dumps(reply.body) if isinstance(reply.body, dict) else reply.body
        self.send_response(reply.status)
        for name, value in {"content-type": "application/json", **reply.headers}.items():
            self.send_header(name, value)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for piece in [body] if isinstance(body, str | bytes) else body:
            if data := piece.encode() if isinstance(piece, str) else piece:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *arguments):
        pass
