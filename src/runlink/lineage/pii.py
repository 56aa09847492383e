"""Follows PII tags along column lineage."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from datetime import datetime

import msgspec

from runlink.core.columns import ColumnInput, ColumnLineage
from runlink.core.names import Dataset
from runlink.lineage.graphs import ListedGraph
from runlink.lineage.history import History
from runlink.lineage.metadata import profiles
from runlink.lineage.traversal import walk


class Pii(msgspec.Struct, frozen=True):
    columns: list[str]
    """Tagged, or made from a tagged column. `*` is every column."""
    maybe_more: bool = False
    """PII enters a step with no column lineage on the way here, so any column may hold it."""


def followed_pii(history: History, datasets: Collection[Dataset], at: datetime | None = None) -> dict[Dataset, Pii]:
    """A dataset with none is left out. This reads everything upstream of the datasets."""
    graph = history.graph(at)
    above = walk(graph, dict.fromkeys(datasets), "upstream")
    tagged = {name: set(profile.pii) for name, profile in profiles(history, above.reached).items() if profile.pii}
    edges = ListedGraph((step.edge for step in above.steps), lambda _: None)
    below = [step.edge for step in walk(edges, dict.fromkeys(tagged)).steps]
    lineage = graph.column_lineage({edge.lineage_key for edge in below if edge.lineage_key})

    starts = {name: set(columns) for name, columns in tagged.items()}
    for traced in lineage.values():
        for uses in (traced.rows, *traced.fields.values()):
            for use in uses:
                if "*" in tagged.get(use.dataset, ()):
                    starts[use.dataset].add(use.column)

    def flowing(key: Hashable) -> ColumnLineage | None:
        return _values_only(lineage[key]) if key in lineage else None

    found = {}
    for name, node in walk(ListedGraph(below, flowing), starts).reached.items():
        whole = "*" in tagged.get(name, ())
        found[name] = Pii(["*"]) if whole else Pii(sorted(node.columns.values()), node.by_table)
    return {name: found[name] for name in datasets if name in found}


def _values_only(lineage: ColumnLineage) -> ColumnLineage:
    """Filtering or joining on an e-mail address does not copy it. Such a use still shows that its source is traced."""

    def mute(use: ColumnInput) -> ColumnInput:
        return use if use.type == "DIRECT" else use._replace(column="")

    fields = {name: list(map(mute, uses)) for name, uses in lineage.fields.items()}
    # The catalog says that a dashboard reads a column, and not how: it may well show it.
    fields["*"] = [use if use.subtype is None else mute(use) for use in lineage.rows]
    return ColumnLineage(fields, [], lineage.unknown)
