"""Splits a file into events, in bounded memory: JSON Lines, an array, or objects spread over lines."""

import json
import re
from collections.abc import Iterator
from io import BufferedReader, TextIOWrapper
from typing import TextIO

import msgspec

from runlink.core.errors import RunlinkError
from runlink.store.decode import MAX_EVENT_BYTES

_CHUNK = 2**17
_LOOKAHEAD = 2**12
_GAP = re.compile(r"[\s,\ufeff]*")
_ARRAY_START = re.compile(r"\[\s*[{\]]")
_read_value = json.JSONDecoder(parse_int=len, parse_float=len, object_pairs_hook=len).raw_decode
_check_json = msgspec.json.Decoder(msgspec.Raw).decode


def split_events(file: BufferedReader) -> Iterator[tuple[str, bytes]]:
    """Each event with its place in the file. Text that is not JSON comes out too, for the store to refuse."""
    return split_values(TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), "surrogateescape"), "event")


def split_values(text: TextIO, noun: str) -> Iterator[tuple[str, bytes]]:
    scanner, in_array, count = _Scanner(text), False, 0
    while first := scanner.skip_gap():
        if first == "]" if in_array else scanner.is_at(_ARRAY_START):
            in_array = not in_array
            scanner.take(1)
        elif in_array:
            count += 1
            yield f"{noun} {count}", _as_bytes(scanner.take_value())
        else:
            yield f"line {scanner.line}", scanner.take_line_or_object(first)
    if in_array:
        raise RunlinkError(f"its array is broken or cut short at {noun} {count}, so later {noun}s may be missing")


class _Scanner:
    def __init__(self, file: TextIO) -> None:
        self.line = 1
        self._file = file
        self._text = ""
        self._at = 0
        self._indent = ""

    def skip_gap(self) -> str:
        """Pass what separates values. Returns the next character, or nothing at the end of the file."""
        while True:
            gap = self.take(_GAP.match(self._text, self._at).end() - self._at)  # type: ignore[union-attr]
            if "\n" in gap:
                self._indent = gap.rpartition("\n")[2]
            if len(self._text) - self._at >= _LOOKAHEAD or not self._read_more():
                return self._text[self._at : self._at + 1]

    def is_at(self, pattern: re.Pattern[str]) -> bool:
        return pattern.match(self._text, self._at) is not None

    def take(self, length: int) -> str:
        taken = self._text[self._at : self._at + length]
        self._at += len(taken)
        if "\n" in taken:
            self.line += taken.count("\n")
        return taken

    def take_line_or_object(self, first: str) -> bytes:
        if first != "{":
            return _as_bytes(self._take_until("\n"))
        length = self._distance_to("\n")
        line = _as_bytes(self._text[self._at : self._at + length])
        try:
            _check_json(line)
        except (msgspec.DecodeError, RecursionError):
            return _as_bytes(self.take_value())
        self._at += length
        return line

    def take_value(self) -> str:
        """A broken value runs up to the next line that opens an object as far in as this one."""
        while True:
            try:
                return self.take(_read_value(self._text, self._at)[1] - self._at)
            except json.JSONDecodeError as error:
                may_go_on = self._text.find("\n", error.pos) < 0
            except RecursionError:
                may_go_on = False
            if not (may_go_on and self._has_room() and self._read_more()):
                return self._take_until(f"\n{self._indent}{{")

    def _take_until(self, mark: str) -> str:
        taken = self.take(self._distance_to(mark))
        while self._at == len(self._text) and self._read_more():  # Far too long to keep.
            self.take(self._distance_to(mark))
        return taken

    def _distance_to(self, mark: str) -> int:
        while (found := self._text.find(mark, self._at)) < 0:
            if not (self._has_room() and self._read_more()):
                return len(self._text) - self._at
        return found - self._at

    def _has_room(self) -> bool:
        return len(self._text) - self._at <= MAX_EVENT_BYTES

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        more = self._file.read(max(_CHUNK, min(held, MAX_EVENT_BYTES - held)))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
