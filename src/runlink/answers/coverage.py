"""What the graph cannot prove."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Literal

import msgspec

from runlink.catalog.profiles import Profile
from runlink.core.figures import FACET, OMISSIONS, read_figures
from runlink.core.names import Dataset
from runlink.core.near_names import missing_columns
from runlink.lineage.graphs import link_ends
from runlink.lineage.history import History, HistoryGraph
from runlink.lineage.lookalikes import Lookalike, lookalikes
from runlink.lineage.metadata import critical, profiles
from runlink.store.bulk import chunks
from runlink.store.reads.checks import covering_checks
from runlink.store.reads.declarations import declared_inputs
from runlink.store.reads.graph import Edge, edge_order

Lack = Literal["owner", "sla", "check", "observed lineage"]
_Pair = tuple[Dataset, Dataset]

_LINEAGES_AT_ONCE = 2000


class Unproven(msgspec.Struct):
    """A tier-0 dataset. Here and below, a dataset is its NAMESPACE#NAME."""

    dataset: str
    missing: list[Lack]


class EdgeFinding(msgspec.Struct):
    source: str | None
    target: str | None
    job: str | None = None


class UnknownColumns(msgspec.Struct):
    dataset: str
    job: str
    columns: list[str]
    """`*` when the job gives no column lineage, or cannot name them all."""


class NotMeasured(msgspec.Struct):
    dataset: str
    reason: str


class CatalogFinding(msgspec.Struct, frozen=True):
    where: str
    problem: str


class Coverage(msgspec.Struct):
    failed: bool
    """Some tier-0 dataset is unproven."""
    datasets: int
    edges: int
    tier_0: int
    unproven: list[Unproven]
    stale_edges: list[EdgeFinding]
    orphans: list[str]
    unknown_columns: list[UnknownColumns]
    never_observed: list[EdgeFinding]
    """Declared, but the latest runs did not read them."""
    never_declared: list[EdgeFinding]
    """Observed, but missing from their target's declaration."""
    lookalikes: list[Lookalike]
    catalog: list[CatalogFinding]
    not_measured: list[NotMeasured] = []
    """Left out by the last build that made or read them."""


def coverage(history: History) -> Coverage:
    """Reads the whole current graph."""
    graph = history.graph()
    edges = graph.all_edges(ordered=False)
    known = history.names.all().union(history.names.shown(history.catalog.assets).values())
    retired = graph.retired(known)
    live = known - retired - history.recorded_graph().dropped()
    top = {name: profile for name, profile in critical(history).items() if profile.tier == 0 and name in live}
    unproven = _unproven(history, graph, top)
    joining = [edge for edge in edges if edge.source]
    stale = [edge for edge in edges if edge.evidence == "stale"]
    never_observed, never_declared = _disagreements(history, joining, live)
    return Coverage(
        failed=bool(unproven),
        datasets=len(live),
        edges=len(joining),
        tier_0=len(top),
        unproven=unproven,
        stale_edges=[_finding(*edge.ends, edge.job.name) for edge in sorted(stale, key=edge_order)],
        orphans=sorted(map(str, live.difference([edge.source for edge in joining], [edge.target for edge in joining]))),
        unknown_columns=_unknown_columns(history, joining),
        never_observed=[_finding(*pair) for pair in never_observed],
        never_declared=[_finding(*pair) for pair in never_declared],
        lookalikes=lookalikes(live - history.catalog.assets),
        catalog=sorted({*_loose_ends(history), *_misnamed(history), *_retired_in_use(history, retired)}, key=_place),
        not_measured=list(_not_measured(history, live)),
    )


def _place(finding: CatalogFinding) -> tuple[str, int, str]:
    file, _, line = finding.where.rpartition(" ")
    return file, int(line), finding.problem


def _finding(source: Dataset | None, target: Dataset | None, job: str | None = None) -> EdgeFinding:
    return EdgeFinding(str(source) if source else None, str(target) if target else None, job)


def _unproven(history: History, graph: HistoryGraph, top: Mapping[Dataset, Profile]) -> list[Unproven]:
    """Nothing runs or checks a dashboard, so it is as proven as all that it reads."""
    inputs: dict[Dataset, set[Dataset]] = {name: set() for name, profile in top.items() if profile.is_consumer}
    for edge in graph.edges_into(inputs):
        if edge.target and edge.source:
            inputs[edge.target].add(edge.source)
    judged = set(top).union(*inputs.values())
    into = graph.edges_into(judged)
    # A table that an outside loader fills is seen only when it is read.
    unwritten = judged.difference(edge.target for edge in into)
    read = {edge.source for edge in graph.edges_from(unwritten) if edge.evidence == "observed"}
    has: dict[Lack, Collection[Dataset | None]] = {
        "sla": {name for name, profile in profiles(history, judged, definitions=False).items() if profile.sla},
        "check": covering_checks(history.connection, history.names, history.cache, judged),
        "observed lineage": read.union(edge.target for edge in into if edge.evidence == "observed"),
    }

    def lacks(name: Dataset) -> Iterator[Lack]:
        if not top[name].owners:
            yield "owner"
        for what, holders in has.items():
            if name not in holders and not (inputs.get(name) and all(one in holders for one in inputs[name])):
                yield what

    return [Unproven(str(name), missing) for name in top if (missing := list(lacks(name)))]


