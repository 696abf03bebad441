"""A loopback relay in front of the server. It gives every contestant the same sampling, clock and count."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2

from surefoot.evaluation.attempt import Exchange


class Meter(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, root, limits, seconds):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.root, self.limits, self.exchanges = root, limits, []
        self.deadline = time.monotonic() + seconds
        self.is_late = False
        self.outage = None

    def forward(self, method, path, body=None):
        """The status and body of the server's reply. A refusal is a 400, which no client retries."""
        left = self.deadline - time.monotonic()
        try:
            if left > 0:
                with httpx2.Client(trust_env=False, timeout=left) as client:
                    reply = client.request(method, self.root + path, json=body)
                if reply.status_code == 503:
                    self.outage = "it is not ready"
                return reply.status_code, reply.content
        except httpx2.TimeoutException:
            pass
        except httpx2.TransportError as error:
            self.outage = str(error) or type(error).__name__
            return _refusal("The server is down.")
        self.is_late = True
        return _refusal("The task's time is up.")

    def chat(self, path, body):
        if len(self.exchanges) >= self.limits.max_steps:
            return _refusal("The task's model calls are used up.")
        body.pop("max_completion_tokens", None)
        body |= {"temperature": self.limits.temperature, "max_tokens": self.limits.max_tokens}
        tools = [("tools", json.dumps(body["tools"]))] if body.get("tools") else []
        exchange = Exchange(tools + [(message["role"], _text(message)) for message in body["messages"]])
        self.exchanges.append(exchange)
        status, content = self.forward("POST", path, body)
        if status == 200:
            reply = json.loads(content)
            exchange.reply = _text(reply["choices"][0]["message"])
            exchange.input_tokens = reply["usage"]["prompt_tokens"]
            exchange.output_tokens = reply["usage"]["completion_tokens"]
        else:
            exchange.reply = f"(HTTP {status}) {content.decode(errors='replace')}"
        return status, content


@contextmanager
def metered(root, limits, seconds):
    with Meter(root, limits, seconds) as meter:
        threading.Thread(target=meter.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield meter
        finally:
            meter.shutdown()


def _refusal(message):
    return 400, json.dumps({"error": {"message": message}}).encode()


def _text(message):
    content = message.get("content") or ""
    parts = [content] if isinstance(content, str) else [part.get("text", "") for part in content]
    calls = [call["function"] for call in message.get("tool_calls") or ()]
    return "\n".join(filter(None, parts + [f"(call) {call['name']} {call['arguments']}" for call in calls]))


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(*self.server.forward("GET", self.path))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self._send(*self.server.chat(self.path, body))

    def _send(self, status, content):
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass
