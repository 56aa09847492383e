"""The ways in which dbt and the warehouse react to a table's set of columns, mostly by failing the build."""

import re
from collections.abc import Iterator

from runlink.answers.check.changes.columns import ColumnChanges, NewShape
from runlink.answers.check.changes.model import Change
from runlink.answers.check.changes.projects import ProjectPair, ProjectVersion
from runlink.answers.check.changes.settings import contract_types
from runlink.core.wording import listing
from runlink.dbt.artifacts import Node
from runlink.dbt.column_lineage import TracedModel
from runlink.dbt.templating.jinja import changed_keys, digest
from runlink.dbt.templating.templates import raw_code
from runlink.sql.comparison import Difference
from runlink.sql.text import words
from runlink.sql.traces import IDENTITY

_POSITIONAL = re.compile(r"\b(?:union(?:\s+all)?|intersect|except)\s+select\s+\*", re.IGNORECASE)
_TESTS_ALL_COLUMNS = re.compile("equality|table_column")


def failure(reason: str, evidence: object = None, *, is_sure: bool = False) -> Difference:
    """One that is not sure rests on a guess, or a full refresh mends it."""
    detail = f"it {'will' if is_sure else 'may'} fail to build: {reason}"
    return Difference("build", None, detail, evidence or reason)


def model_reactions(pair: ProjectPair, columns: ColumnChanges, node: Node) -> Iterator[Difference]:
    """For a head model that was edited, or whose parents have other columns."""
    old, model, shape = pair.before.get(node.unique_id), pair.head.traced(node), columns.of(node)
    was = pair.base.traced(old) if old else None
    parents = [columns.of(parent) for parent in pair.head.parents(node)]
    if model and not any(use is None for use, _ in columns.stale_uses[node.unique_id]):
        yield from (failure(it, is_sure=True) for it in query_faults(pair.head, model, was))
        yield from map(failure, _unwritten(model, was, parents))
        guesses = list(_retyped(columns, model))
        shapes = {(*sorted(it.added), "", *sorted(it.lost)) for it in parents}
        if model.trace.unnamed and len(shapes) > 1 and _POSITIONAL.search(node.sql or ""):
            guesses.append("it unions `*` of tables that no longer have the same columns")
        yield from (failure(it) for it in guesses if not pair.head.was_built(node))
        mismatches = sorted(_mismatches(model, shape) - (_mismatches(was, NewShape()) if was else set()))
        if problems := [*mismatches, *_mistyped(pair, node, shape)]:
            is_compiled_for_good = not (pair.head.was_built(node) or pair.head.templates.lists_columns(node))
            yield failure(f"its contract {' and '.join(problems)}", is_sure=bool(mismatches) and is_compiled_for_good)
    if old is None:
        return
    yield from _kept_table(old, node, shape)
    gained = sorted({name for parent in parents for name in (*parent.added, *parent.lost)})
    if gained and pair.is_same_sql(node) and _reads_any_column(pair.head, node, model):
        detail = f"it finds its parents' columns only when it runs, so it may react to {listing(gained)}"
        yield Difference("code", None, detail, gained)


def query_faults(head: ProjectVersion, model: TracedModel, was: TracedModel | None) -> list[str]:
    """The new reasons why the warehouse will refuse a model's query."""
    node, faults = model.node, sorted(set(model.trace.faults).difference(was.trace.faults if was else ()))
    if faults and (head.was_built(node) or head.templates.lists_columns(node) or _rests_on_catalog(head, node)):
        return []
    return faults


def _rests_on_catalog(version: ProjectVersion, node: Node) -> bool:
    """The base's catalog.json may be older than a source's newest column."""
    parents = version.parents(node) if version.known else ()
    return any(
        (it.kind == "source" and it.unique_id in version.known and it.unique_id not in version.project.columns)
        or ("*" in (it.sql or "") and _rests_on_catalog(version, it))
        for it in parents
    )


def _unwritten(model: TracedModel, was: TracedModel | None, parents: list[NewShape]) -> Iterator[str]:
    unwritten = {name for parent in parents for name in parent.unwritten}
    if "*" in unwritten:  # Any name that it starts to read may be among them.
        unwritten |= {name.lower() for _, name in model.trace.assumed}
        unwritten -= {"*", *(_names(was) if was else ())}
    if unwritten and (read := unwritten & _names(model)):
        yield f"it reads {listing(sorted(read))}, which an incremental model adds only at a full refresh"


