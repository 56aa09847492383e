"""What differs between the fingerprints of two versions of a query."""

from collections.abc import Iterator

from runlink.answers.check.changes.model import Difference
from runlink.sql.fingerprints import ColumnPrint, Fingerprint

_CLAUSES = {"JOIN": "join", "FILTER": "filter", "GROUP_BY": "grouping", "SORT": "sort"}


def row_difference(old: Fingerprint, new: Fingerprint) -> Difference | None:
    if old.rows == new.rows:
        return None
    uses = {use for use, _ in old.row_steps ^ new.row_steps}
    clauses = [word for use, word in _CLAUSES.items() if use in uses]
    detail = (
        f"its rows may differ: a {' and a '.join(clauses)} changed" if clauses else "it takes its rows from elsewhere"
    )
    return Difference(clauses[0] if clauses else "inputs", None, detail, (old.rows, new.rows))


def column_differences(old: Fingerprint, new: Fingerprint) -> Iterator[Difference]:
    dropped: list[ColumnPrint] = []
    added: list[ColumnPrint] = []
    for key in sorted({*old.columns, *new.columns, *(old.excluded ^ new.excluded)}):
        before, after = _column(key, old, new), _column(key, new, old)
        if before and after:
            if new.is_case_sensitive and before.name != after.name and key in old.columns and key in new.columns:
                yield Difference("rename", before.name, f"renamed to {after.name}", before.digest, after.name)
            yield from _altered(before, after)
        elif only := before or after:
            (dropped if before else added).append(only)
    for column in dropped:
        if twin := next((other for other in added if other.digest == column.digest), None):
            added.remove(twin)
            yield Difference("rename", column.name, f"renamed to {twin.name}", column.digest, twin.name)
        else:
            yield Difference("drop", column.name, "dropped", column.digest)
    yield from (Difference("add", column.name, "added", column.digest) for column in added)
    if old.unnamed - new.unnamed:
        detail = "columns that the SQL does not name, such as those of a `*`, changed or went"
        yield Difference(
            "expression" if new.unnamed else "drop", None, detail, (sorted(old.unnamed), sorted(new.unnamed))
        )
    elif new.unnamed - old.unnamed:
        yield Difference("add", None, "columns that the SQL does not name were added", sorted(new.unnamed))


def _column(key: str, side: Fingerprint, other: Fingerprint) -> ColumnPrint | None:
    """A name that the other side has beside its own `*` cannot have been hiding in this side's."""
    if key in side.columns:
        return side.columns[key]
    return None if key in other.columns and other.passed_on(key) else side.passed_on(key)


def _altered(before: ColumnPrint, after: ColumnPrint) -> Iterator[Difference]:
    if before.digest == after.digest:
        return
    evidence = before.digest, after.digest
    if before.cast != after.cast:
        detail = f"{before.cast or 'an uncast value'} becomes {after.cast or 'an uncast value'}"
        if before.cast and after.cast and before.operand != after.operand:
            detail += ", and is computed differently"
        yield Difference("type", before.name, detail, evidence)
    else:
        yield Difference("expression", before.name, "computed differently", evidence)
