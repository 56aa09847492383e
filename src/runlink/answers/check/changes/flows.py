"""The edges that hooks add to a project's graph, by changing one table according to another."""

from collections.abc import Collection
from itertools import product
from typing import NamedTuple

from runlink.answers.check.changes.actions import THIS
from runlink.answers.check.changes.side_effects import tables_by_name
from runlink.answers.check.changes.sides import Side
from runlink.answers.check.changes.steps import Steps
from runlink.core.columns import ColumnInput, ColumnLineage
from runlink.core.names import Dataset
from runlink.dbt.artifacts import Node


class HookFlow(NamedTuple):
    source: Dataset
    target: Dataset
    hook: str
    """The unique ID of the model or the operation."""
    columns: frozenset[str]

    @property
    def lineage(self) -> ColumnLineage:
        """Whatever a statement reads may decide any of the rows that it changes."""
        return ColumnLineage({}, [ColumnInput(self.source, name) for name in sorted(self.columns)])


def hook_flows(side: Side, steps: Steps) -> list[HookFlow]:
    writes = [step for step in steps.values() if step.action.changes_data and step.action.kind == "table"]
    by_name = tables_by_name(side.tables.values() if writes else ())
    found: dict[tuple[Dataset, Dataset, str], set[str]] = {}

    def tables(names: Collection[str], hook: Node) -> set[Dataset]:
        own = [hook] if THIS in names and hook.is_table else []
        return set(map(side.dataset, own + [node for name in names for node in by_name.get(name, ())]))

    for step in writes:
        hook = step.hook
        for action in step.spelled_out() if hook.is_table else [step.action]:
            for source, target in product(tables(action.read, hook), tables(action.names, hook)):
                if source != target:
                    found.setdefault((source, target, hook.unique_id), set()).update(action.columns)
    return [HookFlow(*ends, frozenset(columns)) for ends, columns in sorted(found.items())]