def _names(model: TracedModel) -> set[str]:
    return {word.strip('"').lower() for word in words(model.node.sql or "")}


def _retyped(columns: ColumnChanges, model: TracedModel) -> Iterator[str]:
    uses = [*model.trace.rows.inputs, *(use for column in model.trace.columns for use in column.inputs)]
    for table, name in sorted({(model.tables[at], name.lower()) for at, name, use in uses if use != IDENTITY}):
        if (it := columns.shapes[table].retyped.get(name)) and it.is_other_kind:
            now = f"was {it.before} and is now {it.after}" if it.before and it.after else "may have another type now"
            yield f"it computes with {name}, which {now}"


def _mismatches(model: TracedModel, shape: NewShape) -> set[str]:
    """Between the names in its contract and those that it selects."""
    declared = contract_types(model.node)
    if not declared or model.trace.problem:
        return set()
    named = {column.name.lower() for column in model.trace.columns}
    missing = declared.keys() & shape.lost if model.trace.unnamed else declared.keys() - named
    found = {f"does not list {name}" for name in (named | shape.added) - declared.keys()}
    return found | {f"lists {name}, which it does not select" for name in missing}


def _mistyped(pair: ProjectPair, node: Node, shape: NewShape) -> Iterator[str]:
    """A column and its contract agreed in the base, so a new type for only one of them is a mismatch."""
    old, declared = pair.before.get(node.unique_id), contract_types(node)
    was = contract_types(old) if old else {}
    edited = (name for name, kind in was.items() if declared.get(name, kind) != kind)
    redeclared = (name for name in edited if _type(was[name]) != _type(declared[name]))
    casts = {name: shape.cast.get(name) for name in redeclared} | {name: it.after for name, it in shape.retyped.items()}
    for name, cast in sorted(casts.items()) if not pair.head.was_built(node) else ():
        if name in declared and (not cast or _type(cast) != _type(declared[name])):
            yield f"has {name} as {declared[name]}, " + (f"not {cast}" if cast else "and no cast makes it so")


def _type(name: str) -> str:
    from sqlglot import exp

    return str(exp.DataType.build(re.sub("['\"]", "", name) or "unknown", udt=True).this).replace("VARCHAR", "TEXT")


def _kept_table(old: Node, node: Node, shape: NewShape) -> Iterator[Difference]:
    """An incremental model and a snapshot write into the table that the base built."""
    changed = sorted({*shape.added, *shape.lost})
    if node.kind == "snapshot" and changed and node.setting("check_cols") == "all":
        yield Difference("filter", None, f"it checks all columns, so {listing(changed)} ends every row", changed)
    policy = node.setting("on_schema_change") or "ignore"
    is_incremental = {it.setting("materialized") for it in (old, node)} == {"incremental"}
    is_incremental &= not node.setting("full_refresh")
    misfits = sorted(name for name, it in shape.retyped.items() if it.is_other_kind)
    if misfits and (node.kind == "snapshot" or (is_incremental and policy != "fail")):
        yield failure(f"its table keeps the old type of {listing(misfits)}")
    if not is_incremental:
        return
    if policy == "fail" and (changed := sorted({*changed, *shape.retyped})):
        yield failure(f"on_schema_change is 'fail', and {listing(changed)} changed. It needs a full refresh")
    elif policy == "ignore":
        shape.unwritten |= shape.added
        if shape.lost:
            yield failure(f"its table still has {listing(sorted(shape.lost))}. It needs a full refresh")


def _reads_any_column(head: ProjectVersion, node: Node, model: TracedModel | None) -> bool:
    """As `dbt_utils.star` does, and as a model that cannot be traced may."""
    if node.language == "python" or ((model is None or model.trace.problem) and "*" in raw_code(node)):
        return True
    return head.templates.lists_columns(node)


def other_failures(pair: ProjectPair, columns: ColumnChanges, changes: list[Change]) -> list[tuple[Node, Difference]]:
    """Those that no model's own SQL shows, each with the head's table that it concerns."""
    readers = _tests_and_hooks(pair, columns) if any(columns.shapes.values()) else ()
    return [*readers, *_failed_builds(pair), *_untried_materializations(pair), *_new_nulls(pair, changes)]


