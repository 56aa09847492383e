"""Answers Runlink's queries over dbt's own connection, one JSON line for each."""

from __future__ import annotations

import contextvars
import json
import queue
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from .reads import BigQueryReads, Reads

_MAX_THREADS = 16


class Server:
    def __init__(self, adapter: Any, threads: int, write: Callable[[str], None]) -> None:
        self._write = write
        self._adapter = adapter
        self._reads = BigQueryReads(adapter) if adapter.type() == "bigquery" else Reads(adapter)
        self._requests: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._wanted: set[int] = set()
        self._running: dict[int, Any] = {}
        self._output = threading.Lock()
        self._workers = [_thread(self._work) for _ in range(max(1, min(threads, _MAX_THREADS)))]

    def serve(self, requests: Iterable[str]) -> None:
        """Until the requests end, which they do however Runlink ends."""
        for worker in self._workers:
            worker.start()
        self._say({"answer": len(self._workers)})
        for line in requests:
            request = json.loads(line)
            if request["ask"] == "cancel":
                self._wanted.discard(request["id"])
                _thread(self._cancel, request["id"]).start()
            else:
                self._wanted.add(request["id"])
                self._requests.put(request)
        self._wanted.clear()
        if self._running:
            with suppress(Exception), self._adapter.connection_named("runlink"):
                self._adapter.cancel_open_connections()
        for _ in self._workers:
            self._requests.put(None)
        for worker in self._workers:
            worker.join(0.5)

    def _work(self) -> None:
        """An error or a cancellation may have broken the connection, so the next request gets a new one."""
        is_open = True
        while is_open:
            with suppress(Exception), self._adapter.connection_named("runlink"):
                while (request := self._requests.get()) and self._reply(request):
                    pass
                is_open = request is not None

    def _reply(self, request: dict[str, Any]) -> bool:
        """Whether it went well."""
        number = request["id"]
        connection = self._running[number] = self._adapter.connections.get_thread_connection()
        try:
            if number in self._wanted:
                answer = getattr(self._reads, request["ask"])(*request["arguments"])
                # Such a driver has begun a transaction, whose locks would hold up the next build of the table.
                if getattr(connection.handle, "autocommit", None) is False:
                    connection.handle.rollback()
                self._say({"id": number, "answer": answer})
        except Exception as error:  # noqa: BLE001  Each driver has errors of its own.
            self._say({"id": number, "error": str(error) or repr(error)})
            return False
        finally:
            del self._running[number]
        return number in self._wanted

    def _cancel(self, number: int) -> None:
        """An adapter that cannot cancel one query has it cancelled at the end."""
        with suppress(Exception), self._adapter.connection_named("runlink"):
            self._reads.cancel(self._running[number])

    def _say(self, message: dict[str, Any]) -> None:
        line = json.dumps(message, default=_plain)
        with self._output, suppress(OSError):
            self._write(f"\nrunlink:{line}\n")


def _thread(work: Callable[..., None], *arguments: object) -> threading.Thread:
    """dbt keeps its environment in context variables, and a project's query comment may read it."""
    return threading.Thread(target=contextvars.copy_context().run, args=[work, *arguments], daemon=True)


def _plain(value: object) -> int | str:
    """A driver may give a count as `20.0`."""
    if isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value():
        return int(value)
    return str(value)
