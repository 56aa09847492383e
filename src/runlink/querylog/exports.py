"""The rows of a CSV or JSON export."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import msgspec

from runlink.core.errors import RunlinkError
from runlink.core.tabular import MissingColumnError, column_key, open_text, read_rows
from runlink.querylog.entries import Record
from runlink.store.files import split_values

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_JSON_LAYOUT = "Give a JSON array of rows, or one row on each line. A row is an object of up to 32 MB."
_ABSENT_WHEN_NULL = {"error_result"}
_key = lru_cache(maxsize=1024)(column_key)
_decode_row = msgspec.json.Decoder(dict).decode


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
    for place, text in _json_texts(path):
        try:
            row = _decode_row(text)
        except (msgspec.DecodeError, RecursionError) as error:
            raise RunlinkError(f"{path}, {place}: {error}. {_JSON_LAYOUT}") from None
        record = {_key(key): cell for key, cell in row.items()}
        columns.update(record)
        yield place, record
    if columns and not any(columns.issuperset(set(required) - _ABSENT_WHEN_NULL) for required in layouts):
        raise RunlinkError(f"{path} is not this warehouse's log. Its rows need the keys: {', '.join(layouts[0])}.")


def _json_texts(path: Path) -> Iterator[tuple[str, bytes]]:
    with open_text(path) as file:
        try:
            yield from split_values(file, "row")
        except RunlinkError as error:
            raise RunlinkError(f"{path}: {error}. Export it again.") from None