def _tests_and_hooks(pair: ProjectPair, columns: ColumnChanges) -> Iterator[tuple[Node, Difference]]:
    """Those that fail on a table with other columns."""
    head = pair.head
    for test in (node for node in head.project.nodes.values() if node.kind == "test"):
        for table in (it for it in head.project.parents(test) if columns.of(it).lost or columns.of(it).added):
            shape, generic = columns.of(table), test.test_metadata
            if generic and _TESTS_ALL_COLUMNS.search(generic.name):
                if (old := pair.base.project.nodes.get(test.unique_id)) and old.test_metadata == generic:
                    yield table, failure(f"the test {test.name} depends on its set of columns")
            elif named := sorted(_tested_names(test, table).intersection(shape.lost)):
                is_sure = test.attached_node == table.unique_id and (test.column_name or "").lower() in named
                yield table, failure(f"the test {test.name} still names {listing(named)}", is_sure=is_sure)
    for it in head.hooks:
        if "*" in it.statement.columns and words(it.statement.text)[0] == "insert":
            ends = [head.hooks.named(names, it) for names in (it.statement.reads, it.statement.names)]
            shapes = ([columns.of(table) for table in end] for end in ends)
            changes = [
                {(*sorted({*shape.added, *shape.lost}), shape.is_reordered) for shape in end if shape} for end in shapes
            ]
            if changes[0] != changes[1]:
                table = next(table for end in ends for table in end if columns.of(table))
                yield table, failure(f"a hook of {it.node.name} inserts `*`, and the columns no longer match")


def _failed_builds(pair: ProjectPair) -> Iterator[tuple[Node, Difference]]:
    """Where the head was built, the tables on which dbt gave an error, unless it did so for the base too."""
    for key, node in pair.head.tables.items():
        if pair.head.statuses.get(key) == "error" and pair.base.statuses.get(key) != "error":
            is_edited = key not in pair.before or not pair.is_same_sql(node)  # Or CI itself may be at fault.
            yield node, failure("dbt gave an error for it in the head's build", is_sure=is_edited)


def _untried_materializations(pair: ProjectPair) -> Iterator[tuple[Node, Difference]]:
    """Only a build shows that an edited materialization or override works. The first table stands for all."""
    seen: set[str] = set()
    for _, node in sorted(it for it in pair.head.tables.items() if it[1].kind != "source"):
        before, after = (version.templates.materialization(node) for version in (pair.base, pair.head))
        if not pair.head.was_built(node) and (edited := [it for it in changed_keys(before, after) if it not in seen]):
            seen.update(edited)
            reason = f"dbt builds it with {listing([key.partition('.')[2] for key in edited])}, which changed"
            yield node, failure(reason, {key: digest(after.get(key, "")) for key in edited})


def _new_nulls(pair: ProjectPair, changes: list[Change]) -> Iterator[tuple[Node, Difference]]:
    """Whether a test passes depends on the data, but `nullif` is written to make nulls."""
    edits = (it for it in changes if it.after.startswith("NULLIF(") and not it.before.startswith("NULLIF("))
    nulled = {(it.node, it.column.lower()) for it in edits if it.column}
    for key, test in pair.head.project.nodes.items() if nulled else ():
        stops = str(test.setting("severity")).lower() != "warn" and pair.head.statuses.get(key) != "pass"
        table, column = test.attached_node or "", (test.column_name or "").lower()
        if (table, column) in nulled and stops and test.test_metadata and test.test_metadata.name == "not_null":
            yield pair.head.tables[table], failure(f"{column} can now be null, which the test {test.name} forbids")


def _tested_names(test: Node, table: Node) -> set[str]:
    if not test.test_metadata:
        return set(words(test.sql or raw_code(test)))
    given = test.test_metadata.kwargs or {}
    is_own = test.attached_node in (None, table.unique_id)
    keys = given.keys() - {"model", "to", "field", "values", "value_set"} if is_own else {"field"}
    arguments = " ".join(str(given.get(key)) for key in keys).lower()
    return set(re.findall(r"\w+", f"{arguments} {is_own and test.setting('where')}"))
