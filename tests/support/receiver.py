"""A real HTTP server on loopback that records what it is sent and answers as it is told.

with Receiver() as receiver:
    receiver.answer(Reply(503), Reply(429, headers={"Retry-After": "1"}))  # then 200 again
    ...point trainmon at receiver.url...
    first, second, third = receiver.wait_for(3)
"""

import contextlib
import json
import socket
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET_PATH = "/hook/T0PS3CRET"


@dataclass(frozen=True)
class Reply:
    status: int = 200
    body: str = "ok"
    headers: dict = field(default_factory=dict)
    hang: bool = False
    """Says nothing until the receiver goes down."""
    drip: bool = False
    """Sends a header that never ends, a byte at a time."""
    endless: bool = False
    """Gives no length for its body, and keeps the connection open."""


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: dict
    """Names are in lower case."""
    body: bytes
    at: float
    """By `time.monotonic()`."""
    reply: Reply

    @property
    def json(self):
        return json.loads(self.body)


class Receiver:
    def __init__(self, *, tls=None, up=True):
        """`tls` is a server's SSLContext. While down, it keeps its port and refuses connections."""
        self.requests = []
        self.default = Reply()
        """A Reply, or a function from a request's body to one."""
        self._replies = deque()
        self._arrived = threading.Condition()
        self._tls = tls
        self._server = None
        self._reserved = _bound_socket(0)
        self.port = self._reserved.getsockname()[1]
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.url = self.origin + SECRET_PATH
        if up:
            self.up()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.down()
        self._reserved.close()

    def up(self):
        server = _Server(("127.0.0.1", self.port), _Handler, bind_and_activate=False)
        server.socket.close()
        server.socket = _bound_socket(self.port)
        if self._tls:
            server.socket = self._tls.wrap_socket(server.socket, server_side=True)
        server.server_activate()
        server.record, server.closing = self._record, threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self._server = server

    def down(self):
        if server := self._server:
            self._server = None
            server.closing.set()
            server.shutdown()
            server.server_close()

    def answer(self, *replies):
        """Queues the replies to the next requests."""
        self._replies.extend(replies)

    def wait_for(self, count=1, *, where=lambda request: True, timeout=30):
        """Returns the matching requests, once there are at least that many."""

        def matching():
            return [request for request in self.requests if where(request)]

        with self._arrived:
            arrived = self._arrived.wait_for(lambda: len(matching()) >= count, timeout)
            assert arrived, f"wanted {count} requests, got {[r.body[:200] for r in self.requests]}"
            return matching()

    def _record(self, method, path, headers, body):
        with self._arrived:
            reply = self._replies.popleft() if self._replies else self.default
            if callable(reply):
                reply = reply(body)
            self.requests.append(Request(method, path, headers, body, time.monotonic(), reply))
            self._arrived.notify_all()
        return reply


def _bound_socket(port):
    bound = socket.socket()
    # Set after a bind to port 0, which could otherwise pick another receiver's port.
    if port == 0:
        bound.bind(("127.0.0.1", 0))
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if port != 0:
        bound.bind(("127.0.0.1", port))
    return bound


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            return  # The sender was stopped in mid-request, so nothing has arrived.
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.record(self.command, self.path, headers, body)
        with contextlib.suppress(OSError):  # The sender may have given up.
            self._send(reply)

    do_GET = do_POST  # noqa: N815

    def _send(self, reply):
        if reply.hang:
            self.server.closing.wait()
        elif reply.endless:
            self.wfile.write(f"HTTP/1.1 {reply.status} Said\r\n\r\n{reply.body}".encode())
            self.server.closing.wait()
        elif reply.drip:
            self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
            while not self.server.closing.wait(0.05):
                self.wfile.write(b"z")
        else:
            body = b"" if reply.status == 204 else reply.body.encode()
            self.send_response(reply.status)
            for name, value in {"Content-Length": len(body), **reply.headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
