"""Keeps an invocation's artifacts: JOB/RUN_ID/ for good, and JOB/latest/ until the next one."""

import logging
from collections.abc import Mapping

from runlink.core.context import RunRef
from runlink.core.errors import RunlinkError
from runlink.dbt.storage import Storage, folder_name

log = logging.getLogger(__name__)


def upload(
    files: Mapping[str, bytes], run: RunRef, storage: Storage, spare: Storage, *, latest: bool
) -> dict[str, str]:
    """The URL of each file. When `storage` fails they go to `spare`, and when that fails too there are none."""
    job = folder_name(run.job)
    folders = [f"{job}/{run.run_id}", f"{job}/latest"] if latest else [f"{job}/{run.run_id}"]
    for place in (storage, spare) if storage.url_of("") != spare.url_of("") else (storage,):
        try:
            place.write({f"{folder}/{name}": data for folder in folders for name, data in files.items()})
        except RunlinkError as error:
            log.warning("dbt's artifacts were not uploaded. %s", error)
        else:
            return {name: place.url_of(f"{folders[0]}/{name}") for name in files}
    return {}
