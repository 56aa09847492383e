"""The order in which to run jobs again."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from runlink.answers.backfill.checkers import Checking
from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.quality.taint.virtual_datasets import VirtualDatasets
from runlink.store.keys import Job
from runlink.store.reads.versions import Write


def in_order(
    history: History,
    virtual: VirtualDatasets,
    by_job: Mapping[Job, list[Write]],
    checkers: Mapping[Job, list[Checking]],
) -> list[Job]:
    """Each job after those that it reads from or checks."""
    inputs = history.versions.inputs(write for writes in by_job.values() for write in writes)
    writers: dict[Dataset, set[Job]] = {}
    for write in inputs:
        writers.setdefault(write.dataset, set()).add(write.job)
    read = {job: {name for write in writes for name in inputs[write]} for job, writes in by_job.items()}
    read |= {job: {it.dataset for it in found} for job, found in checkers.items()}
    behind = virtual.behind(set[Dataset]().union(*read.values()))
    needs = {
        job: {writer for name in read[job] for table in behind[name] for writer in writers.get(table, ())} - {job}
        for job in sorted(read, key=lambda job: (by_job.get(job) or checkers[job])[0].at)
    }
    return list(_sorted(needs))


def _sorted(needs: dict[Job, set[Job]]) -> Iterator[Job]:
    """`needs` has the jobs in the order in which they first ran, which settles ties and breaks loops."""
    place = {job: n for n, job in enumerate(needs)}
    while True:
        sorter = TopologicalSorter({job: sorted(needed) for job, needed in needs.items()})
        try:
            sorter.prepare()
            break
        except CycleError as error:
            first = min(error.args[1], key=place.__getitem__)
            needs[first] -= set(error.args[1])
    while ready := sorted(sorter.get_ready(), key=place.__getitem__):
        yield from ready
        sorter.done(*ready)
