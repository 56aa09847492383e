"""Search over datasets, columns, jobs, owners and tags."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import msgspec

from runlink.core.errors import RunlinkError
from runlink.core.names import Dataset
from runlink.lineage.audience import Affected, described
from runlink.lineage.history import History
from runlink.lineage.metadata import profiles
from runlink.store.keys import Job
from runlink.store.reads.facets import schema_fields, text
from runlink.store.reads.listings import Listings
from runlink.store.reads.runs import Run
from runlink.store.reads.search import datasets_named, holders_of, jobs_named, jobs_of_keys

MAX_QUERY = 500
MAX_WORDS = 10
SHOWN = 50
_CANDIDATES = 1000


class ColumnHit(msgspec.Struct):
    column: str
    type: str | None
    dataset: Affected


class JobHit(msgspec.Struct):
    namespace: str
    name: str
    last_run: Run | None


class Search(msgspec.Struct):
    query: str
    datasets: list[Affected] = []
    columns: list[ColumnHit] = []
    jobs: list[JobHit] = []
    owned: list[Affected] = []
    """The datasets with such an owner or tag."""
    truncated: bool = False


def search(history: History, query: str) -> Search:
    """A name must hold every word, in any letter case. A column may be typed as `table.column`."""
    query = query.strip().replace("\0", "").encode(errors="replace").decode()
    words = query.rpartition("#")[2].lower().split() or query.split()
    if len(query) > MAX_QUERY or len(words) > MAX_WORDS:
        raise RunlinkError(f"Search for at most {MAX_WORDS} words and {MAX_QUERY} characters.")
    if not words:
        return Search(query)
    phrase = " ".join(words)
    table, _, column = phrase.rpartition(".")
    assets = sorted(name for name in history.catalog.assets if all(word in name.name.lower() for word in words))
    named = _unique(history, [*assets, *datasets_named(history.connection, words, SHOWN + 1)])
    holders = {} if table and named else holders_of(history.connection, phrase, _CANDIDATES)
    if table:
        tables = datasets_named(history.connection, table.split() or words, SHOWN)
    else:
        tables = list(history.names.of_keys(holders.get("schema", ())).values())
    columns = sorted(_columns(history, tables, column or phrase))
    owning = [*holders.get("ownership", ()), *holders.get("tags", ())]
    owned = _unique(history, sorted({*history.names.of_keys(owning).values(), *_owned_in_catalog(history, phrase)}))
    jobs = [*jobs_named(history.connection, words, SHOWN + 1), *jobs_of_keys(history.connection, owning)]

    known = profiles(history, [*named[:SHOWN], *owned[:SHOWN], *(hit[2] for hit in columns[:SHOWN])], definitions=False)
    return Search(
        query,
        [described(name, known[name]) for name in named[:SHOWN]],
        [ColumnHit(name, kind or None, described(holder, known[holder])) for _, name, holder, kind in columns[:SHOWN]],
        _with_last_runs(history, list(dict.fromkeys(jobs))[:SHOWN]),
        [described(name, known[name]) for name in owned[:SHOWN]],
        any(len(found) > SHOWN for found in (named, columns, owned, jobs)),
    )


def browse(history: History, limit: int, offset: int) -> tuple[list[Affected], int]:
    """Some of the datasets in the order of their names, and how many there are."""
    names, total = Listings(history.connection).page(Dataset, None, limit, offset)
    known = profiles(history, names, definitions=False)
    return [described(name, known[name]) for name in names], total


def _unique(history: History, names: list[Dataset]) -> list[Dataset]:
    shown = history.names.shown(names)
    return list(dict.fromkeys(shown[name] for name in names))


def _columns(history: History, tables: Iterable[Dataset], part: str) -> Iterator[tuple[bool, str, Dataset, str]]:
    """These sort with exact matches first."""
    for dataset, facets in history.facets.of_datasets(tables, ["schema"]).items():
        for field in schema_fields(facets["schema"]):
            if part in (lower := field["name"].lower()):
                yield lower != part, field["name"], dataset, text(field, "type") or ""


def _owned_in_catalog(history: History, phrase: str) -> Iterator[Dataset]:
    for rule in history.catalog.rules:
        if any(phrase in owner.lower() for owner in rule.owners or ()):
            yield from history.directory.matching(rule.pattern)


def _with_last_runs(history: History, jobs: list[Job]) -> list[JobHit]:
    """A job is left out when the viewer may not read its last run."""
    newest = Listings(history.connection).newest_runs(jobs)
    runs = history.runs.get(newest.values())
    return [JobHit(*job, runs.get(newest.get(job, ""))) for job in jobs if job not in newest or newest[job] in runs]
