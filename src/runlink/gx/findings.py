"""What a run has found so far, as facets."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from runlink.core import facets
from runlink.core.checks import Check, check_facets, run_check_facet
from runlink.core.events import dataset_entry
from runlink.core.facets import Json
from runlink.core.names import Dataset

MAX_CARRIED_CHECKS = 2000
"""Of earlier checkpoints, for each dataset. Without it, a loop over partitions would send quadratically many."""

Found = dict[Dataset | None, list[Check]]
"""The checks of a run so far. Those under None belong to no known dataset."""


class Validation(NamedTuple):
    """One suite on one batch."""

    datasets: list[Dataset]
    checks: list[Check]
    metrics: dict[tuple[str, ...], float]
    partition: dict[str, str]


def report(validations: Iterable[Validation], found: Found) -> tuple[Json, Sequence[Json]]:
    """The run facets and the inputs of the event that reports these validations, which are added to `found`.

    In most backends a facet replaces its earlier namesake, so each event repeats the run's earlier checks.
    It repeats no metrics: the table may have been written since, and they would pass for the new version's.
    """
    by_dataset: defaultdict[Dataset | None, list[Validation]] = defaultdict(list)
    for validation in validations:
        for dataset in validation.datasets or (None,):
            by_dataset[dataset].append(validation)
    run_facets, inputs = {}, []
    for dataset, added in by_dataset.items():
        new = [check for validation in added for check in validation.checks]
        # In other backends, repeating a failure that has been checked again would blame the data that replaced it.
        redone = set(map(_identity, new))
        earlier = [check for check in found.get(dataset, [])[-MAX_CARRIED_CHECKS:] if _identity(check) not in redone]
        found[dataset] = earlier + new
        if dataset:
            inputs.append(dataset_entry(dataset, read=check_facets(new, earlier) | _metric_facets(added)))
        else:
            run_facets = run_check_facet(earlier + new)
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
