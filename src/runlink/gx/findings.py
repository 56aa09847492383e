"""What a run has found so far, as facets."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from runlink.core import facets
from runlink.core.checks import Check, check_facets, run_check_facet
from runlink.core.events import dataset_entry
from runlink.core.facets import Json
from runlink.core.names import Dataset

MAX_CARRIED_CHECKS = 2000
"""Of earlier checkpoints, for each dataset. Without it, a loop over partitions would send quadratically many."""

Metrics = dict[tuple[str, ...], float]


class Validation(NamedTuple):
    """One suite on one batch."""

    datasets: list[Dataset]
    checks: list[Check]
    metrics: Metrics
    partition: dict[str, str]


@dataclass
class _Found:
    earlier: list[Check] = field(default_factory=list)
    latest: list[Check] = field(default_factory=list)

    def add(self, validations: list[Validation]) -> None:
        new = [check for validation in validations for check in validation.checks]
        # In other backends, repeating a failure that has been checked again would blame the data that replaced it.
        redone = set(map(_identity, new))
        carried = [*self.earlier, *self.latest][-MAX_CARRIED_CHECKS:]
        self.earlier, self.latest = [check for check in carried if _identity(check) not in redone], new


class Findings:
    """In most backends a facet replaces its earlier namesake, so each event repeats the run's earlier checks.

    It repeats no metrics: the table may have been written since, and they would pass for the new version's.
    """

    def __init__(self) -> None:
        self._found: defaultdict[Dataset | None, _Found] = defaultdict(_Found)

    def add(self, validations: Iterable[Validation]) -> tuple[Json, Sequence[Json]]:
        """The run facets and the inputs of the event that reports these validations."""
        by_dataset: defaultdict[Dataset | None, list[Validation]] = defaultdict(list)
        for validation in validations:
            for dataset in validation.datasets or (None,):
                by_dataset[dataset].append(validation)
        run_facets, inputs = {}, []
        for dataset, added in by_dataset.items():
            found = self._found[dataset]
            found.add(added)
            if dataset:
                read = check_facets(found.latest, found.earlier) | _metric_facets(added)
                inputs.append(dataset_entry(dataset, read=read))
            else:
                run_facets = run_check_facet([*found.earlier, *found.latest])
        return run_facets, inputs


def _identity(check: Check) -> tuple[str | None, ...]:
    return check.name, check.batch, check.expected


def _metric_facets(validations: list[Validation]) -> Json:
    """One facet describes one set of rows: the whole dataset if it was measured, else the last slice."""
    measuring = [validation for validation in validations if validation.metrics]
    if not measuring:
        return {}
    partition = measuring[-1].partition if all(validation.partition for validation in measuring) else {}
    fields: Json = {"columnMetrics": {}}
    metrics = {path: value for each in measuring if each.partition == partition for path, value in each.metrics.items()}
    for (*path, key), value in metrics.items():
        holder = fields
        for step in path:
            holder = holder.setdefault(step, {})
        holder[key] = value
    measured = facets.standard("DataQualityMetricsInputDatasetFacet", **fields)
    if not partition:
        return measured
    condition = {"type": "partition", "partitions": [{"dimensions": partition}]}
    return measured | facets.standard("BaseSubsetDatasetFacet", inputCondition=condition)
