"""Datasets by what they have in common, for someone who has no name in mind."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from runlink.answers.incidents import diagnose
from runlink.core.names import Dataset
from runlink.core.times import now
from runlink.lineage.audience import Affected, described
from runlink.lineage.history import History
from runlink.lineage.metadata import profiles
from runlink.store.reads.listings import Listings

FIELDS = ("database", "schema", "project", "owner", "tier", "status")
NO_FAULT = "no known fault"
MOST_CHOICES = 1000
_NONE = "(none)"
_DBT_NODE = re.compile(r"(?:model|seed|snapshot)\.([^.]+)\.")


class Browsed(NamedTuple):
    datasets: list[Affected]
    total: int
    choices: dict[str, list[str]]
    """For each field, the values that some dataset has together with what is chosen in the others."""
    symptoms: Mapping[Dataset, list[str]]


class Index(NamedTuple):
    names: list[Dataset]
    places: dict[str, dict[str, set[int]]]
    """In `names`, by field and value."""
    symptoms: dict[Dataset, list[str]]


def index(history: History) -> Index:
    """Reads every dataset."""
    stored, _ = Listings(history.connection).page(Dataset, None, 2**31)
    names = sorted(set(history.names.shown([*stored, *history.catalog.assets]).values()), key=lambda it: it[::-1])
    known = profiles(history, names, definitions=False)
    nodes = ((edge.target, _DBT_NODE.match(edge.job.name)) for edge in history.graph().all_edges())
    projects = {name: node[1] for name, node in nodes if node}
    symptoms: dict[Dataset, list[str]] = {}
    for case in diagnose(history, now()):
        for name, words in case.incident.symptoms.items():
            symptoms[name] = list(dict.fromkeys([*symptoms.get(name, ()), *words]))
    places: dict[str, dict[str, set[int]]] = {field: {} for field in FIELDS}
    for place, name in enumerate(names):
        it = known[name]
        above = [] if it.kind == "file" or it.is_consumer else name.name.split(".")[:-1]
        tiers = [] if it.tier is None else [str(it.tier)]
        project = [projects[name]] if name in projects else []
        values = above[-2:-1], above[-1:], project, [owner.name for owner in it.owners], tiers
        for field, own in zip(FIELDS, (*values, symptoms.get(name) or [NO_FAULT]), strict=True):
            for value in own or [_NONE]:
                places[field].setdefault(value, set()).add(place)
    return Index(names, places, symptoms)


def browse(history: History, known: Index | None, chosen: Mapping[str, str], limit: int, offset: int) -> Browsed:
    """In the order of their names. Until there is an index, nothing can be chosen."""
    if known is None:
        names, total = ([], 0) if chosen else Listings(history.connection).page(Dataset, None, limit, offset)
        return Browsed(_described(history, names), total, {}, {})

    def matching(but: str | None = None) -> set[int] | None:
        sets = [known.places[field].get(value, set()) for field, value in chosen.items() if field != but]
        return set.intersection(*sets) if sets else None

    choices = {}
    for field, values in known.places.items():
        others = matching(field)
        possible = (value for value, its in values.items() if others is None or not its.isdisjoint(others))
        choices[field] = sorted(possible, key=str.lower)[:MOST_CHOICES]
    found = matching()
    places = range(len(known.names)) if found is None else sorted(found)
    listed = _described(history, [known.names[place] for place in places[offset : offset + limit]])
    return Browsed(listed, len(places), choices, known.symptoms)


def _described(history: History, names: list[Dataset]) -> list[Affected]:
    known = profiles(history, names, definitions=False)
    return [described(name, known[name]) for name in names]
