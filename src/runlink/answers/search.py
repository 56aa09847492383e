"""Search over datasets, columns, metrics, jobs, owners, tags and descriptions."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from runlink.core.errors import RunlinkError
from runlink.core.names import Dataset
from runlink.core.near_names import near_names
from runlink.core.wording import storable
from runlink.lineage.audience import Affected, described
from runlink.lineage.history import History
from runlink.lineage.metadata import critical, profiles
from runlink.store.keys import Job
from runlink.store.reads.facets import schema_fields, text
from runlink.store.reads.listings import Listings
from runlink.store.reads.runs import Run
from runlink.store.reads.search import datasets_named, holders_of, jobs_named, jobs_of_keys, texts_holding

MAX_QUERY = 500
MAX_WORDS = 10
SHOWN = 50
MOST = 1000
_QUOTES = re.compile("[\0\"'`\\[\\]\u2018\u2019\u201c\u201d]")
_SHORTEST_CORRECTED = 4
_LIKENESS = 0.75


class ColumnHit(msgspec.Struct):
    column: str
    type: str | None
    description: str | None
    dataset: Affected


class JobHit(msgspec.Struct):
    namespace: str
    name: str
    last_run: Run | None


class Search(msgspec.Struct):
    query: str
    corrected: str | None = None
    """What was searched for instead, when nothing matched the query."""
    datasets: list[Affected] = []
    """Tables, metrics and dashboards with such a name."""
    columns: list[ColumnHit] = []
    described: list[Affected] = []
    """Other datasets, with such a description."""
    descriptions: dict[str, str] = {}
    """Of those, by NAMESPACE#NAME."""
    owned: list[Affected] = []
    """The datasets with such an owner or tag."""
    jobs: list[JobHit] = []
    truncated: bool = False

    @property
    def is_empty(self) -> bool:
        return not (self.datasets or self.columns or self.described or self.owned or self.jobs)


def search(history: History, query: str, limit: int = SHOWN) -> Search:
    """Find tables, columns, metrics, dashboards and jobs by name, description, owner or tag.

    A hit holds every word, in any letter case. A column may be typed as `table.column`. A typo is forgiven.
    """
    query = storable(query.strip())
    bare = _QUOTES.sub("", query).lower()
    words = bare.rpartition("#")[2].split() or bare.split()
    if len(query) > MAX_QUERY or len(words) > MAX_WORDS:
        raise RunlinkError(f"Search for at most {MAX_WORDS} words and {MAX_QUERY} characters.")
    if not 0 < limit <= MOST:
        raise RunlinkError(f"The limit must be from 1 to {MOST:,}.")
    found = _search(history, Search(query), words, limit) if words else Search(query)
    if found.is_empty and (meant := [_corrected(history, word) for word in words]) != words:
        other = _search(history, Search(query, " ".join(meant)), meant, limit)
        return found if other.is_empty else other
    return found


