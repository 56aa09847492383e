"""The rows of a CSV or JSON export."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TextIO

import msgspec

from runlink.core.errors import RunlinkError
from runlink.core.tabular import MissingColumnError, column_key, read_rows
from runlink.querylog.entries import Record

MAX_ARRAY_BYTES = 2**30

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_ABSENT_WHEN_NULL = {"error_result"}
_key = lru_cache(maxsize=1024)(column_key)


def read_export(path: Path, layouts: Sequence[Sequence[str]]) -> Iterator[tuple[str, Record]]:
    """Each row with its place in the file. The file must have every column of one of the `layouts`."""
    return _json_rows(path, layouts) if path.suffix.lower() in _JSON_SUFFIXES else _csv_rows(path, layouts)


def _csv_rows(path: Path, layouts: Sequence[Sequence[str]]) -> Iterator[tuple[str, Record]]:
    refusals = []
    for required in layouts:
        try:
            yield from ((f"line {row.line}", row.cells) for row in read_rows(path, required))
            return
        except MissingColumnError as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _json_rows(path: Path, layouts: Sequence[Sequence[str]]) -> Iterator[tuple[str, Record]]:
    columns: set[str] = set()
    try:
        with path.open(encoding="utf-8-sig") as file:
            for place, value in _json_values(path, file):
                if not isinstance(value, dict):
                    raise RunlinkError(f"{path}, {place}: a row must be a JSON object.")
                record = {_key(key): cell for key, cell in value.items()}
                columns.update(record)
                yield place, record
    except UnicodeDecodeError:
        raise RunlinkError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise RunlinkError(f"Cannot read {path}: {error.strerror}.") from None
    if columns and not any(columns.issuperset(set(required) - _ABSENT_WHEN_NULL) for required in layouts):
        raise RunlinkError(f"{path} is not this warehouse's log. Its rows need the keys: {', '.join(layouts[0])}.")


def _json_values(path: Path, file: TextIO) -> Iterator[tuple[str, Any]]:
    lines = ((number, line) for number, line in enumerate(file, 1) if not line.isspace())
    for index, (number, line) in enumerate(lines):
        if index == 0 and (line.lstrip().startswith("[") or line.strip() == "{"):
            if path.stat().st_size > MAX_ARRAY_BYTES:
                raise RunlinkError(f"{path} is one JSON document of over 1 GiB. Export JSON Lines or CSV instead.")
            whole = _decode(line + file.read(), str(path))
            yield from ((f"row {n}", row) for n, row in enumerate(whole if isinstance(whole, list) else [whole], 1))
        else:
            yield f"line {number}", _decode(line, f"{path}, line {number}")


def _decode(text: str, place: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise RunlinkError(f"{place}: {error}. Give a JSON array of rows, or one row on each line.") from None
