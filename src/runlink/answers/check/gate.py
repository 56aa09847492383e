"""Compares two versions of a dbt project, follows the changes downstream, and gives a verdict."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec

from runlink.answers.check.approvals import DEFAULT_PATH, Approval, read_approvals, still_needed
from runlink.answers.check.changes.comparison import Comparison
from runlink.answers.check.changes.model import Change
from runlink.answers.check.changes.projects import ProjectPair
from runlink.answers.check.guards import is_guarded, load_catalogs
from runlink.answers.check.merged_graph import MergedGraph
from runlink.answers.impact import Node
from runlink.catalog.patterns import Pattern
from runlink.catalog.profiles import Profile
from runlink.core.errors import RunlinkError
from runlink.core.names import Dataset
from runlink.core.settings import load_settings, setting
from runlink.core.wording import listing
from runlink.dbt.column_lineage import cache_path
from runlink.dbt.project import Project
from runlink.lineage.audience import Contact, described
from runlink.lineage.graphs import EdgeSource, ListedGraph
from runlink.lineage.traversal import Reached, Walk, walk
from runlink.sql.cache import TraceCache

_ORDER = ("blocked", "approved", "passed", "breaking", "semantic", "access", "additive")


class Judged(Change, kw_only=True):
    status: Literal["blocked", "approved", "passed"]
    guarded: list[str]
    """The tier-0 and protected datasets that it reaches, as NAMESPACE#NAME."""
    needs: list[str]
    """What an approval of it still lacks."""


class Verdict(msgspec.Struct):
    blocked: bool
    changes: list[Judged]
    """Blocked ones first."""
    affected: list[Node]
    """What the changes that are not additive reach, the changed tables included. Guarded ones come first."""
    readers: list[str]
    """Jobs that read an affected dataset and write none."""
    contacts: list[Contact]
    notes: list[str]
    """What the answer cannot prove."""


def check(
    base: Path,
    head: Path,
    *,
    approvals: Path | None = None,
    catalog: Path | None = None,
    protect: Sequence[str] = (),
    namespace: str | None = None,
) -> Verdict:
    """`base` and `head` are dbt target folders. `protect` adds patterns to those that the catalog protects."""
    settings = load_settings()
    signed = read_approvals(approvals or DEFAULT_PATH) if approvals or DEFAULT_PATH.exists() else {}
    settings = replace(settings, catalog=catalog or settings.catalog)
    catalogs = load_catalogs(settings.catalog, base, head, is_required=bool(catalog or setting("catalog")))
    patterns = [Pattern(text.strip()) for text in protect]
    with TraceCache(cache_path()) as cache:
        comparison = Comparison(ProjectPair(base, head, namespace, cache))
        merged = MergedGraph(comparison, catalogs, patterns, settings)
        found = list({change.id: change for change in (*comparison.changes, *merged.weakened())}.values())
        risky = [change for change in found if change.kind != "additive"]
        merged.add_store(risky)
        walked = _walk_from(risky, merged.graph)
        if undecided := merged.undecided_guards(walked.reached):
            raise _cannot_tell(undecided, comparison.pair.base.project)
        profiles = {name: merged.profile(name) for name in {*walked.reached, *(c.dataset for c in risky)}}
        guarded = {name for name, profile in profiles.items() if is_guarded(profile)}
        reach = _guarded_reach(risky, _leading_to(guarded, walked, merged.graph), guarded)
    changes = [_judge(change, reach.get(change.id, []), profiles, signed.get(change.id)) for change in found]
    changes.sort(key=lambda it: (_ORDER.index(it.status), _ORDER.index(it.kind), it.name, it.column or "", it.id))
    affected = _affected(walked, profiles)
    owners = {owner.name: owner for node in affected for owner in profiles[Dataset(node.namespace, node.name)].owners}
    readers = walked.readers()
    owners |= {it.name: it for job in readers for it in merged.readers.get(job, ()) if it.name not in owners}
    return Verdict(
        any(change.status == "blocked" for change in changes),
        changes,
        affected,
        sorted({job.name for job in readers}),
        [Contact(owner.name, owner.email, owner.slack) for owner in owners.values()],
        _notes(comparison, merged, walked),
    )


def _cannot_tell(patterns: list[str], project: Project) -> RunlinkError:
    place = project.target_name.removeprefix(f"{project.namespace}/").replace("/", ".")
    return RunlinkError(
        f"Cannot tell whether these tier-0 or protected patterns mean this project: {listing(patterns)}. The base was"
        f" compiled into {place}, which may be CI's name for one of them. Compile it with production's database and"
        f" schema. If those are production's, say so in the catalog with an entry for `{place}.*`, such as its owner."
        " Write a pattern for another system as NAMESPACE#NAME."
    )


