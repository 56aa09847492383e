"""An OpenLineage receiver on loopback, with faults that a test scripts.

with Backend() as backend:
    monkeypatch.setenv("RUNLINK_TRANSPORT", backend.transport())
    backend.script = [500, Reply(429, {"Retry-After": "1"}), HANG]  # the next three POSTs
    backend.fault = lambda event: 503  # then every event, until it is None again
    backend.wait_for(6)
"""

import gzip
import json
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from dev.cluster import free_port

HANG = "hang"
"""Take the request, and answer only by closing the connection when the backend stops."""


class Reply(NamedTuple):
    status: int
    headers: dict | None = None
    body: bytes = b""


class Post(NamedTuple):
    path: str
    headers: dict
    events: list
    at: float


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


class Backend:
    """Refuses connections until `start`, and after `stop`. With `batches`, it has the spec's batch route too."""

    def __init__(self, *, batches=False):
        self.batches = batches
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.events, self.posts, self.script = [], [], []
        self.fault = None
        self._server = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def config(self, **more):
        return {"type": "http", "url": self.url, **more}

    def transport(self, **more):
        return json.dumps(self.config(**more))

    def wait_for(self, count):
        eventually(lambda: len(self.events) >= count)
        return self.events

    def start(self, tls=None):
        self._server = server = _Server(("127.0.0.1", self.port), _Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.backend, server.stopped, server.connections = self, threading.Event(), []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def stop(self):
        server, self._server = self._server, None
        if server:
            server.stopped.set()
            server.shutdown()
            server.server_close()
            for connection in server.connections:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def answer(self, post):
        self.posts.append(post)
        is_batch = "/batch" in post.path
        if is_batch and not self.batches:
            return 404
        if self.script:
            return self.script.pop(0)
        faults = [self.fault and self.fault(event) for event in post.events]
        if whole := next((fault for fault in faults if fault and not (is_batch and fault == 400)), None):
            return whole
        self.events += [event for event, fault in zip(post.events, faults, strict=True) if not fault]
        failed = [{"index": at, "reason": "Bad event.", "retriable": False} for at, fault in enumerate(faults) if fault]
        summary = {"received": len(faults), "successful": len(faults) - len(failed), "failed": len(failed)}
        report = {"status": "partial_success" if failed else "success", "summary": summary, "failed_events": failed}
        return Reply(200, body=json.dumps(report).encode()) if is_batch else 201


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # At the default, a client that opens many connections waits a second for some.


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.append(self.connection)
        with suppress(OSError):
            super().handle()

    def do_GET(self):
        self._reply(405 if self.server.backend.batches or "/batch" not in self.path else 404)

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        body = self.rfile.read(length)
        if len(body) < length:  # The sender was killed.
            return
        sent = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        post = Post(self.path, dict(self.headers), sent if isinstance(sent, list) else [sent], time.monotonic())
        self._reply(self.server.backend.answer(post))

    def _reply(self, reply):
        if reply == HANG:
            self.server.stopped.wait()
            self.close_connection = True
            return
        status, headers, body = Reply(reply) if isinstance(reply, int) else reply
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
