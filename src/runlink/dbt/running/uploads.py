"""Keeps an invocation's artifacts: JOB/RUN_ID/ until it is pruned, and JOB/latest/ until the next one."""

import logging
import re
from collections.abc import Mapping
from datetime import datetime

from runlink.core.context import RunRef
from runlink.core.errors import RunlinkError
from runlink.core.settings import Settings
from runlink.dbt.running.shared_manifests import share_previous
from runlink.dbt.storage import Storage, folder_name

log = logging.getLogger(__name__)

# Only what Runlink itself writes: the bucket may hold other things.
_PRUNABLE = re.compile(
    r"(?P<together>[^/]+/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})"
    r"/(manifest|manifest_metadata|run_results|sources|catalog)\.json"
    r"|\.memory/(attempts|manifests)/[0-9a-f]{16,32}\.json"
)


def upload(
    files: Mapping[str, bytes], run: RunRef, storage: Storage, spare: Storage, *, latest: bool
) -> dict[str, str]:
    """The URL of each file. When `storage` fails they go to `spare`, and when that fails too there are none."""
    job = folder_name(run.job)
    folders = [f"{job}/{run.run_id}", f"{job}/latest"] if latest else [f"{job}/{run.run_id}"]
    for place in _distinct(storage, spare):
        try:
            if latest:
                place.on_disk(lambda root: share_previous(root, job))
            place.write({f"{folder}/{name}": data for folder in folders for name, data in files.items()})
        except RunlinkError as error:
            log.warning("dbt's artifacts were not uploaded. %s", error)
        else:
            return {name: place.url_of(f"{folders[0]}/{name}") for name in files}
    return {}


def spare_storage(settings: Settings) -> Storage:
    return Storage(str(settings.home / "artifacts"))


def prune_artifacts(settings: Settings, before: datetime, *, dry_run: bool = False) -> int:
    """Delete the files of runs, and those kept for retries, that are older than `before`. Returns how many."""
    places = _distinct(spare_storage(settings), Storage(settings.artifacts))
    return sum(place.remove(_PRUNABLE, before, dry_run=dry_run) for place in places)


def _distinct(first: Storage, second: Storage) -> list[Storage]:
    return [first] if first.url_of("") == second.url_of("") else [first, second]
