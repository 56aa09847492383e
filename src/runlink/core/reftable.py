"""Reads one ref from git's reftable format: https://git-scm.com/docs/reftable."""

from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path

_HEADER_BYTES = {b"REFT\1": 24, b"REFT\2": 28}
_DELETED, _PEELED, _SYMBOLIC = 0, 2, 3


def read_ref(git_dir: Path, name: str) -> str:
    """As a loose ref's file would hold it: a SHA, or `ref: ` and a name. Empty when it is absent or unreadable."""
    for _ in range(2):  # git may merge the tables after they are listed.
        with suppress(OSError, LookupError, ValueError):
            return _newest(git_dir / "reftable", name.encode())
    return ""


def _newest(folder: Path, wanted: bytes) -> str:
    for table in reversed((folder / "tables.list").read_text(encoding="utf-8").split()):
        for name, value in _refs((folder / table).read_bytes()):
            if name == wanted:
                return value
            if name > wanted:
                break
    return ""


def _refs(table: bytes) -> Iterator[tuple[bytes, str]]:
    """In order of name. The first block's length counts the file's header."""
    start, at = 0, _HEADER_BYTES[table[:5]]
    sha_bytes = 32 if table[24:at] == b"s256" else 20
    while table[at] == ord("r"):
        end = start + int.from_bytes(table[at + 1 : at + 4])
        if not at < end <= len(table):
            raise ValueError("The block's length is wrong.")
        restarts = int.from_bytes(table[end - 2 : end])
        yield from _records(table[at + 4 : end - 2 - 3 * restarts], sha_bytes)
        while not table[end]:  # Padding.
            end += 1
        start = at = end


def _records(block: bytes, sha_bytes: int) -> Iterator[tuple[bytes, str]]:
    stream, name = BytesIO(block), b""
    while stream.tell() < len(block):
        shared, (length, kind) = _number(stream), divmod(_number(stream), 8)
        name = name[:shared] + stream.read(length)
        _number(stream)  # When it was updated.
        if kind == _SYMBOLIC:
            yield name, f"ref: {stream.read(_number(stream)).decode(errors='replace')}"
        else:
            yield name, "" if kind == _DELETED else stream.read(sha_bytes).hex()
            stream.read(sha_bytes if kind == _PEELED else 0)


def _number(stream: BytesIO) -> int:
    value = -1
    for _ in range(8):
        (byte,) = stream.read(1)
        value = (value + 1) << 7 | byte & 0x7F
        if byte < 0x80:
            return value
    raise ValueError("The number is too long.")
