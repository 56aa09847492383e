"""Follows changes downstream, and says which of them are blocked."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal

import msgspec

from runlink.answers.check.approvals import Approval, still_needed
from runlink.answers.check.changes.model import Change
from runlink.answers.check.effects import Effect
from runlink.answers.check.guards import is_guarded
from runlink.answers.impact import Node, reached_node
from runlink.catalog.model import Owner
from runlink.catalog.profiles import Profile
from runlink.core.names import Dataset
from runlink.core.wording import listing
from runlink.lineage.audience import Contact, described
from runlink.lineage.graphs import EdgeSource, ListedGraph
from runlink.lineage.traversal import Reached, Walk, walk
from runlink.store.keys import Job

_ORDER = ("blocked", "approved", "passed", "breaking", "semantic", "access", "additive")


class Judged(Change, kw_only=True):
    status: Literal["blocked", "approved", "passed"]
    guarded: list[str]
    """The tier-0 and protected datasets that it reaches, as NAMESPACE#NAME."""
    needs: list[str]
    """What an approval of it still lacks."""
    moved: bool | None = None
    """Whether a figure moved in what it reaches. None unless its table was measured, with sums, in both builds."""


class Verdict(msgspec.Struct):
    blocked: bool
    changes: list[Judged]
    """Blocked ones first."""
    affected: list[Node]
    """What the changes that are not additive reach, the changed tables included. Guarded ones come first."""
    readers: list[str]
    """Jobs that read an affected dataset and write none."""
    contacts: list[Contact]
    notes: list[str] = []
    """What the answer cannot prove."""
    effects: list[Effect] = []
    """For the affected tables that both builds measured, in the same order."""


def judge(
    changes: Iterable[Change],
    graph: EdgeSource,
    walked: Walk,
    profile_of: Callable[[Dataset], Profile],
    readers: Mapping[Job, Sequence[Owner]],
    signed: Mapping[str, Approval],
) -> Verdict:
    """`walked` is the walk from all the changes, and `readers` has the owners of the jobs that only read."""
    profiles = {name: profile_of(name) for name in walked.reached}
    guarded = {name for name, profile in profiles.items() if is_guarded(profile)}
    towards = _leading_to(guarded, walked, graph)
    judged = [
        _judge(it, sorted(guarded.intersection(walk_from([it], towards).reached)), profiles, signed.get(it.id))
        for it in {it.id: it for it in changes}.values()
    ]
    judged.sort(key=lambda it: (_ORDER.index(it.status), _ORDER.index(it.kind), it.name, it.column or "", it.id))
    affected = _affected(walked, profiles)
    owners = {owner.name: owner for node in affected for owner in profiles[Dataset(node.namespace, node.name)].owners}
    jobs = walked.readers()
    owners |= {it.name: it for job in jobs for it in readers.get(job, ()) if it.name not in owners}
    contacts = [Contact(owner.name, owner.email, owner.slack) for owner in owners.values()]
    return Verdict(any(it.needs for it in judged), judged, affected, sorted({job.name for job in jobs}), contacts)


def sentences(subjects: Mapping[str, Sequence[str]]) -> list[str]:
    return [f"{sentence}: {listing(names)}." for sentence, names in subjects.items() if names]


def walk_from(changes: Sequence[Change], graph: EdgeSource) -> Walk:
    return walk(graph, _starts(changes), by_name=any(change.what in ("drop", "rename") for change in changes))


def _starts(changes: Iterable[Change]) -> dict[Dataset, list[str] | None]:
    """A grant, tier, owner or test concerns its own table only, so it starts from none of its columns."""
    starts: dict[Dataset, list[str] | None] = {}
    for change in (change for change in changes if change.what not in ("add", "unreadable")):
        columns = starts.setdefault(change.dataset, [])
        if change.column and columns is not None and change.node not in change.breaks:
            columns.append(change.column)
        elif change.what not in ("grant", "guard", "owner", "test"):
            starts[change.dataset] = None
    return starts


def _leading_to(guarded: set[Dataset], walked: Walk, graph: EdgeSource) -> EdgeSource:
    """The part of the walk that leads to a guarded dataset, which is all that each change's own walk needs."""
    back = walk(ListedGraph((step.edge for step in walked.steps), lambda _: None), dict.fromkeys(guarded), "upstream")
    return ListedGraph((step.edge for step in back.steps), lambda key: graph.column_lineage([key]).get(key))


def _judge(
    change: Change, guarded: list[Dataset], profiles: Mapping[Dataset, Profile], approval: Approval | None
) -> Judged:
    is_held = bool(guarded) or change.must_be_approved
    needs = still_needed(approval, (profiles[name].owners for name in guarded)) if is_held else []
    return Judged(
        **msgspec.structs.asdict(change),
        status="blocked" if needs else "approved" if is_held else "passed",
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
    node = reached_node(name, reached, reached.parent and str(reached.parent), profile, [], by_column=is_assumed)
    node.rows |= reached.by_table and not is_assumed  # The change is to the whole table, so it is to every column.
    return node
