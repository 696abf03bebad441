"""A relay on loopback between a client and a real server. It can lose an answer, or hold everything up."""

import socket
import threading
import time
from contextlib import suppress


class Relay:
    def __init__(self, server):
        self._server = server
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self._doomed = None
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.flowing, self.held = threading.Event(), threading.Event()
        self.flowing.set()
        self.lost = self.delay = 0

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *error):
        _cut(self._listener, *self._sockets)
        self.flowing.set()
        for end in (self._listener, *self._sockets):
            end.close()

    def url(self, url):
        return url.replace(self._server.address, self.address)

    def lose_answer(self, request, *, after=b"", then=lambda: None):
        """The next request that holds `request` arrives. Its answer, up to `after`, never does."""
        self._doomed = request, after, then

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self._server.port))
                self._sockets += client, server
                doom = []
                for target in (self._requests, self._answers):
                    threading.Thread(target=target, args=(client, server, doom), daemon=True).start()

    def _chunks(self, source):
        while data := source.recv(65536):
            if not self.flowing.is_set():
                self.held.set()
                self.flowing.wait()
            time.sleep(self.delay)
            yield data

    def _requests(self, client, server, doom):
        with suppress(OSError):
            for data in self._chunks(client):
                if self._doomed and self._doomed[0] in data:
                    doom[:], self._doomed = self._doomed[1:], None
                server.sendall(data)
        with suppress(OSError):
            server.shutdown(socket.SHUT_WR)

    def _answers(self, client, server, doom):
        with suppress(OSError):
            for data in self._chunks(server):
                if not doom:
                    client.sendall(data)
                elif doom[0] in data:
                    self.lost += 1
                    doom[1]()
                    break
        _cut(client, server)


def _cut(*sockets):
    for end in sockets:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
