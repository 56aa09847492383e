"""Findings in a dataset's inputs and columns."""

from __future__ import annotations

from collections.abc import Iterator

from runlink.answers.why.comparison import Pair
from runlink.answers.why.model import Finding
from runlink.core.wording import listing
from runlink.lineage.history import History
from runlink.quality.schema_change import SchemaChange, schema_change
from runlink.store.reads.versions import Write
from runlink.store.reads.windows import Window


def input_findings(history: History, pairs: list[Pair]) -> Iterator[Finding]:
    changed = [pair for pair in pairs if pair.after and pair.old and pair.old.inputs_key != pair.after[-1].inputs_key]
    inputs = history.versions.inputs(write for pair in changed for write in (*pair.before[-8:], *pair.after))
    for pair in changed:
        old, new = set(inputs[pair.before[-1]]), set(inputs[pair.after[-1]])
        if old == new:
            continue
        parts = {"now reads": new - old, "no longer reads": old - new}
        detail = "; ".join(
            f"{how} {listing(sorted(map(history.names.short, names)))}" for how, names in parts.items() if names
        )
        # A job that reads a new file or partition each time changes its inputs as a matter of course.
        routine = len({tuple(inputs[write]) for write in pair.before[-8:]}) > max(1, len(pair.before[-8:]) // 2)
        first = next(write for write in pair.after if set(inputs[write]) != old)
        yield Finding("inputs", pair.dataset, 0.05 if routine else 0.75, detail, first)


def schema_findings(history: History, pairs: list[Pair]) -> Iterator[Finding]:
    # A writer's own word comes first: what others report of a table is often a part of it.
    keys: dict[Pair, tuple[int | None, int | None]]
    keys = {p: (p.old.schema_key, p.after[-1].schema_key) for p in pairs if p.old and p.after and p.old.schema_key}
    reported = {
        pair: (Window(pair.dataset, until=pair.good_read_at), Window(pair.dataset, until=pair.read_at))
        for pair in pairs
        if pair.good and pair.good_read_at and pair not in keys and (pair.after or not pair.bad.is_table)
    }
    seen = history.versions.last_schemas(window for windows in reported.values() for window in windows)
    keys |= {pair: (seen[then], seen[now]) for pair, (then, now) in reported.items()}
    loaded = history.facets.load(key for old, new in keys.values() if old != new for key in (old, new))
    for pair, (old, new) in keys.items():
        if old and new and old != new and (change := schema_change(loaded[old], loaded[new])):
            first = next((write for write in pair.after if write.schema_key == new), pair.bad.version)
            yield _schema_finding(pair, change, first)


def _schema_finding(pair: Pair, change: SchemaChange, write: Write | None) -> Finding:
    columns = frozenset(name.lower() for name in change.broken or change.added)
    return Finding("schema", pair.dataset, 0.85 if change.broken else 0.06, str(change), write, columns)
