"""The rows of a CSV or JSON export."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import msgspec

from runlink.core.errors import RunlinkError
from runlink.core.tabular import MissingColumnError, bounded_lines, column_key, open_text, read_rows
from runlink.querylog.entries import Record

MAX_ARRAY_BYTES = 2**30

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_ONE_DOCUMENT = re.compile(r"\s*(?:\[|\{[ \t]*[\r\n])")
_START_LENGTH = 4096
_ABSENT_WHEN_NULL = {"error_result"}
_key = lru_cache(maxsize=1024)(column_key)


def read_export(path: Path, layouts: Sequence[Sequence[str]]) -> Iterator[tuple[str, Record]]:
    """Each row with its place in the file. The file must have every column of one of the `layouts`."""
    is_json = Path(path.name.lower().removesuffix(".gz")).suffix in _JSON_SUFFIXES
    return _json_rows(path, layouts) if is_json else _csv_rows(path, layouts)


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
    with open_text(path) as file:
        for place, value in _json_values(path, file):
            if not isinstance(value, dict):
                raise RunlinkError(f"{path}, {place}: a row must be a JSON object.")
            record = {_key(key): cell for key, cell in value.items()}
            columns.update(record)
            yield place, record
    if columns and not any(columns.issuperset(set(required) - _ABSENT_WHEN_NULL) for required in layouts):
        raise RunlinkError(f"{path} is not this warehouse's log. Its rows need the keys: {', '.join(layouts[0])}.")


def _json_values(path: Path, file: TextIO) -> Iterator[tuple[str, Any]]:
    start = file.read(_START_LENGTH)
    file.seek(0)
    if _ONE_DOCUMENT.match(start):
        chunks = list(islice(iter(partial(file.read, 2**20), ""), MAX_ARRAY_BYTES // 2**20 + 1))
        if sum(map(len, chunks)) > MAX_ARRAY_BYTES:
            raise RunlinkError(f"{path} is one JSON document of over 1 GiB. Export JSON Lines or CSV instead.")
        whole = _decode("".join(chunks), str(path))
        yield from ((f"row {n}", row) for n, row in enumerate(whole if isinstance(whole, list) else [whole], 1))
    else:
        lines = ((number, line) for number, line in enumerate(bounded_lines(path, file), 1) if not line.isspace())
        yield from ((f"line {number}", _decode(line, f"{path}, line {number}")) for number, line in lines)


def _decode(text: str, place: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise RunlinkError(f"{place}: {error}. Give a JSON array of rows, or one row on each line.") from None