def _disagreements(history: History, edges: list[Edge], live: set[Dataset]) -> tuple[list[_Pair], list[_Pair]]:
    declared = declared_inputs(history.connection, history.names)
    stated = {(source, target) for target, sources in declared.items() for source in sources if source != target}
    edges = [edge for edge in edges if edge.target in declared]
    confirmed = {edge.ends for edge in edges if edge.evidence == "confirmed"}
    ran = {(e.source, e.target) for e in edges if e.source and e.target and e.run_id}
    unseen = [pair for pair in stated - ran if live.issuperset(pair) and pair not in confirmed]
    readers = profiles(history, (target for _, target in unseen), definitions=False)
    return sorted(pair for pair in unseen if not readers[pair[1]].is_consumer), sorted(ran - stated)


def _unknown_columns(history: History, edges: list[Edge]) -> list[UnknownColumns]:
    traced = history.cache.fully_traced
    edges = [edge for edge in edges if edge.lineage_key not in traced]
    unknown: dict[object, tuple[str, ...]] = {}
    for keys in chunks({edge.lineage_key for edge in edges} - {None}, _LINEAGES_AT_ONCE):
        unknown |= {key: index.unknown for key, index in history.graph().column_indexes(keys).items()}
    gaps: dict[tuple[Dataset, str], set[str]] = {}
    for edge in edges:
        if edge.target and (columns := unknown.get(edge.lineage_key, ("*",))):
            gaps.setdefault((edge.target, edge.job.name), set()).update(columns)
    return [UnknownColumns(str(target), job, sorted(columns)) for (target, job), columns in sorted(gaps.items())]


def _not_measured(history: History, datasets: set[Dataset]) -> Iterator[NotMeasured]:
    suspects = datasets & history.measurements.perhaps_omitted()
    for name, found in sorted(history.facets.of_datasets(suspects, [FACET]).items()):
        if (figures := read_figures(found[FACET])) and figures.not_measured:
            yield NotMeasured(str(name), OMISSIONS[figures.not_measured])


def _loose_ends(history: History) -> Iterator[CatalogFinding]:
    for rule in history.catalog.rules:
        is_stated = rule.pattern.dataset in history.catalog.assets or history.catalog.feeds(rule.pattern)
        if not (rule.retired or is_stated or history.directory.matching(rule.pattern)):
            yield CatalogFinding(rule.where, f"{rule.pattern.text!r} matches no dataset.")
    ends = [(link.where, end) for link in history.catalog.links for end in (link.source, link.target)]
    distinct = {end.text: end for _, end in ends}
    counts = {text: len(link_ends(history.directory, end)) for text, end in distinct.items()}
    for where, end in ends:
        if not counts[end.text]:
            yield CatalogFinding(where, f"{end.text!r} matches no dataset.")
        elif counts[end.text] > 1 and not end.is_wild:
            yield CatalogFinding(where, f"{end.text!r} matches {counts[end.text]} datasets; each gets the edge.")


def _misnamed(history: History) -> Iterator[CatalogFinding]:
    """A wildcard may well name a column that only some of its tables have."""
    catalog = history.catalog
    stated = [(rule.where, rule.pattern, list(rule.pii)) for rule in catalog.rules if rule.pii]
    stated += [(link.where, link.source, link.columns) for link in catalog.links if link.columns]
    patterns = {pattern.text: pattern for _, pattern, _ in stated if not pattern.is_wild}
    tables = {text: link_ends(history.directory, pattern) for text, pattern in patterns.items()}
    known = history.directory.columns({name for names in tables.values() for name in names})
    for where, pattern, columns in stated:
        for name in tables.get(pattern.text, ()):
            yield from (CatalogFinding(where, fault) for fault in missing_columns(name, columns, known))


def _retired_in_use(history: History, retired: set[Dataset]) -> Iterator[CatalogFinding]:
    """Walks leave out what is retired, which hides a path that is still alive."""
    for edge in history.recorded_graph().edges_from(retired):
        if (source := edge.source) in retired and edge.target not in retired and edge.evidence != "stale":
            rules = history.catalog.rules_for(history.names.groups([source])[source])
            where = [rule.where for rule in rules if rule.retired][-1]
            yield CatalogFinding(where, f"{source.name!r} is retired, but {edge.job.name!r} still reads it.")
