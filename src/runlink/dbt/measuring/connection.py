"""Queries over dbt's own connection: talks to the plugin, in a dbt that it starts or is given."""

import itertools
import signal
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any, Self

import msgspec

from runlink.dbt.outcomes import without_colours
from runlink.dbt.plugin import MEASURE, with_plugin
from runlink.dbt.running.command import Command
from runlink.dbt.running.process import signal_group, start
from runlink.measure.reader import Metadata, NotRead

CLOSING_SECONDS = 2.0
"""How long dbt gets to cancel its queries, before it is killed."""

_MAX_STARTS = 3
_HELLO = 0
_QUIET = {"LOG_LEVEL": "error", "LOG_FORMAT": "text", "LOG_LEVEL_FILE": "none", "SEND_ANONYMOUS_USAGE_STATS": "false"}


class _Message(msgspec.Struct):
    id: int = _HELLO
    answer: Any = None
    error: str | None = None


class Channel:
    """The pipes to and from the plugin."""

    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        self._requests = requests
        self._replies = replies
        self.hello: Future[Any] = Future()
        self.has_ended = False
        self._waiting = {_HELLO: self.hello}
        self._numbers = itertools.count(_HELLO + 1)
        self._lock = threading.Lock()
        threading.Thread(target=self._listen, name="runlink-measure", daemon=True).start()

    def ask(self, what: str, arguments: Sequence[Any]) -> tuple[int, Future[Any]]:
        reply: Future[Any] = Future()
        with self._lock:
            if self.has_ended:
                raise NotRead("unreadable", "dbt has ended.")
            number = next(self._numbers)
            self._waiting[number] = reply
        self.send(id=number, ask=what, arguments=arguments)
        return number, reply

    def send(self, **request: Any) -> None:
        with suppress(OSError, ValueError):  # `_listen` fails what is waiting.
            self._requests.write(msgspec.json.encode(request) + b"\n")
            self._requests.flush()

    def close(self) -> None:
        """A dbt that someone else started stays open for the next `Connection`."""

    def _listen(self) -> None:
        said: deque[str] = deque(maxlen=3)
        with self._replies as lines:
            for line in lines:
                try:
                    message = msgspec.json.decode(line.partition(b"runlink:")[2], type=_Message)
                except (msgspec.DecodeError, UnicodeDecodeError):
                    said += filter(None, [without_colours(line.decode(errors="replace")).strip()])
                    continue
                if (reply := self._waiting.pop(message.id, None)) and message.error:
                    reply.set_exception(NotRead("unreadable", message.error))
                elif reply:
                    reply.set_result(message.answer)
        with self._lock:
            self.has_ended = True
        for reply in self._waiting.values():
            reply.set_exception(NotRead("unreadable", f"dbt ended without answering. {' '.join(said)}"))


class _Process(Channel):
    def __init__(self, dbt: Command) -> None:
        """The command is `parse`, which is all that a dbt does if it fails to load the plugin."""
        self._scratch = tempfile.TemporaryDirectory(prefix="runlink-measure-")
        ours = _QUIET | {"TARGET_PATH": self._scratch.name, "LOG_PATH": self._scratch.name}
        env = {name: value for name, value in dbt.env.items() if name.removeprefix("DBT_ENGINE_") not in ours}
        env |= {f"DBT_{name}": value for name, value in ours.items()}
        self._popen = start(replace(dbt, env=env | with_plugin(env, MEASURE)), stdin=subprocess.PIPE)
        assert self._popen.stdin is not None and self._popen.stdout is not None
        super().__init__(self._popen.stdin, self._popen.stdout)

    def close(self) -> None:
        if self.hello.done():
            threading.Thread(target=self._close_input, daemon=True).start()  # It blocks if dbt has stopped reading.
            with suppress(subprocess.TimeoutExpired):
                self._popen.wait(CLOSING_SECONDS)
        signal_group(self._popen, signal.SIGKILL)
        self._popen.wait()
        self._close_input()
        self._scratch.cleanup()

    def _close_input(self) -> None:
        with suppress(OSError):
            self._requests.close()


class Connection:
    """A `measure.reader.Reader`. If dbt dies, as when memory runs out, another takes the tables that are left."""

    def __init__(self, dbt: Command | Channel, is_stopped: Callable[[], bool]) -> None:
        self._dbt = dbt
        self._is_stopped = is_stopped
        self._processes: list[Channel] = []
        self._lock = threading.Lock()
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_closed = True
        for process in self._processes:
            process.close()

    def start(self) -> None:
        self._processes.append(self._dbt if isinstance(self._dbt, Channel) else _Process(self._dbt))

    def threads(self, seconds: float) -> int:
        """Waits for dbt to start, and returns how many queries its profile allows at once."""
        return int(self._wait(self._processes[0].hello, time.monotonic() + seconds))

    def types(self, sql: str, seconds: float) -> dict[str, str]:
        # PostgreSQL's driver gives only a number for these, which changes when the type is made again.
        types: dict[str, str] = self._ask("types", seconds, sql)
        return {name: "USER-DEFINED" if kind.startswith("unknown type") else kind for name, kind in types.items()}

    def rows(self, sql: str, seconds: float) -> list[list[Any]]:
        return list(self._ask("rows", seconds, sql))

    def metadata(self, relation: str, seconds: float) -> Metadata | None:
        found = self._ask("metadata", seconds, relation)
        return Metadata(**found) if found else None

    def price(self, sql: str, seconds: float) -> int | None:
        price: int | None = self._ask("price", seconds, sql)
        return price

    def capped_rows(self, sql: str, cap: int, seconds: float) -> tuple[list[list[Any]], int | None]:
        rows, billed = self._ask("capped_rows", seconds, sql, cap)
        return rows, billed

    def _ask(self, what: str, seconds: float, *arguments: Any) -> Any:
        limit = time.monotonic() + seconds
        with self._lock:
            if self._is_closed or self._is_stopped():
                raise NotRead("time")
            if self._processes[-1].has_ended and len(self._processes) < _MAX_STARTS:
                self.start()
            process = self._processes[-1]
        self._wait(process.hello, limit)
        number, reply = process.ask(what, arguments)
        try:
            return self._wait(reply, limit)
        finally:
            if not reply.done():
                process.send(id=number, ask="cancel")

    def _wait(self, reply: Future[Any], limit: float) -> Any:
        while not reply.done():
            if (left := limit - time.monotonic()) <= 0 or self._is_stopped():
                raise NotRead("time")
            wait([reply], min(left, 0.1))
        return reply.result()
