"""A tracking plan: which web tag sends which event parameter, and the table where it lands."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from runlink.catalog.model import EVENTS, TAGS, Link, Rule
from runlink.catalog.patterns import Pattern
from runlink.core.errors import RunlinkError
from runlink.core.names import Dataset
from runlink.core.tabular import read_rows

MAX_ROWS = 100_000
MAX_CELL_LENGTH = 1000

_HEADINGS = {
    "tag": ("web_tag", "tag_name", "gtm_tag"),
    "event": ("event_name",),
    "parameter": ("event_parameter", "parameter_name", "param", "property", "property_name", "event_property"),
    "table": ("table_name", "warehouse_table", "destination_table", "target_table"),
    "column": ("column_name", "warehouse_column", "destination_column", "target_column", "field"),
    "owner": ("team",),
    "pii": ("is_pii", "contains_pii"),
}
_SYNONYMS = {other: key for key, others in _HEADINGS.items() for other in (*others, f"{key}s")}
_BLANKS = {"", "-", "\N{EN DASH}", "\N{EM DASH}", "n/a", "#n/a", "null"}
_YES, _NO = {"yes", "y", "true", "1", "x", "pii"}, {"", "no", "n", "false", "0"}


def read_plans(paths: Iterable[Path]) -> tuple[list[Rule], list[Link]]:
    """Tags and events as assets, whose columns are the parameters, and the edges from them."""
    rules: list[Rule] = []
    edges: dict[tuple[Dataset, Dataset | str], tuple[str, dict[str, set[str]]]] = {}

    def join(source: Dataset, target: Dataset | str, where: str, parameter: str, column: str) -> None:
        columns = edges.setdefault((source, target), (where, {}))[1]
        if parameter:
            columns.setdefault(column, set()).add(parameter)

    rows = [row for path in paths for row in _filled_rows(path)]
    events, tags = (_usual_spellings(row[key] for _, row in rows) for key in ("event", "tag"))
    for where, row in rows:
        event, tag = Dataset(EVENTS, events[row["event"]]), Dataset(TAGS, tags[row["tag"]])
        parameter = row["parameter"]
        owners = tuple(name.strip() for name in row["owner"].split(",") if name.strip()) or None
        pii = (parameter or "*",) if _is_pii(where, row["pii"]) else ()
        rules.append(Rule(Pattern.of(event), where, owners, kind="event", pii=pii))
        if tag.name:
            rules.append(Rule(Pattern.of(tag), where, owners, kind="tag", pii=pii))
            join(tag, event, where, parameter, parameter)
        if row["table"]:
            join(event, row["table"], where, parameter, row["column"])
    return rules, [_link(source, target, *details) for (source, target), details in edges.items()]


def _usual_spellings(names: Iterable[str]) -> dict[str, str]:
    """For each name, the commonest way that it is typed. As two nodes, each spelling would hide the other's tables."""
    counts = Counter(names)
    folded = {name: unicodedata.normalize("NFKC", name).lower() for name in counts}
    ranked = sorted(counts, key=lambda name: (counts[name], unicodedata.is_normalized("NFKC", name), name))
    usual = {folded[name]: name for name in ranked}
    return {name: usual[key] for name, key in folded.items()}


def _filled_rows(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """A spreadsheet saves a merged cell once, so a row with no event goes on with the one above."""
    above: dict[str, str] = {}
    for count, (line, typed) in enumerate(read_rows(path, ["event", "table"], _SYNONYMS)):
        where = f"{path}, line {line}"
        cells = {key: " ".join(typed.get(key, "").split()) for key in _HEADINGS}
        row = {key: "" if cell.lower() in _BLANKS else cell for key, cell in cells.items()}
        if count >= MAX_ROWS:
            raise RunlinkError(f"{where}: a plan has at most {MAX_ROWS:,} rows. Split it into several files.")
        if any(len(cell) > MAX_CELL_LENGTH or "\0" in cell for cell in row.values()):
            raise RunlinkError(f"{where}: a name cannot hold a NUL, or more than {MAX_CELL_LENGTH:,} characters.")
        if not (row["event"] or row["parameter"] or row["table"] or row["column"]):
            continue  # A section heading or a note.
        if not row["event"]:
            if not above:
                raise RunlinkError(f"{where}: this row has no event, and there is none above it. Fill it in.")
            row |= {key: above[key] for key in ("event", "tag", "table", "owner") if not cells[key]}
            row["event"] = above["event"]
            if row["column"] and not cells["parameter"]:
                row["parameter"] = above["parameter"]
        if row["column"] and not (row["table"] or cells["table"]):
            raise RunlinkError(f"{where}: the column {row['column'][:40]!r} has no table. Fill it in, or write -.")
        above = row
        yield where, row


def _is_pii(where: str, cell: str) -> bool:
    if cell.lower() not in _YES | _NO:
        raise RunlinkError(f"{where}: write yes or no under PII, not {cell[:40]!r}.")
    return cell.lower() in _YES


def _link(source: Dataset, target: Dataset | str, where: str, columns: dict[str, set[str]]) -> Link:
    """A parameter with no column may land in any of them."""
    fields = {column: tuple(sorted(parameters)) for column, parameters in columns.items()}
    reads = fields.pop("", ())
    end = Pattern(target) if isinstance(target, str) else Pattern.of(target)
    return Link(Pattern.of(source), end, where, fields=fields, reads=reads)