def _search(history: History, answer: Search, words: list[str], limit: int) -> Search:
    connection, phrase = history.connection, " ".join(words)
    table, _, column = phrase.rpartition(".")
    named = datasets_named(connection, words, MOST)
    important = critical(history) if len(named) == MOST else ()  # Or they might be among those left out.
    named += (name for name in (*history.catalog.assets, *important) if _holds(name.name, words))
    holders = {} if table and named else holders_of(connection, words, MOST)
    held = {facet: list(history.names.of_keys(keys).values()) for facet, keys in holders.items()}
    tables = datasets_named(connection, table.split() or words, SHOWN) if table else held.get("schema", [])
    columns = list(_columns(history, tables, column.split() or words))
    owned = [*held.get("ownership", ()), *held.get("tags", ()), *_in_catalog(history, words, owners=True)]
    about = [*held.get("documentation", ()), *_in_catalog(history, words, owners=False)]

    shown = history.names.shown([*named, *owned, *about, *(hit[0] for hit in columns)])
    known = {name: described(name, it) for name, it in profiles(history, shown.values(), definitions=False).items()}

    gone = history.recorded_graph().dropped() if shown else set()
    columns = [hit for hit in columns if shown[hit[0]] not in gone]

    def ranked(names: Iterable[Dataset]) -> list[Affected]:
        found = {shown[name] for name in names} - gone
        order = sorted((_distance(it.name, words), known[it].urgency, len(it.name), it.name, it) for it in found)
        return [known[it] for *_, it in order]

    columns.sort(key=lambda hit: (_distance(hit[1], column.split()), known[shown[hit[0]]].urgency, hit[1], hit[0]))
    others = [key for facet in ("ownership", "tags", "documentation") for key in holders.get(facet, ())]
    jobs = list(dict.fromkeys([*jobs_named(connection, words, limit + 1), *jobs_of_keys(connection, others)]))
    lists = ranked(named), ranked(set(about).difference(named)), ranked(owned)
    answer.datasets, answer.described, answer.owned = (found[:limit] for found in lists)
    answer.columns = [ColumnHit(name, kind, said, known[shown[it]]) for it, name, kind, said in columns[:limit]]
    definitions = profiles(history, [it.key for it in answer.described])
    answer.descriptions = {str(name): it.definition for name, it in definitions.items() if it.definition}
    answer.jobs = _with_last_runs(history, jobs[:limit])
    answer.truncated = any(len(found) > limit for found in (*lists, columns, jobs))
    return answer


def _holds(said: str | None, words: Sequence[str]) -> bool:
    lower = (said or "").lower()
    return all(word in lower for word in words)


def _distance(name: str, words: Sequence[str]) -> int:
    """0 for the very name, 1 for one that holds the words, and 2 for a hit by something else."""
    parts, typed = re.split(r"[./]", name.lower()), "_".join(words)
    return 0 if ".".join(parts[-typed.count(".") - 1 :]).replace(" ", "_") == typed else 1 if _holds(name, words) else 2


def _corrected(history: History, typed: str) -> str:
    """With each part that is in no name or description replaced by the nearest that is."""
    catalog = history.catalog
    stated = [*(name.name for name in catalog.assets), *(it for rule in catalog.rules for it in rule.owners or ())]

    def nearest(found: re.Match[str]) -> str:
        word, middle = found[0], len(found[0]) // 2
        # One wrong, missing, extra or swapped letter leaves one of these two intact.
        pieces = word[:middle], word[middle + 1 :]
        known = " ".join(said for piece in pieces for said in texts_holding(history.connection, piece, MOST))
        known = " ".join([known, *stated]).lower()
        pool = {*re.findall(r"\w+", known), *re.findall(r"[^\W_]+", known)}
        return word if word in known else next(iter(near_names(word, pool, likeness=_LIKENESS)), word)

    return re.sub(rf"\w{{{_SHORTEST_CORRECTED},}}", nearest, typed)


def _columns(
    history: History, tables: Iterable[Dataset], words: Sequence[str]
) -> Iterator[tuple[Dataset, str, str | None, str | None]]:
    for dataset, facets in history.facets.of_datasets(tables, ["schema"]).items():
        for field in schema_fields(facets["schema"]):
            if _holds(f"{field['name']} {text(field, 'description') or ''}", words):
                yield dataset, field["name"], text(field, "type"), text(field, "description")


def _in_catalog(history: History, words: Sequence[str], *, owners: bool) -> Iterator[Dataset]:
    for rule in history.catalog.rules:
        if any(_holds(said, words) for said in ((*(rule.owners or ()), rule.domain) if owners else [rule.definition])):
            yield from history.directory.matching(rule.pattern)[:MOST]


def _with_last_runs(history: History, jobs: list[Job]) -> list[JobHit]:
    """A job is left out when the viewer may not read its last run."""
    newest = Listings(history.connection).newest_runs(jobs)
    runs = history.runs.get(newest.values())
    return [JobHit(*job, runs.get(newest.get(job, ""))) for job in jobs if job not in newest or newest[job] in runs]
