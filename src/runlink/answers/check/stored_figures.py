"""The store's figures of some dbt tables, for a base that has none of its own. A server can answer this too."""

from __future__ import annotations

from datetime import datetime

from runlink.answers.check.stored_downstream import written_by
from runlink.catalog.patterns import Pattern
from runlink.core.figures import Figures, read_figures
from runlink.lineage.history import History
from runlink.store.reads.facets import facet_bodies
from runlink.store.reads.visibility import Right
from runlink.store.reads.windows import Window


def stored_figures(history: History, nodes: str, before: datetime) -> dict[str, Figures]:
    """The newest before a time, by unique ID. Each line of `nodes` is a unique ID, a tab, and its table's name.

    A table that the store does not know by name is the one that its job writes. With several, there is no answer.
    """
    tables = dict(line.partition("\t")[::2] for line in nodes.splitlines())
    written = written_by(history, set(tables))
    candidates = {
        key: history.directory.matching(Pattern(name)) or written.get(key, []) for key, name in tables.items()
    }
    windows = {Window(name, until=before) for names in candidates.values() for name in names}
    reports = {
        window.dataset: it[-1] for window, it in history.measurements.newest("figures", windows, 1).items() if it
    }
    rights = history.visibility.of_runs({it.run_id for it in reports.values()})
    newest = {name: it.value for name, it in reports.items() if Right.RUNS in rights[it.run_id]}
    bodies = facet_bodies(history.connection, set(newest.values()))
    measured = {key: [newest[name] for name in names if name in newest] for key, names in candidates.items()}
    return {
        key: figures for key, it in measured.items() if len(it) == 1 and (figures := read_figures(bodies.get(it[0])))
    }
