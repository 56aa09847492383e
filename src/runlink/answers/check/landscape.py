"""The graph as it will be after the change: the head's models, with what the catalog and the store add around them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache

from msgspec.structs import replace

from runlink.answers.ask import ask
from runlink.answers.check.surroundings import Link, Surroundings, is_job_of, surroundings
from runlink.answers.graphs import CuratedGraph, ListedGraph
from runlink.answers.walk import walk
from runlink.catalog.model import Catalog
from runlink.catalog.patterns import Pattern, qualified
from runlink.catalog.profiles import Profile, merge_profile
from runlink.core.columns import ColumnInput, ColumnLineage
from runlink.core.names import Dataset, dataset
from runlink.core.settings import Settings
from runlink.dbt.artifacts import Node
from runlink.dbt.changes.comparison import Comparison
from runlink.dbt.changes.model import Change
from runlink.dbt.changes.sides import Side
from runlink.dbt.descriptions import dataset_facets
from runlink.dbt.project import CONSUMERS
from runlink.store.database import store_exists
from runlink.store.keys import Job
from runlink.store.reads.graph import Edge

_TABLES_IN_A_REQUEST = 50


def has_store(settings: Settings) -> bool:
    return settings.store_is_remote or (settings.store != "none" and store_exists(settings.store))


class Landscape:
    """Datasets go by the base's names, even where the store or the catalog has others for them."""

    def __init__(
        self,
        comparison: Comparison,
        changes: Sequence[Change],
        catalog: Catalog,
        protected: Sequence[Pattern],
        settings: Settings,
    ) -> None:
        self._comparison, self._catalog, self._protected, self._settings = comparison, catalog, protected, settings
        self._sides = sides = comparison.sides
        self._nodes: dict[Dataset, list[tuple[Side, Node]]] = {}
        for side in (sides.base, sides.head):
            for node in side.project.nodes.values():
                if node.is_table or node.kind in CONSUMERS:
                    self._nodes.setdefault(side.dataset(node), []).append((side, node))
        patterns = [*protected, *(rule.pattern for rule in catalog.rules)]
        patterns += (end for link in catalog.links for end in (link.source, link.target))
        stated = {name.namespace for pattern in patterns if (name := qualified(pattern.text))}
        # With no word on which warehouse this is, a rule for a table of the same name in any of them applies.
        self._namespaces = [] if sides.namespace else sorted(stated)
        self._stored: dict[Dataset, list[Profile]] = {}
        self._stored_names: dict[Dataset, set[Dataset]] = {}
        self._ours: dict[Dataset, Dataset] = {}
        self._links: list[Link] = []
        self._own_edges = list(self._project_edges())
        self._assemble()
        self.is_in_store: bool | None = None
        """Whether the store knows any of the tables reached. None when there is no store, or nothing to ask."""
        if changes and has_store(settings):
            self._read_store({change.dataset for change in changes})
            self.is_in_store = bool(self._stored)

    def matching(self, pattern: Pattern) -> list[Dataset]:
        piece = pattern.longest_piece
        near = [
            name for name in self._everything if self._catalog.aliases or self._stored or piece in name.name.lower()
        ]
        return [name for name, names in self.groups(near).items() if any(map(pattern.matches, names))]

    def idle_guards(self) -> list[str]:
        """The patterns that should guard a dataset and match none. The store may hold those of the catalog."""
        idle = [pattern.text for pattern in self._protected if not self.matching(pattern)]
        guards = [rule for rule in self._catalog.rules if rule.tier == 0 or rule.protected]
        if guards and not self.is_in_store:
            used = {rule.pattern for name in self._everything for rule in self._catalog.rules_for(self._names(name))}
            idle += (rule.pattern.text for rule in guards if rule.pattern not in used)
        return idle

    def groups(self, wanted: Iterable[Dataset]) -> Mapping[Dataset, tuple[Dataset, ...]]:
        return {name: self._names(name) for name in wanted}

    def profile(self, name: Dataset) -> Profile:
        """A change cannot lower the bar for itself: the stricter tier stands, and the base's owners."""
        names = self._names(name)
        found = [dataset_facets(side.project, node, None) for side, node in self._nodes.get(name, ())]
        views = [merge_profile(self._catalog, names, facets) for facets in found or [{}]]
        stored = self._stored.get(name, [])
        first = views[0] if found or not stored else stored[0]
        owners = {owner.name.lower(): owner for view in (*stored, views[0]) for owner in view.owners}
        is_listed = any(pattern.matches(other) for pattern in self._protected for other in names)
        return replace(
            first,
            owners=tuple(owners.values()) or views[-1].owners,
            tier=min((view.tier for view in (*views, *stored) if view.tier is not None), default=None),
            protected=is_listed or any(view.protected for view in (*views, *stored)),
        )

    def _names(self, name: Dataset) -> tuple[Dataset, ...]:
        names = [name, *sorted(self._stored_names.get(name, ()))]
        if name in self._nodes:
            names += (dataset(namespace, name.name) for namespace in self._namespaces)
        if aliases := self._catalog.aliases:
            names += [other for known in names for other in aliases.others(known)]
        return tuple(dict.fromkeys(names))

    def _assemble(self) -> None:
        self._everything = sorted({*self._nodes, *self._stored, *self._catalog.assets})
        listed = ListedGraph([*self._own_edges, *self._store_edges()], cache(self._lineage))
        self.graph = CuratedGraph(listed, self._catalog, self)

    def _project_edges(self) -> Iterator[Edge]:
        base, head = self._sides.base, self._sides.head
        gone = {name for name, versions in self._nodes.items() if versions[-1][0] is base}
        for name, versions in self._nodes.items():
            side, node = versions[-1]
            # A consumer that the change takes out of the project may well still exist, so it keeps its edges.
            if side is head or node.kind in CONSUMERS:
                sources = list(map(side.dataset, side.parents(node)))
                if side is head and gone:  # It may still name a deleted table, without `ref`.
                    sources += sorted(gone.intersection(map(base.dataset, base.parents(node))))
                job, key = Job(self._settings.namespace, node.unique_id), node.unique_id if node.is_table else None
                yield from (Edge(source, name, job, "declared", None, key) for source in sources)

    def _lineage(self, key: Hashable) -> ColumnLineage | None:
        if isinstance(key, str):
            return self._comparison.lineage(self._sides.head.tables[key])
        lineage = self._links[key].lineage if isinstance(key, int) else None

        def ours(uses: list[ColumnInput]) -> list[ColumnInput]:
            return [use._replace(dataset=self._ours.get(use.dataset, use.dataset)) for use in uses]

        return lineage and ColumnLineage(
            {k: ours(v) for k, v in lineage.fields.items()}, ours(lineage.rows), lineage.unknown
        )

    def _read_store(self, changed: set[Dataset]) -> None:
        """The store may lack the project's own edges, so it is asked again about the tables that they lead to."""
        asked: set[Dataset] = set()
        wanted = sorted(changed)
        while wanted:
            size = _TABLES_IN_A_REQUEST if self._settings.store_is_remote else len(wanted)
            for start in range(0, len(wanted), size):
                self._take_in(self._surroundings(wanted[start : start + size]))
            asked.update(wanted, self._stored)
            self._assemble()
            wanted = sorted((walk(self.graph, dict.fromkeys(changed)).reached.keys() & self._nodes.keys()) - asked)

    def _surroundings(self, names: Sequence[Dataset]) -> Surroundings:
        jobs = {node.unique_id for name in names for _, node in self._nodes[name]}
        tables = (str(name) if self._sides.namespace else name.name for name in names)
        return ask(surroundings, self._sides.base.project.name, "\n".join(sorted(jobs)), "\n".join(tables))

    def _take_in(self, found: Surroundings) -> None:
        """The store's name for one of the project's tables is found by the job that writes it, or else by its name."""
        by_job = {node.unique_id: name for name, versions in self._nodes.items() for _, node in versions}
        by_name = {name.name.lower(): name for name in self._nodes}
        writes = [(job, name) for job, names in found.written.items() for name in names]
        writes += ((link.job.name, link.target) for link in found.links if link.target)
        self._ours |= {name: by_job[job] for job, name in writes if job in by_job}
        for names, profile in found.profiles:
            alike = (n for n in names if self._sides.namespace in (None, n.namespace) and n.name.lower() in by_name)
            ours = self._ours.get(names[0]) or next((by_name[n.name.lower()] for n in alike), names[0])
            self._ours[names[0]] = ours
            self._stored.setdefault(ours, []).append(profile)
            self._stored_names.setdefault(ours, set()).update(names)
        self._links += found.links

    def _store_edges(self) -> Iterator[Edge]:
        """Without those inside the project, which describe it as it was."""
        project = self._sides.base.project.name
        for key, link in enumerate(self._links):
            source, target = self._ours[link.source], link.target and self._ours[link.target]
            is_built_here = target in self._nodes and any(node.kind != "source" for _, node in self._nodes[target])
            if not is_job_of(project, link.job) and not (is_built_here and source in self._nodes):
                yield Edge(source, target, link.job, link.evidence, None, key if link.lineage else None)
