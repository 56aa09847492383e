"""A question about one partition, shard or file is about its dataset as the last write of that part left it."""

from datetime import datetime

from runlink.core.names import Dataset, dataset
from runlink.lineage.history import History
from runlink.store.keys import from_micros
from runlink.store.reads.names import whole_ending
from runlink.store.reads.windows import TICK

_VERSIONS_SEARCHED = 2000


def time_of_part(history: History, text: str, name: Dataset, at: datetime | None) -> datetime | None:
    """The time to ask of `name` for, when a user's `text` resolved to it. `at`, unless the text names a part."""
    part = dataset(name.namespace, text.strip().rpartition("#")[2]).name
    is_part = name in history.names.parts.renamed([(name.namespace, part)]).values() or whole_ending(part) != part
    if "*" in part or not is_part or name.name.endswith(part):
        return at
    versions = history.versions.history(name, at=at, limit=_VERSIONS_SEARCHED)
    details = history.runs.details((write.run_id for write in versions), ())
    for write in versions:
        written = details[write.run_id].parts.get((name, True)) if write.run_id in details else []
        if written is None or any(f"{part}/" in f"{each}/" or part.startswith(f"{each}/") for each in written):
            return at
        at = write.at - TICK
    return from_micros(0)
