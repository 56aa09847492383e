"""The graph as it will be after the change: the head's models, with what the catalog and the store add around them."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache

from msgspec.structs import replace

from runlink.answers.ask import ask_with
from runlink.answers.check.changes.comparison import Comparison
from runlink.answers.check.changes.definitions import SemanticInputs
from runlink.answers.check.changes.hooks import HookEdge
from runlink.answers.check.changes.model import Change, change
from runlink.answers.check.changes.projects import ProjectVersion
from runlink.answers.check.guards import Catalogs, Declaration, is_guard, is_guarded, lost_links, weakening
from runlink.answers.check.production import Production, is_for_tables, possible_namespaces
from runlink.answers.check.stored import (
    Link,
    StoredDownstream,
    in_requests,
    is_job_of,
    stored_downstream,
    stored_figures,
)
from runlink.catalog.model import Catalog, Owner
from runlink.catalog.patterns import Pattern, PatternIndex, qualified
from runlink.catalog.profiles import Profile, merge_profile
from runlink.core.columns import ColumnInput, ColumnLineage
from runlink.core.figures import Figures
from runlink.core.names import Dataset, dataset
from runlink.core.settings import Settings
from runlink.core.times import as_utc
from runlink.dbt.artifacts import Node
from runlink.dbt.descriptions import dataset_facets
from runlink.dbt.project import CONSUMERS
from runlink.lineage.graphs import CuratedGraph, ListedGraph, link_ends
from runlink.lineage.traversal import walk
from runlink.sql.comparison import Difference
from runlink.store.database import has_database
from runlink.store.keys import Job
from runlink.store.reads.graph import Edge

_BUILT = ("model", "seed", "snapshot")


def has_store(settings: Settings) -> bool:
    return settings.store_is_remote or has_database(settings)


class MergedGraph:
    """Datasets go by the base's names, even where the store or the catalog has others for them."""

    def __init__(
        self, comparison: Comparison, catalogs: Catalogs, protected: Sequence[Pattern], settings: Settings
    ) -> None:
        self._comparison, self._catalogs, self._protected, self._settings = comparison, catalogs, protected, settings
        self._catalog = catalogs.base
        self._pair = pair = comparison.pair
        self._nodes: dict[Dataset, list[tuple[ProjectVersion, Node]]] = {}
        for version in (pair.base, pair.head):
            for node in version.project.nodes.values():
                if node.is_table or node.kind in CONSUMERS:
                    self._nodes.setdefault(version.dataset(node), []).append((version, node))
        rules = [rule for catalog in set(catalogs) for rule in catalog.rules]
        ends = [end for link in self._catalog.links for end in (link.source, link.target)]
        patterns = [*protected, *(rule.pattern for rule in rules), *ends]
        self._adapter = pair.base.project.manifest.metadata.adapter_type or ""
        self._namespaces = [] if pair.namespace else possible_namespaces(patterns, self._adapter)
        self._stored: dict[Dataset, list[Profile]] = {}
        self._stored_names: dict[Dataset, set[Dataset]] = {}
        self._project_names: dict[Dataset, Dataset] = {}
        self._links: list[Link] = []
        self.stored_columns: set[tuple[Dataset, str]] = set()
        self.readers: dict[Job, tuple[Owner, ...]] = {}
        """The owners of the stored jobs that only read."""
        self._semantic = SemanticInputs(pair)
        self._production = Production({}, {})
        self._own_edges = list(self._project_edges())
        self._assemble()
        self.is_in_store: bool | None = None
        """Whether the store knows any of the tables reached. None when there is no store, or nothing to ask."""
        self._built = {name: node for name, ((_, node), *_) in self._nodes.items() if node.kind in _BUILT}
        self._guess_names([*protected, *(rule.pattern for rule in rules if is_guard(rule)), *ends], patterns)

    def add_store(self, names: Iterable[Dataset]) -> None:
        """What it knows of these tables, and downstream of them."""
        if (changed := set(names) & self._nodes.keys()) and has_store(self._settings):
            self._read_store(changed)
            self.is_in_store = bool(self._stored)

    def stored_figures(self, nodes: Sequence[Node]) -> dict[str, Figures]:
        """Of the base's nodes. Those of the head's own build, which may be in the store too, are left out."""
        lines = [f"{node.unique_id}\t{self._store_name(self._pair.base.dataset(node))}" for node in nodes]
        before = as_utc(self._pair.head.project.manifest.metadata.generated_at)
        found: dict[str, Figures] = {}
        for part in in_requests(lines, self._settings) if has_store(self._settings) else ():
            found |= ask_with(self._settings, stored_figures, "\n".join(part), before)
        return found

    def _store_name(self, name: Dataset) -> str:
        return str(name) if self._pair.namespace else name.name

    def matching(self, pattern: Pattern) -> list[Dataset]:
        piece = pattern.longest_piece
        has_other_names = self._catalog.aliases or self._stored
        near = [
            name
            for name in self._datasets
            if has_other_names or piece in name.name.lower() or name in self._production.names
        ]
        return [name for name, names in self.groups(near).items() if any(map(pattern.matches, names))]

    def _unmatched_patterns(self) -> list[Pattern]:
        """The patterns that should guard a dataset and match none. The store may hold those of the catalog."""
        unmatched = [pattern for pattern in self._protected if not self.matching(pattern)]
        return unmatched if self.is_in_store else unmatched + self._unmatched_rules()

    def unmatched_guards(self) -> list[str]:
        return [pattern.text for pattern in self._unmatched_patterns() if not self._catalog.feeds(pattern)]

    def has_guarded(self, reached: Iterable[Dataset]) -> bool:
        """Among these, or anywhere in the project."""
        return any(is_guarded(self.profile(name)) for name in (*reached, *self._nodes))

    def guesses(self, names: Iterable[Dataset]) -> list[str]:
        """Those of these tables that are taken for a table of another name."""
        guessed = (name for name in names if name in self._production.names and name not in self._stored)
        return [f"{name.name} as {min(self._production.names[name]).name}" for name in guessed]

    def undecided_guards(self, reached: Collection[Dataset]) -> list[str]:
        """Unmatched patterns that may mean a table which is reached."""
        unmatched = filter(self._is_for_tables, self._unmatched_patterns()) if reached and not self.is_in_store else ()
        return [
            pattern.text for pattern in unmatched if any(self._production.may_mean(pattern, name) for name in reached)
        ]

    def weakened(self) -> Iterator[Change]:
        """The edits to tiers, owners, protection and the catalog's edges that make a guarded dataset less so."""
        base, head = self._pair.base, self._pair.head
        dropped = {it.dataset for it in self._comparison.changes if it.what == "drop" and not it.column}
        if self._catalogs.base is self._catalogs.head:
            names = [name for name in self._nodes if self._labels(base, name) != self._labels(head, name)]
        else:
            elsewhere = (
                qualified(pattern.text) or self._catalog.stand_in(pattern) for pattern in self._unmatched_rules()
            )
            names = list(dict.fromkeys([*self._datasets, *elsewhere]))
        for name in (name for name in names if name not in dropped):
            if difference := weakening(self._declaration(base, name), self._declaration(head, name)):
                yield self._change(name, difference)
        for link in lost_links(self._catalogs):
            detail = f"the catalog drops or narrows its edge from {link.source.text}"
            for name in link_ends(self, link.target) or [self._catalog.stand_in(link.target)]:
                yield self._change(name, Difference("inputs", None, detail, link.source.text))

    def groups(self, wanted: Iterable[Dataset]) -> Mapping[Dataset, tuple[Dataset, ...]]:
        return {name: self._names(name) for name in wanted}

    def columns(self, wanted: Collection[Dataset]) -> Mapping[Dataset, Collection[str]]:
        found = {}
        for name in wanted:
            models = [version.traced(node) for version, node in self._nodes.get(name, ()) if node.kind == "model"]
            traces = [model.trace for model in models if model]
            if len(traces) == len(models) and not any(trace.unnamed for trace in traces):
                found[name] = {column.name.lower() for trace in traces for column in trace.columns}
        return found

    def profile(self, name: Dataset) -> Profile:
        """The stricter tier counts, and the base's owners, so that a change cannot unguard its own table."""
        names = self._names(name)
        found = [dataset_facets(version.project, node, None) for version, node in self._nodes.get(name, ())]
        views = [merge_profile(self._catalog, names, facets) for facets in found or [{}]]
        if self._catalogs.base is not self._catalogs.head:
            views.append(self._declaration(self._pair.head, name).profile)
        stored = self._stored.get(name, [])
        first = views[0] if found or not stored else stored[0]
        owners = {owner.name.lower(): owner for view in (*stored, views[0]) for owner in view.owners}
        return replace(
            first,
            owners=tuple(owners.values()) or views[-1].owners,
            tier=min((view.tier for view in (*views, *stored) if view.tier is not None), default=None),
            protected=self._is_listed(names) or any(view.protected for view in (*views, *stored)),
        )

    def _is_listed(self, names: Sequence[Dataset]) -> bool:
        return any(pattern.matches(name) for pattern in self._protected for name in names)

    def _node(self, version: ProjectVersion, name: Dataset) -> Node | None:
        """A table can be a source too, and then the node that builds it comes last."""
        return next((node for of, node in reversed(self._nodes.get(name, ())) if of is version), None)

    def _labels(self, version: ProjectVersion, name: Dataset) -> object:
        project, node = version.project, self._node(version, name)
        return node and (project.tier(node), project.owners(node), project.group(node), node.tags, node.setting("tags"))

    def _declaration(self, version: ProjectVersion, name: Dataset) -> Declaration:
        catalog = self._catalogs.base if version is self._pair.base else self._catalogs.head
        names, node = self._names(name, catalog), self._node(version, name)
        profile = merge_profile(catalog, names, dataset_facets(version.project, node, None) if node else {})
        return Declaration(
            replace(profile, protected=profile.protected or self._is_listed(names)), catalog.rules_for(names)
        )

    def _change(self, name: Dataset, difference: Difference) -> Change:
        node = self._node(self._pair.base, name)
        return change(node.unique_id if node else str(name), name, difference, [])

    def _unmatched_rules(self) -> list[Pattern]:
        guards = [rule.pattern for rule in self._catalog.rules if is_guard(rule)]
        names = self._datasets if guards else ()
        used = {rule.pattern for name in names for rule in self._catalog.rules_for(self._names(name))}
        return [pattern for pattern in guards if pattern not in used]

    def _is_for_tables(self, pattern: Pattern) -> bool:
        return is_for_tables(pattern, self._pair.namespace, self._adapter)

    def _guess_names(self, wanted: Iterable[Pattern], known: Iterable[Pattern]) -> None:
        """Find the tables that the wanted patterns mean, unless the known ones show the names to be production's."""
        index = PatternIndex((pattern, pattern) for pattern in known if self._is_for_tables(pattern))
        matches = {name: index.matching(self._names(name)) for name in self._datasets} if index else {}
        self._production = Production(self._built, matches)
        unmatched = set(filter(self._is_for_tables, wanted)).difference(*matches.values())
        for pattern in {pattern.text: pattern for pattern in unmatched}.values():
            self._production.place(pattern)

    def _names(self, name: Dataset, catalog: Catalog | None = None) -> tuple[Dataset, ...]:
        names = [name, *sorted(self._stored_names.get(name) or self._production.names.get(name) or ())]
        if name in self._nodes:
            names += (dataset(namespace, name.name) for namespace in self._namespaces)
        if aliases := (catalog or self._catalog).aliases:
            names += [other for known in names for other in aliases.others(known)]
        return tuple(dict.fromkeys(names))

    def _assemble(self) -> None:
        self._datasets = sorted({*self._nodes, *self._stored, *self._catalog.assets})
        listed = ListedGraph([*self._own_edges, *self._store_edges()], cache(self._lineage))
        self.graph = CuratedGraph(listed, self._catalog, self)

    def _project_edges(self) -> Iterator[Edge]:
        base, head = self._pair.base, self._pair.head
        gone = {name for name, versions in self._nodes.items() if versions[-1][0] is base}
        for name, versions in self._nodes.items():
            version, node = versions[-1]
            # A consumer that the change takes out of the project may well still exist, so it keeps its edges.
            if version is head or node.kind in CONSUMERS:
                sources = list(map(version.dataset, version.parents(node)))
                if version is head and gone:  # It may still name a deleted table, without `ref`.
                    sources += sorted(gone.intersection(map(base.dataset, base.parents(node))))
                if version is head:
                    sources += map(head.dataset, self._semantic.parents(node))
                has_lineage = node.is_table or (version is head and node.kind != "exposure")
                job, key = Job(self._settings.namespace, node.unique_id), node.unique_id if has_lineage else None
                yield from (Edge(source, name, job, "declared", None, key) for source in dict.fromkeys(sources))
        for edge in self._comparison.hook_edges:
            yield Edge(edge.source, edge.target, Job(self._settings.namespace, edge.hook), "declared", None, edge)

    def _lineage(self, key: Hashable) -> ColumnLineage | None:
        if isinstance(key, HookEdge):
            return key.lineage
        if isinstance(key, str):
            node = self._pair.head.project.nodes[key]
            return self._comparison.lineage(node) if node.is_table else self._semantic.lineage(node)
        lineage = self._links[key].lineage if isinstance(key, int) else None

        def ours(uses: list[ColumnInput]) -> list[ColumnInput]:
            return [use._replace(dataset=self._project_names.get(use.dataset, use.dataset)) for use in uses]

        return lineage and ColumnLineage(
            {k: ours(v) for k, v in lineage.fields.items()}, ours(lineage.rows), lineage.unknown, ours(lineage.named)
        )

    def _read_store(self, changed: set[Dataset]) -> None:
        """The store may lack the project's own edges, so it is asked again about the tables that they lead to."""
        asked: set[Dataset] = set()
        wanted = sorted(changed)
        while wanted:
            for part in in_requests(wanted, self._settings):
                self._merge_stored(self._ask_store(part))
            asked.update(wanted, self._stored)
            self._assemble()
            wanted = sorted((walk(self.graph, dict.fromkeys(changed)).reached.keys() & self._nodes.keys()) - asked)

    def _ask_store(self, names: Sequence[Dataset]) -> StoredDownstream:
        jobs = {node.unique_id for name in names for _, node in self._nodes[name]}
        tables = map(self._store_name, names)
        project = self._pair.base.project.name
        return ask_with(self._settings, stored_downstream, project, "\n".join(sorted(jobs)), "\n".join(tables))

    def _merge_stored(self, found: StoredDownstream) -> None:
        """The store's name for one of the project's tables is found by the job that writes it, or else by its name."""
        by_job = {node.unique_id: name for name, versions in self._nodes.items() for _, node in versions}
        by_name = {name.name.lower(): name for name in self._nodes}
        writes = [(job, name) for job, names in found.written.items() for name in names]
        writes += ((link.job.name, link.target) for link in found.links if link.target)
        self._project_names |= {name: by_job[job] for job, name in writes if job in by_job}
        for names, profile in found.profiles:
            alike = (n for n in names if self._pair.namespace in (None, n.namespace) and n.name.lower() in by_name)
            ours = self._project_names.get(names[0]) or next((by_name[n.name.lower()] for n in alike), names[0])
            self._project_names[names[0]] = ours
            self._stored.setdefault(ours, []).append(profile)
            self._stored_names.setdefault(ours, set()).update(names)
        self._links += found.links
        self.stored_columns |= {(self._project_names[name], it) for name, columns in found.columns for it in columns}
        self.readers |= {job: profile.owners for job, profile in found.readers}

    def _store_edges(self) -> Iterator[Edge]:
        """Without those inside the project, which describe it as it was."""
        project = self._pair.base.project.name
        for key, link in enumerate(self._links):
            source, target = self._project_names[link.source], link.target and self._project_names[link.target]
            is_built_here = target in self._nodes and any(node.kind != "source" for _, node in self._nodes[target])
            if not is_job_of(project, link.job) and not (is_built_here and source in self._nodes):
                yield Edge(source, target, link.job, link.evidence, None, key if link.lineage else None)
