"""The one reader of CSV files, as people and spreadsheets save them."""

import csv
import gzip
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from io import TextIOWrapper
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

from runlink.core.errors import RunlinkError

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 100
MAX_CELL_LENGTH = 16_000_000
_GZIP = b"\x1f\x8b"


class MissingColumnError(RunlinkError):
    """No line of the file names every required column."""


class Row(NamedTuple):
    line: int
    """Where the row starts in the file, counted from 1."""
    cells: dict[str, str]
    """The trimmed text under each heading, by `column_key`. An empty cell is an empty string."""


class _Header(NamedTuple):
    lines_above: int
    separator: str
    keys: list[str]


def column_key(heading: str) -> str:
    """`Event Name`, `EVENT-NAME` and `eventName` are all `event_name`."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower()))


def read_rows(path: Path, required: Collection[str], synonyms: Mapping[str, str] | None = None) -> Iterator[Row]:
    """The rows below the first line that names every `required` column, read as they are asked for.

    `synonyms` maps other keys that people use for a column to its own. Empty rows and repeats of the header are
    left out.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
    try:
        with open_text(path) as file:
            lines = bounded_lines(path, file)
            top = list(islice(lines, MAX_TITLE_LINES + 1))
            header = _find_header(path, top, required, synonyms or {})
            yield from _rows(path, chain(top[header.lines_above :], lines), header)
    except csv.Error as error:
        raise RunlinkError(f"{path} is not a CSV file: {error}.") from None


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """UTF-8 text, gzipped or not, whatever its name. A failure to read it is raised as RunlinkError."""
    try:
        with path.open("rb") as file:
            unpacked = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
            with TextIOWrapper(unpacked, encoding="utf-8-sig", newline="") as text:
                yield text
    except UnicodeDecodeError:
        raise RunlinkError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, or as JSON in UTF-8.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise RunlinkError(f"{path} is a gzip file that is cut short or damaged. Export it again.") from None
    except OSError as error:
        raise RunlinkError(f"Cannot read {path}: {error.strerror}.") from None
    except MemoryError:
        raise RunlinkError(f"{path} has a row that does not fit in memory. Leave it out of the export.") from None


def bounded_lines(path: Path, file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, MAX_CELL_LENGTH + 1), ""), 1):
        if len(line) > MAX_CELL_LENGTH:
            raise RunlinkError(f"{path}, line {number} is longer than {MAX_CELL_LENGTH:,} characters. Leave it out.")
        yield line


def _find_header(path: Path, top: list[str], required: Collection[str], synonyms: Mapping[str, str]) -> _Header:
    fewest_missing = list(required)
    for lines_above in range(len(top)):
        for separator in SEPARATORS:
            headings = next(csv.reader(top[lines_above:], delimiter=separator, skipinitialspace=True))
            keys = [synonyms.get(key, key) for key in map(column_key, headings)]
            missing = [key for key in required if key not in keys]
            if not missing:
                if twice := next((key for key in keys if key and keys.count(key) > 1), None):
                    raise RunlinkError(f"{path}, line {lines_above + 1}: two columns mean {twice!r}. Remove one.")
                return _Header(lines_above, separator, keys)
            fewest_missing = min(fewest_missing, missing, key=len)
    raise MissingColumnError(
        f"{path} has no column named {' or '.join(fewest_missing)}. It needs a header row with: {', '.join(required)}."
    )


def _rows(path: Path, lines: Iterable[str], header: _Header) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    width = len(header.keys)
    next_line = header.lines_above + 1
    headings = None
    try:
        for record in reader:
            line, next_line = next_line, header.lines_above + reader.line_num + 1
            cells = [cell.strip() for cell in record]
            headings = headings or cells
            if cells == headings or not any(cells):
                continue
            if any(cells[width:]):
                raise RunlinkError(
                    f"{path}, line {line}: {len(cells)} cells under {width} headings. "
                    f"Put double quotes around a cell that holds {header.separator!r}."
                )
            padded = chain(cells, [""] * (width - len(cells)))
            yield Row(line, {key: cell for key, cell in zip(header.keys, padded, strict=False) if key})
    except csv.Error as error:
        raise RunlinkError(
            f'{path}, line {next_line}: {error}. Close each quoted cell, and write a quote inside one as "".'
        ) from None
