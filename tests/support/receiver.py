"""A webhook on loopback that keeps the alerts that it is sent."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.received = []
        self.refusing = set()

    def url(self, channel):
        return f"json://{self.address}/{channel}"

    def take(self):
        """Each channel and JSON body since the last call."""
        taken, self.received = self.received, []
        return taken


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        channel, body = self.path.strip("/"), json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        refused = channel in self.server.refusing
        if not refused:
            self.server.received.append((channel, body))
        reply = b"ok" if channel.startswith("slack") else b'{"requestId": "request-1"}'
        self.send_response(503 if refused else 200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


@contextmanager
def running_receiver():
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.01,), daemon=True).start()
        yield receiver
        receiver.shutdown()