def _walk_from(changes: Sequence[Change], graph: EdgeSource) -> Walk:
    return walk(graph, _starts(changes), by_name=any(change.what in ("drop", "rename") for change in changes))


def _starts(changes: Iterable[Change]) -> dict[Dataset, list[str] | None]:
    """A new grant, tier or owner concerns its table and nothing made from it, so it starts from none of its columns."""
    starts: dict[Dataset, list[str] | None] = {}
    for change in changes:
        columns = starts.setdefault(change.dataset, [])
        if change.column and columns is not None and change.node not in change.breaks:
            columns.append(change.column)
        elif change.what not in ("grant", "guard", "owner"):
            starts[change.dataset] = None
    return starts


def _leading_to(guarded: set[Dataset], walked: Walk, graph: EdgeSource) -> EdgeSource:
    """The part of the walk that leads to a guarded dataset, which is all that each change's own walk needs."""
    back = walk(ListedGraph((step.edge for step in walked.steps), lambda _: None), dict.fromkeys(guarded), "upstream")
    return ListedGraph((step.edge for step in back.steps), lambda key: graph.column_lineage([key]).get(key))


def _guarded_reach(changes: Sequence[Change], graph: EdgeSource, guarded: set[Dataset]) -> dict[str, list[Dataset]]:
    return {change.id: sorted(guarded.intersection(_walk_from([change], graph).reached)) for change in changes}


def _judge(
    change: Change, guarded: list[Dataset], profiles: Mapping[Dataset, Profile], approval: Approval | None
) -> Judged:
    needs = still_needed(approval, (profiles[name].owners for name in guarded)) if guarded else []
    return Judged(
        **msgspec.structs.asdict(change),
        status="blocked" if needs else "approved" if guarded else "passed",
        guarded=list(map(str, guarded)),
        needs=needs,
    )


def _affected(walked: Walk, profiles: Mapping[Dataset, Profile]) -> list[Node]:
    assumed = {step.edge.target for step in walked.steps if step.gap}

    def urgency(name: Dataset) -> tuple[object, ...]:
        profile = profiles[name]
        return not is_guarded(profile), described(name, profile).urgency, walked.reached[name].depth, name

    order = sorted(walked.reached, key=urgency)
    return [_node(name, walked.reached[name], profiles[name], name in assumed) for name in order]


def _node(name: Dataset, reached: Reached, profile: Profile, is_assumed: bool) -> Node:
    return Node(
        *name,
        depth=reached.depth,
        columns=sorted(reached.columns.values()),
        owners=[owner.name for owner in profile.owners],
        tier=profile.tier,
        evidence=reached.evidence,
        kind=profile.kind,
        parent=reached.parent and str(reached.parent),
        job=reached.job.name or None if reached.job else None,
        rows=reached.rows or (reached.by_table and not is_assumed),
        by_table=reached.by_table and is_assumed,
        checks=[],
        domain=profile.domain,
        url=profile.url,
        protected=profile.protected,
    )


def _notes(comparison: Comparison, merged: MergedGraph, walked: Walk) -> list[str]:
    pair = comparison.pair
    models = (node for node in pair.head.tables.values() if node.kind == "model")
    never_compiled = [
        node.unique_id for node in models if not node.code and node.unique_id not in comparison.uncompiled
    ]
    gaps = sorted({step.edge.job.name for step in walked.steps if step.gap and step.edge.lineage_key} - {""})
    subjects = {
        "Edited but not compiled on both versions, so taken as changed in every column. Run `dbt compile` on both": (
            comparison.uncompiled
        ),
        "Not compiled, so a changed variable would not show, and a walk goes on by table": never_compiled,
        "Compiled as incremental on one version only. Compile both with --full-refresh": comparison.half_incremental,
        "A hook changes a table whose name is known only when it runs. Review": comparison.unnamed_writers,
        "Column lineage is partial here, so the walk assumed the worst": gaps,
        "Matched to the catalog by table and custom schema, as the base may have CI's names": (
            merged.guesses(walked.reached)
        ),
        "No dataset matches these protected patterns": merged.unmatched_guards(),
    }
    notes = [f"{sentence}: {listing(names)}." for sentence, names in subjects.items() if names]
    notes += sorted(merged.graph.misnamed)
    if merged.is_in_store is False:
        notes.append("The store knows none of the affected tables, so only the project and the catalog were walked.")
    return notes
