"""What the gate asks the store. These are questions like any other, so that a server can answer them."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import TypeVar

import msgspec

from runlink.catalog.patterns import Pattern
from runlink.catalog.profiles import Profile
from runlink.core.columns import ColumnLineage
from runlink.core.figures import Figures, read_figures
from runlink.core.names import Dataset
from runlink.core.settings import Settings
from runlink.lineage.history import History
from runlink.lineage.metadata import profiles, reader_profiles
from runlink.lineage.traversal import walk
from runlink.sql.text import words
from runlink.store.bulk import chunks
from runlink.store.keys import Job
from runlink.store.reads.facets import facet_bodies, text
from runlink.store.reads.graph import Evidence
from runlink.store.reads.listings import Listings
from runlink.store.reads.visibility import Right
from runlink.store.reads.windows import Window

_TABLES_IN_A_REQUEST = 50
_Table = TypeVar("_Table")


class Link(msgspec.Struct):
    source: Dataset
    target: Dataset | None
    job: Job
    evidence: Evidence
    lineage: ColumnLineage | None
    named: list[str] | None = None
    """Those of the columns asked about that the job's SQL names. None when it has no SQL, or none was asked about."""


class StoredDownstream(msgspec.Struct):
    written: dict[str, list[Dataset]] = {}
    """What each of the jobs that were asked about writes."""
    links: list[Link] = []
    profiles: list[tuple[tuple[Dataset, ...], Profile]] = []
    """For each dataset on the way, with all its names."""
    readers: list[tuple[Job, Profile]] = []
    """The jobs on the way that write nothing."""
    columns: list[tuple[Dataset, list[str]]] = []
    """In lower case, for those of the tables asked about whose columns are all known."""


def stored_downstream(history: History, project: str, jobs: str, tables: str, columns: str = "") -> StoredDownstream:
    """Everything downstream of these dbt nodes and of these tables, each given one to a line."""
    graph = history.graph()
    written = _written_by(history, set(jobs.splitlines()))
    named = {name for line in tables.splitlines() for name in history.directory.matching(Pattern(line))}
    walked = walk(graph, dict.fromkeys(sorted(named.union(*written.values()))))
    edges = [step.edge for step in walked.steps]
    # The project's own column lineage comes from the manifests that are compared.
    keys = {edge.lineage_key for edge in edges if edge.lineage_key and not is_job_of(project, edge.job)}
    lineage = graph.column_lineage(keys)
    code = history.runs.job_facets({edge.run_id for edge in edges if edge.run_id and columns}, ["sql"])
    queries = {run: sql for run, facets in code.items() if (sql := text(facets.get("sql"), "query"))}
    spelled = {
        run: sorted({it.strip('"').lower() for it in words(sql)} & {*columns.splitlines()})
        for run, sql in queries.items()
    }
    groups = history.names.groups(walked.reached)
    return StoredDownstream(
        written,
        [
            Link(e.source, e.target, e.job, e.evidence, lineage.get(e.lineage_key), spelled.get(e.run_id or ""))
            for e in edges
            if e.source
        ],
        [(groups[name], _public(it)) for name, it in profiles(history, walked.reached, definitions=False).items()],
        [(job, _public(it)) for job, it in reader_profiles(history, walked).items()],
        [(name, sorted(it)) for name, it in history.directory.columns(named).items()],
    )


def stored_figures(history: History, nodes: str, before: datetime) -> dict[str, Figures]:
    """The newest before a time, by unique ID. Each line of `nodes` is a unique ID, a tab, and its table's name.

    A table that the store does not know by name is the one that its job writes. With several, there is no answer.
    """
    tables = dict(line.partition("\t")[::2] for line in nodes.splitlines())
    written = _written_by(history, set(tables))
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


def in_requests(tables: Iterable[_Table], settings: Settings) -> Iterator[list[_Table]]:
    """As many at a time as fit in the address of a request to a server."""
    return chunks(tables, _TABLES_IN_A_REQUEST if settings.store_is_remote else sys.maxsize)


def _written_by(history: History, names: set[str]) -> dict[str, list[Dataset]]:
    """For the jobs of these names in any namespace. One search for each kind of node, since there may be thousands."""
    kinds = sorted({name.partition(".")[0] for name in names})
    pages = (Listings(history.connection).page(Job, None, sys.maxsize, like=f"{kind}.%")[0] for kind in kinds)
    written: dict[str, set[Dataset]] = {}
    for edge in history.graph().edges_of(job for page in pages for job in page if job.name in names):
        written.setdefault(edge.job.name, set()).update([edge.target] if edge.target else [])
    return {job: sorted(datasets) for job, datasets in written.items()}


def is_job_of(project: str, job: Job) -> bool:
    kind, _, rest = job.name.partition(".")
    return kind in ("model", "snapshot", "exposure", "metric", "semantic_model") and rest.startswith(f"{project}.")


def _public(profile: Profile) -> Profile:
    owners = tuple(msgspec.structs.replace(owner, notify=()) for owner in profile.owners)
    return msgspec.structs.replace(profile, owners=owners, sla=None)
