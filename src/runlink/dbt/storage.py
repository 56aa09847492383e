"""The place where artifacts are kept: any fsspec URL. No call to it can hang."""

import logging
import re
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from runlink.core.disk import lack_of_room
from runlink.core.errors import RunlinkError
from runlink.core.redaction import redact, without_credentials
from runlink.core.times import as_utc

log = logging.getLogger(__name__)

T = TypeVar("T")
Connect = Callable[[str], tuple[Any, str]]
"""From a URL to an fsspec file system and a path in it."""

LEFT_FOR_TASK = "RUNLINK_LEFT_FOR_TASK"
"""Names a folder for artifacts that only the task's own process can upload, since that takes an Airflow connection."""
SECONDS = 30.0
"""For one call with its retries, plus one for each megabyte written."""
_REMOVAL_SECONDS = 3600
_PAUSES = (0.5, 2.0)


def plain_fsspec(url: str) -> tuple[Any, str]:
    from fsspec.core import url_to_fs

    filesystem, path = url_to_fs(url)
    return filesystem, path


class Storage:
    def __init__(self, url: str, connect: Connect = plain_fsspec) -> None:
        self._url = (url if "://" in url else f"file://{Path(url).expanduser().absolute()}").rstrip("/")
        self._connect = connect
        self._is_silent = False

    def url_of(self, name: str) -> str:
        """Without credentials."""
        return without_credentials(f"{self._url.partition('?')[0]}/{name}")

    def read(self, name: str) -> bytes | None:
        """None when there is no such file."""

        def get(filesystem: Any, root: str) -> bytes | None:
            try:
                return bytes(filesystem.cat_file(f"{root}/{name}"))
            except (FileNotFoundError, NotADirectoryError):
                return None

        return self._call(get, f"read {self.url_of(name)}", SECONDS)

    def write(self, files: Mapping[str, bytes]) -> None:
        size = sum(map(len, files.values()))

        def put(filesystem: Any, root: str) -> None:
            if "file" in filesystem.protocol and (lack := lack_of_room(Path(root), size)):
                raise RunlinkError(lack)
            for name, data in files.items():
                _put(filesystem, f"{root}/{name}", data)

        self._call(put, f"write to {self.url_of('')}", SECONDS + size / 2**20)

    def load(self, name: str, shape: type[T]) -> T | None:
        """What an earlier run saved. None when it is absent, damaged or out of reach, since a run can do without."""
        try:
            data = self.read(name) or b"null"
            return None if data == b"null" else msgspec.json.decode(data, type=shape)
        except (RunlinkError, msgspec.DecodeError, UnicodeDecodeError) as error:
            log.warning("Runlink goes without %s, which an earlier run saved. %s", name, error)
            return None

    def save(self, name: str, value: object) -> None:
        try:
            self.write({name: msgspec.json.encode(value)})
        except RunlinkError as error:
            log.warning("Later runs will go without %s. %s", name, error)

    def on_disk(self, action: Callable[[Path], None]) -> None:
        """Run an action on the folder, if it is one and not a bucket."""
        if self._url.startswith("file://"):
            self._call(lambda _, root: action(Path(root)), f"write to {self.url_of('')}", SECONDS)

    def remove(self, names: re.Pattern[str], before: datetime, *, dry_run: bool = False) -> int:
        """Delete the files of such names that were last written before a time. Returns how many.

        Files whose names have the same group `together` go when the oldest of them does.
        """

        def sweep(filesystem: Any, root: str) -> int:
            found = {path: names.fullmatch(path.removeprefix(f"{root}/")) for path in filesystem.find(root)}
            groups = {path: name["together"] or path for path, name in found.items() if name}
            expired = {group for path, group in groups.items() if as_utc(filesystem.modified(path)) < before}
            old = [path for path, group in groups.items() if group in expired]
            if old and not dry_run:
                filesystem.rm(old)
                for folder in {Path(path).parent for path in old} if "file" in filesystem.protocol else ():
                    with suppress(OSError):  # It holds something else too.
                        folder.rmdir()
            return len(old)

        return self._call(sweep, f"prune {self.url_of('')}", _REMOVAL_SECONDS)

    def _call(self, action: Callable[[Any, str], T], what: str, seconds: float) -> T:
        if self._is_silent:  # One wait is enough for a task.
            raise RunlinkError(f"Cannot {what}: it gave no answer a moment ago.")
        outcome: Future[T] = Future()
        deadline = time.monotonic() + seconds

        def attempts() -> None:
            for pause in (*_PAUSES, None):
                try:
                    return outcome.set_result(action(*self._connect(self._url)))
                except Exception as error:  # noqa: BLE001 - Each of fsspec's backends raises errors of its own.
                    if pause is None or isinstance(error, RunlinkError) or time.monotonic() + pause > deadline:
                        return outcome.set_exception(RunlinkError(redact(f"Cannot {what}: {error}")))
                    time.sleep(pause)
            return None

        threading.Thread(target=attempts, daemon=True).start()
        try:
            return outcome.result(seconds)
        except TimeoutError:
            self._is_silent = True
            raise RunlinkError(f"Cannot {what}: no answer in {seconds:.0f} seconds.") from None


def folder_name(text: str) -> str:
    return re.sub(r"[^\w.=-]|^\.", "_", text)


def _put(filesystem: Any, path: str, data: bytes) -> None:
    if "file" in filesystem.protocol:
        replace_file(Path(path), data)
        return
    if not filesystem.async_impl:  # Object stores have no folders, and would try to make the bucket.
        filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
    filesystem.pipe_file(path, data)


def replace_file(path: Path, data: bytes, mode: int = 0o666) -> None:
    """An object appears whole, and so must a local file: `latest` is read while it is replaced."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = Path(f"{path}.{time.time_ns()}.part")
    try:
        unfinished.touch(mode)
        unfinished.write_bytes(data)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
