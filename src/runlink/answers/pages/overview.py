"""All that is known of one dataset."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import pairwise

import msgspec

from runlink.answers.explain.model import Column
from runlink.answers.explain.question import columns_of, newest_figures
from runlink.answers.pages.neighbourhood import Neighbourhood, neighbourhood
from runlink.answers.pages.trends import Trend, Trends
from runlink.answers.why.links import code_of
from runlink.answers.why.suspicion import Suspicion, suspicion
from runlink.catalog.profiles import Profile
from runlink.core.names import Dataset
from runlink.lineage.audience import Affected, described
from runlink.lineage.history import History
from runlink.lineage.metadata import profiles
from runlink.quality.conditions import Condition
from runlink.quality.schema_change import schema_change
from runlink.quality.status import Status, Version, Viewer, describe
from runlink.quality.taint.states import Tracer
from runlink.store.reads.facets import text

LISTED_VERSIONS = 10
MOST_WRITERS = 5


class Overview(msgspec.Struct):
    dataset: Affected
    other_names: list[str]
    profile: Profile
    condition: Condition
    graph: Neighbourhood
    columns: list[Column]
    entries: list[tuple[Version, Status | None]]
    """Versions, and attempts, which have no status. Newest first, as are the schema changes."""
    schema_changes: list[tuple[datetime, str]]
    by_day: list[Trend]
    by_version: list[Trend]
    commits: list[tuple[datetime, str]]
    sql: list[Sql]
    commit_urls: dict[str, str]
    """By SHA."""
    suspicion: Suspicion | None = None


class Sql(msgspec.Struct):
    job: str
    written: str | None
    """The template, where it is recorded."""
    compiled: str


def overview(history: History, dataset: str, column: str | None = None, opened: Sequence[str] = ()) -> Overview:
    """`column` and `opened` are those of its `neighbourhood`."""
    name = history.resolve(dataset)
    profile, tracer = profiles(history, [name])[name], Tracer(history)
    graph = neighbourhood(history, name, column, opened, tracer=tracer)
    condition = graph.places[0].condition
    assert condition is not None
    listed = history.versions.history(name, limit=LISTED_VERSIONS, attempts=True)
    viewer = Viewer(history, listed)
    judged = describe(history, tracer, [(name, write.at) for write in listed if write.state == "written"])
    entries = [(it, judged[name, it.at] if it.state == "written" else None) for it in map(viewer.version, listed) if it]
    schemas = history.facets.schema_history(name)
    changes = ((at, schema_change({"fields": old}, {"fields": new})) for (_, old), (at, new) in pairwise(schemas))
    trends = Trends(history, name, condition.status.cause)
    return Overview(
        dataset=described(name, profile),
        other_names=[str(other) for other in history.names.groups([name])[name][1:]],
        profile=profile,
        condition=condition,
        graph=graph,
        columns=columns_of(history, name, profile, newest_figures(history, name, None)[1]),
        entries=entries,
        schema_changes=[(at, str(change)) for at, change in changes if change][::-1],
        by_day=trends.by_day(),
        by_version=list(trends.by_version()),
        commits=trends.commits(),
        sql=_sql_of(history, name),
        commit_urls=_commit_urls(history, [*(version for version, _ in entries), condition.status.version]),
        suspicion=None if condition.status.cause else suspicion(history, tracer, name),
    )


def _sql_of(history: History, name: Dataset) -> list[Sql]:
    """The latest of each job that writes it, as far as the viewer may read that."""
    wanted, found = ["sql", "sourceCode"], []
    for job, run_id in list({it.job: it.run_id for it in history.graph().edges_into([name])}.items())[:MOST_WRITERS]:
        if run_id:
            facets = history.runs.job_facets([run_id], wanted).get(run_id, {})
        else:
            facets = history.facets.of_jobs([job], wanted).get(job, {})
        if compiled := text(facets.get("sql"), "query"):
            source = facets.get("sourceCode")
            is_sql = (text(source, "language") or "").lower() == "sql"
            found.append(Sql(job.name, text(source, "sourceCode") if is_sql else None, compiled))
    return found


def _commit_urls(history: History, versions: Iterable[Version | None]) -> dict[str, str]:
    runs = {it.run_id: it.git_sha for it in versions if it and it.run_id and it.git_sha}
    found = history.runs.job_facets(runs, ["sourceCodeLocation"])
    return {runs[key]: url for key, facets in found.items() if (url := code_of(facets, runs[key]).commit_url)}
