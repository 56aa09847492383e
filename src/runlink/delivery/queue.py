"""A folder of events that wait their turn.

Each append is one file of JSON Lines, a segment, which never changes once it has its name. The name says all that a
listing needs, and progress is recorded by renaming, so a queue drains even on a full disk.
"""

import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runlink.core.disk import OUTBOX_SHARE, lack_of_room
from runlink.core.errors import RunlinkError

_SEGMENT = re.compile(r"(\d{20})-([0-9a-f]+)-(\d+)-(\d+)-(\d+)\.jsonl")
_UNSYNCED = "0"
"""A ninth digit in the name of a segment's writer, who did not wait for the disk."""
_ABANDONED_AFTER = 3600
_last_stamp = 0


class QueueFull(RunlinkError):
    pass


class Segment(NamedTuple):
    stamp: int
    writer: str
    events: int
    size: int
    done: int = 0
    """How many of its events have been delivered."""

    @property
    def name(self) -> str:
        return f"{self.stamp:020}-{self.writer}-{self.events}-{self.size}-{self.done}.jsonl"

    @property
    def kilobytes(self) -> int:
        return -(-self.size // 1024)


class Batch(NamedTuple):
    """The oldest events of a queue. They stay in it until they are acknowledged."""

    events: list[bytes]
    segments: list[Segment]

    @property
    def data(self) -> bytes:
        return as_lines(self.events)


class Backlog(NamedTuple):
    events: int = 0
    size: int = 0
    age: float = 0
    """Seconds that the oldest event has waited."""

    @classmethod
    def of(cls, segments: Sequence[Segment]) -> "Backlog":
        if not segments:
            return cls()
        age = max(0, time.time() - min(segments).stamp / 1e9)
        return cls(sum(each.events - each.done for each in segments), sum(each.size for each in segments), age)


class Queue:
    def __init__(self, folder: Path, limit: int) -> None:
        self.folder = folder
        self._limit_kilobytes = limit // 1024
        # Its length is the queue's size in kilobytes, which spares a writer from listing the folder.
        self._gauge = folder / "gauge"

    def append(self, data: bytes, *, sync: bool = True) -> None:
        """Add JSON Lines, all or none. They are on the disk when this returns, or without `sync` once adopted."""
        global _last_stamp
        _last_stamp = stamp = max(time.time_ns(), _last_stamp + 1)
        segment = Segment(stamp, os.urandom(4).hex() + ("" if sync else _UNSYNCED), data.count(b"\n"), len(data))
        if not self.has_room():
            raise QueueFull(
                f"{self.folder} has reached its limit of {self._limit_kilobytes // 1024} MB. "
                "Run `runlink doctor` to see why it is not being delivered."
            )
        if lack := lack_of_room(self.folder, len(data), OUTBOX_SHARE):
            raise QueueFull(f"{self.folder} takes no more: {lack}.")
        write_whole(self.folder / segment.name, data, sync=sync)
        self._set_kilobytes(self._kilobytes() + segment.kilobytes)

    def has_room(self) -> bool:
        if self._kilobytes() < self._limit_kilobytes:
            return True
        if self.is_empty():  # Someone has deleted its files.
            self._set_kilobytes(0)
        return self._kilobytes() < self._limit_kilobytes

    def is_empty(self) -> bool:
        try:
            with os.scandir(self.folder) as entries:
                return not any(_SEGMENT.fullmatch(entry.name) for entry in entries)
        except (FileNotFoundError, NotADirectoryError):
            return True

    def segments(self) -> list[Segment]:
        """Oldest first."""
        # One listing may see a run's end and miss its start, if both arrive meanwhile. The second cannot.
        first = self._list()
        newest = max(first, default=None)
        return sorted(each for each in self._list() if each <= newest) if newest else []

    def batches(self, max_bytes: int = 4 * 2**20, min_events: int = 1) -> Iterator[Batch]:
        """What is waiting now, oldest first. A segment is never split, so one may exceed `max_bytes`."""
        batch, size = Batch([], []), 0
        for segment in self.segments():
            size += segment.size
            if size > max_bytes and len(batch.events) >= min_events:
                yield batch
                batch, size = Batch([], []), segment.size
            try:
                lines = (self.folder / segment.name).read_bytes().split(b"\n")
            except FileNotFoundError:
                continue
            # A damaged file still yields as many events as its name says, and the bad ones become dead letters.
            batch.events.extend((lines + [b""] * segment.events)[segment.done : segment.events])
            batch.segments.append(segment)
        if batch.segments:
            yield batch

    def acknowledge(self, segments: Sequence[Segment], count: int | None = None) -> list[Segment]:
        """Remove the first `count` events of these segments, or all. Returns what is left of them."""
        count = Backlog.of(segments).events if count is None else count
        left, freed = list(segments), 0
        for segment in segments:
            if count < segment.events - segment.done:
                break
            count -= segment.events - segment.done
            (self.folder / segment.name).unlink(missing_ok=True)
            freed += 1
        self._set_kilobytes(self._kilobytes() - sum(each.kilobytes for each in left[:freed]))
        del left[:freed]
        if count:
            begun, left[0] = left[0], left[0]._replace(done=left[0].done + count)
            with suppress(FileNotFoundError):
                (self.folder / begun.name).rename(self.folder / left[0].name)
        return left

    def adopt(self, source: "Queue", segments: Sequence[Segment]) -> None:
        """Add another queue's segments, sharing their bytes where the file system can. Repeating it is harmless."""
        self.folder.mkdir(parents=True, exist_ok=True)
        for segment in segments:
            original, copy = source.folder / segment.name, self.folder / segment.name
            if segment.writer[8:] == _UNSYNCED:
                _sync(original)
            with suppress(FileNotFoundError):
                try:
                    os.link(original, copy)
                except FileExistsError:
                    continue
                except OSError:  # SMB shares and bucket mounts have no hard links.
                    write_whole(copy, original.read_bytes())
        _sync(self.folder)
        self._set_kilobytes(self._kilobytes() + sum(each.kilobytes for each in segments))

    def tidy(self) -> None:
        """Correct the gauge, which writers update without a lock, and remove what killed writers left."""
        self._set_kilobytes(sum(each.kilobytes for each in self._list()))
        for path in self.folder.glob("*.part"):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _ABANDONED_AFTER:
                    path.unlink()

    def dropped(self) -> int:
        """How many events the sender could not add, for want of room."""
        count = self.note("dropped") or ""
        return int(count) if count.isdecimal() else 0

    def note(self, subject: str) -> str | None:
        """What a sender left for other processes to find."""
        try:
            return (self.folder / f"{subject}.txt").read_text(encoding="utf-8", errors="replace")
        except OSError:
            return None

    def leave_note(self, subject: str, text: str | None) -> None:
        with suppress(OSError):
            if text is None:
                (self.folder / f"{subject}.txt").unlink()
            else:
                write_whole(self.folder / f"{subject}.txt", text.encode(errors="replace"))

    def _list(self) -> list[Segment]:
        try:
            names = os.listdir(self.folder)  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []
        found = filter(None, map(_SEGMENT.fullmatch, names))
        return [Segment(int(name[1]), name[2], int(name[3]), int(name[4]), int(name[5])) for name in found]

    def _kilobytes(self) -> int:
        try:
            return self._gauge.stat().st_size
        except OSError:
            return 0

    def _set_kilobytes(self, kilobytes: int) -> None:
        with suppress(OSError), self._gauge.open("ab", buffering=0) as gauge:
            gauge.truncate(max(0, kilobytes))


def as_lines(events: Iterable[bytes]) -> bytes:
    return b"".join(event + b"\n" for event in events)


def write_whole(path: Path, data: bytes, *, sync: bool = True) -> None:
    """Write a file that appears complete or not at all. With `sync`, it is on the disk when this returns."""
    part = path.with_suffix(".part")
    try:
        write_file(part, data)  # Closing it is what makes NFS send the bytes, or report a full disk.
        with part.open("rb", buffering=0) as file:
            part.replace(path)
            if sync:  # Journalling file systems commit the new name with the file, which halves the wait.
                os.fsync(file.fileno())
    except OSError:
        part.unlink(missing_ok=True)
        raise


def write_file(path: Path, data: bytes) -> None:
    """Makes the folder only when it is missing, since every task does this."""
    try:
        path.write_bytes(data)
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def _sync(path: Path) -> None:
    """Make a file, or the new names in a folder, survive a power cut, on the file systems that can."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
