"""The status of one column, which a fault in other columns does not decide."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace as changed

from msgspec.structs import replace

from runlink.answers.why.model import Finding
from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.lineage.traversal import Walk
from runlink.quality.figures.model import Anomaly, wrong_columns
from runlink.quality.status import Status, Viewer, anomalies_text
from runlink.quality.taint.faults import Fault
from runlink.quality.taint.states import State


def column_fault(state: State, fed: Walk) -> Fault | None:
    """The first fault, its own or upstream, that can bear on the column at which the walk began."""
    for fault in dict.fromkeys(filter(None, (state.cause, state.fault, *state.faults_upstream()))):
        is_named = fault.failures and all(it.columns for it in fault.failures)
        checked = [name.lower() for it in fault.failures for name in it.columns] if is_named else None
        if is_fed(fed, fault.dataset, checked or wrong_columns(fault.anomalies)):
            return fault
    return None


def column_status(history: History, status: Status, fault: Fault | None, fed: Walk, column: str) -> tuple[Status, str]:
    """With its summary. `status` is the table's, which is not good. A failed check still makes all of it bad."""
    assert status.cause is not None
    name = history.names.short(Dataset(status.namespace, status.name))
    is_only_unusual = status.status == "unusual"
    if fault is None:
        summary = f"No known fault feeds {name}.{column}, though the table is {status.label}: {status.cause.detail}"
        cleared = replace(status, status="good", label="good", cause=None)
        return cleared if is_only_unusual else status, summary
    if fault.stretch:
        anomalies = _nearest_first(fault.anomalies, fault.dataset, fed)
        fault = changed(fault, stretch=changed(fault.stretch, anomalies=anomalies))
    cause = Viewer(history, [], [fault]).cause(fault)
    if not is_only_unusual:
        summary = f"{name} is {status.label}: {status.cause.detail}"
        if (cause.namespace, cause.name) != (status.cause.namespace, status.cause.name):
            summary += f". For {column}: {cause.detail}"
        return status, summary
    is_own = (cause.namespace, cause.name) == (status.namespace, status.name)
    label = "unusual" if is_own else f"unusual through {history.names.short(fault.dataset)}"
    return replace(status, label=label, cause=cause), f"{name} is {label}: {cause.detail}"


def by_column(findings: Iterable[Finding], fed: Walk) -> Iterator[Finding]:
    """Those that bear on the column, each with the figures that do first."""
    for finding in (it for it in findings if is_fed(fed, it.dataset, it.columns)):
        anomalies = _nearest_first(finding.anomalies, finding.dataset, fed)
        is_as_it_was = anomalies == finding.anomalies
        yield finding if is_as_it_was else changed(finding, anomalies=anomalies, detail=anomalies_text(anomalies))


def _nearest_first(anomalies: list[Anomaly], dataset: Dataset, fed: Walk) -> list[Anomaly]:
    return sorted(anomalies, key=lambda it: not is_fed(fed, dataset, wrong_columns([it])))


def is_fed(fed: Walk, dataset: Dataset, columns: Iterable[str] | None) -> bool:
    """Whether a walk upstream reached any of these columns. None is any."""
    reached = fed.reached.get(dataset)
    if reached is None or columns is None or reached.by_table:
        return reached is not None
    return not {name.partition(".")[0] for name in reached.columns}.isdisjoint(columns)
