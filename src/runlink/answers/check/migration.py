"""The gate for a migration on a source: its statements, followed through the store's graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from runlink.answers.ask import ask_with
from runlink.answers.check.approvals import signed_changes
from runlink.answers.check.changes.columns import LOST
from runlink.answers.check.changes.model import Change, change
from runlink.answers.check.merged_graph import has_store
from runlink.answers.check.stored import Link, in_requests, stored_downstream
from runlink.answers.check.verdict import Verdict, judge, sentences, walk_from
from runlink.catalog.file import load_catalog
from runlink.catalog.patterns import Pattern
from runlink.catalog.profiles import Profile, merge_profile
from runlink.core.columns import ColumnInput, ColumnLineage
from runlink.core.errors import RunlinkError
from runlink.core.names import Dataset
from runlink.core.near_names import near_names
from runlink.core.settings import load_settings
from runlink.dbt.outcomes import without_colours
from runlink.lineage.graphs import ListedGraph
from runlink.sql.migrations import Alteration, read_migration
from runlink.sql.parsing import MAX_SQL_LENGTH
from runlink.store.reads.graph import Edge
from runlink.warehouses.table import warehouse


def check_sql(
    files: Sequence[Path],
    *,
    approvals: Path | None = None,
    catalog: Path | None = None,
    protect: Sequence[str] = (),
    namespace: str | None = None,
) -> Verdict:
    signed, settings = signed_changes(approvals), load_settings()
    if catalog and not catalog.exists():
        raise RunlinkError(f"There is no catalog file at {catalog}. Correct `--catalog`, or leave it out.")
    settings = dataclasses.replace(settings, catalog=catalog or settings.catalog)
    dialect = warehouse(namespace).dialect if namespace else None
    alterations = [(file, it) for file in files for it in read_migration(_text(file), dialect)]
    if not has_store(settings):
        raise RunlinkError("`check --sql` follows the store's graph, and there is no store. Set RUNLINK_STORE.")
    tables = sorted({it.table for _, it in alterations if it.table})
    lost = "\n".join({it.difference.column.lower() for _, it in alterations if it.difference.column})
    answers = [
        ask_with(settings, stored_downstream, "", "", "\n".join(it), lost) for it in in_requests(tables, settings)
    ]
    known = {names: profile for answer in answers for names, profile in answer.profiles}
    links = list({(it.source, it.target, it.job): it for answer in answers for it in answer.links}.values())
    matches = {table: _matching(table, namespace, known) for table in tables}
    changes = [
        found for file, it in alterations for found in _changes(file, it, matches.get(it.table or "", []), links)
    ]
    unknown = [it.dataset for it in changes if not it.namespace]
    known |= {(name,): merge_profile(load_catalog(settings.catalog), [name], {}) for name in unknown}
    patterns = [Pattern(text.strip()) for text in protect]
    listed = {names for names in known if any(pattern.matches(name) for pattern in patterns for name in names)}
    profiles = {names[0]: replace(it, protected=it.protected or names in listed) for names, it in known.items()}
    graph = _graph(links, changes)
    readers = {job: profile.owners for answer in answers for job, profile in answer.readers}
    verdict = judge(
        changes, graph, walk_from(changes, graph), lambda name: profiles.get(name, Profile()), readers, signed
    )
    altered = {it.table for _, it in alterations if it.table and it.difference.what != "add"}
    schemas = {name: columns for answer in answers for name, columns in answer.columns}
    unknown_tables = sorted(it for it in altered if not matches[it])
    unknown_columns = sorted(set(_unknown_columns(changes, schemas, links)))
    ambiguous = sorted(it for it in altered if len(matches[it]) > 1 and "*" not in it)
    subjects = {
        "The store does not know these tables, so nothing is known to read them": unknown_tables,
        "The store does not know these columns, so nothing is known to read them": unknown_columns,
        "These files change no table": [str(it) for it in files if all(file != it for file, _ in alterations)],
        "Several datasets have these names, and each counts. Give the schema or --namespace": ambiguous,
    }
    verdict.notes = sentences(subjects)
    return verdict


def _text(file: Path) -> str:
    try:
        if file.stat().st_size > MAX_SQL_LENGTH:
            raise RunlinkError(f"{file} is larger than the limit of {MAX_SQL_LENGTH:,} bytes.")
        text = without_colours(file.read_text(encoding="utf-8-sig"))  # Django's `sqlmigrate` prints them.
    except OSError as error:
        raise RunlinkError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise RunlinkError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    if not text.strip():
        raise RunlinkError(f"{file} is empty. Check the step that wrote it.")
    return text


def _unknown_columns(
    changes: list[Change], schemas: Mapping[Dataset, Collection[str]], links: list[Link]
) -> Iterator[str]:
    """Those that are in no schema, that no job reads, and that the migration has not added itself."""
    known = {(name, column) for name, columns in schemas.items() for column in columns}
    known |= {(it.dataset, it.column) for it in changes if it.column and it.what == "add"}
    for link in links:
        uses = chain(link.lineage.rows, link.lineage.named, *link.lineage.fields.values()) if link.lineage else ()
        known |= {(use.dataset, use.column.lower()) for use in uses} | {(link.source, it) for it in link.named or ()}
    for it in changes:
        if it.namespace and it.column and (it.dataset, it.column) not in known:
            meant = near_names(it.column, (column for name, column in known if name == it.dataset))
            yield f"{it.name}.{it.column}" + "".join(f" (did you mean {name}?)" for name in meant)


def _matching(table: str, namespace: str | None, known: dict[tuple[Dataset, ...], Profile]) -> list[Dataset]:
    """A server may have another name for its replica in the warehouse, so a name elsewhere counts if none is there."""
    found = [names for names in known if any(map(Pattern(table).matches, names))]
    inside = [names for names in found if any(name.namespace == namespace for name in names)]
    return sorted(names[0] for names in inside or found)


def _changes(file: Path, alteration: Alteration, datasets: list[Dataset], links: list[Link]) -> list[Change]:
    line, table, difference = alteration
    if table is None:
        return [change(file.name, Dataset("file", f"{file.name}, line {line}"), difference, [])]
    if not datasets:
        return [change(table, Dataset("", table), difference, [])]
    found = [change(str(name), name, difference, []) for name in datasets]
    for it in found if difference.what in LOST else ():
        for link in links:
            is_current = link.evidence in ("observed", "declared") and link.source != link.target
            if link.source == it.dataset and is_current and (not it.column or it.column.lower() in (link.named or ())):
                it.add_broken(link.job.name)
    return found


def _graph(links: list[Link], changes: list[Change]) -> ListedGraph:
    """A job that may name a lost column fails as a whole, so that column decides all its rows."""
    lost = {it.column.lower() for it in changes if it.column and it.what in LOST}

    def lineage(key: object) -> ColumnLineage | None:
        link = links[key] if isinstance(key, int) else None
        if link is None or (found := link.lineage) is None:
            return None
        uses = [use for uses in found.fields.values() for use in uses if use.column.lower() in lost]
        named = (
            uses if link.named is None else [ColumnInput(link.source, name) for name in lost.intersection(link.named)]
        )
        return replace(found, rows=[*found.rows, *named])

    edges = (
        Edge(it.source, it.target, it.job, it.evidence, None, key if it.lineage else None)
        for key, it in enumerate(links)
    )
    return ListedGraph(edges, lineage)
