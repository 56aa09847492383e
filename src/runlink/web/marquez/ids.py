"""Marquez's node and version IDs."""

import re
from collections.abc import Iterator
from uuid import NAMESPACE_URL, UUID, uuid5

from fastapi import HTTPException

from runlink.core.names import Dataset, dataset
from runlink.lineage.history import History
from runlink.store.keys import Job
from runlink.store.reads.listings import Listings
from runlink.store.reads.versions import Write

_MOST_COLONS = 50


def node(name: Dataset | Job) -> str:
    return f"{'job' if isinstance(name, Job) else 'dataset'}:{name.namespace}:{name.name}"


def dataset_version(name: Dataset, run_id: str) -> UUID:
    return uuid5(NAMESPACE_URL, f"{name}#{run_id}")


def job_version(job: Job, git_sha: str | None) -> UUID:
    return uuid5(NAMESPACE_URL, f"{node(job)}#{git_sha}")


def find_dataset(history: History, *candidates: tuple[str, str]) -> Dataset:
    """The first of these namespaces and names that the store knows, however its producer spelled it."""
    names = [dataset(*candidate) for candidate in candidates]
    groups = history.names.groups(names)
    known = Listings(history.connection).spans(name for group in groups.values() for name in group)
    for name in names:
        if name in history.catalog.assets or not known.keys().isdisjoint(groups[name]):
            return groups[name][0]
    raise HTTPException(404, "No dataset has that namespace and name. /api/v1/search finds names.")


def find_job(history: History, *candidates: tuple[str, str]) -> Job:
    known = Listings(history.connection).spans(Job(*candidate) for candidate in candidates)
    if not known:
        raise HTTPException(404, "No job has that namespace and name. /api/v1/search finds names.")
    return min(known)


def find_version(history: History, name: Dataset, version: str) -> Write:
    for write in history.versions.history(name):
        if str(dataset_version(name, write.run_id)) == version.lower():
            return write
    raise HTTPException(404, f"{name} has no version {version!r}.")


def splits(text: str) -> Iterator[tuple[str, str]]:
    """Each way to read NAMESPACE:NAME, where both may hold colons."""
    for colon in list(re.finditer(":", text))[:_MOST_COLONS]:
        yield text[: colon.start()], text[colon.end() :]
