"""Lets a background thread use the task's one socket to its supervisor, without taking anyone else's answers.

Airflow hands that socket to the task as its standard input, so every child process has it too: a virtualenv task sends
requests on it, and a command such as `ssh` reads whatever arrives. After `share`, only this process has the socket, and
its threads take turns. Children get a stand-in, whose requests take their turn as well.
"""

import os
import socket
import ssl
import threading
from contextlib import suppress
from typing import Any
from urllib.error import URLError
from urllib.parse import urljoin
from urllib.request import urlopen

from airflow import __version__ as airflow_version

from runlink.airflow._compat.internals import base_url, conf

_HEADER = 4
"""Each frame begins with its length, in this many bytes."""


def share(comms: Any) -> None:
    """`comms` is Airflow's end of the socket. There is no way back, since the process ends with its try."""
    turn, inherited, airflows_send = threading.RLock(), comms.socket, type(comms).send
    private, (ours, stand_in) = inherited.dup(), socket.socketpair()

    def send_in_turn(self: Any, *arguments: Any, **options: Any) -> Any:
        with turn:
            return airflows_send(self, *arguments, **options)

    def serve_children() -> None:
        with suppress(OSError, EOFError), ours:
            while True:
                request = _read_frame(ours)
                with turn:
                    _write_frame(private, *request)
                    answer = _read_frame(private)
                _write_frame(ours, *answer)

    def enter_fork() -> None:
        comms.socket = stand_in
        turn.release()

    threading.Thread(target=serve_children, name="runlink-channel", daemon=True).start()
    type(comms).send, comms.socket = send_in_turn, private
    os.dup2(stand_in.fileno(), inherited.detach())
    # A fork in mid-request would copy Airflow's own lock while it is held.
    os.register_at_fork(before=turn.acquire, after_in_parent=turn.release, after_in_child=enter_fork)


def require_api_server() -> None:
    """Before Airflow 3.3, a request that meets an outage of the API server ends the supervisor, and so the task."""
    if not airflow_version.startswith(("3.1.", "3.2.")):
        return
    api = conf.get("core", "execution_api_server_url", fallback=None) or f"{base_url()}/execution"
    try:
        urlopen(urljoin("http://localhost:8080", f"{api.rstrip('/')}/health"), timeout=5).close()
    except URLError as error:
        # Any answer but a server's error shows that it is up. Only the supervisor may know its certificate.
        if getattr(error, "code", 500) >= 500 and not isinstance(error.reason, ssl.SSLError):
            raise


def _read_frame(source: socket.socket) -> tuple[bytes, list[int]]:
    """A frame and the descriptors that come with it, as a log's does."""
    source.setblocking(True)
    header, descriptors, _, _ = socket.recv_fds(source, _HEADER, 1)
    header += _read(source, _HEADER - len(header))
    return header + _read(source, int.from_bytes(header)), descriptors


def _read(source: socket.socket, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (more := source.recv(min(size - len(data), 2**20))):
            raise EOFError
        data += more
    return bytes(data)


def _write_frame(target: socket.socket, frame: bytes, descriptors: list[int]) -> None:
    sent = socket.send_fds(target, [frame], descriptors) if descriptors else 0
    target.sendall(frame[sent:])
    for descriptor in descriptors:
        os.close(descriptor)
