"""A question may name one partition, shard or file of a dataset."""

from runlink.core.names import Dataset, dataset
from runlink.lineage.history import History
from runlink.store.reads.names import whole_ending
from runlink.warehouses.parts import part_name


def part_asked(history: History, text: str, name: Dataset) -> str:
    """The full name of the part, when a user's `text` resolved to `name`. Empty if it asks about the whole."""
    part = dataset(name.namespace, text.strip().rpartition("#")[2]).name
    if name.name.endswith(part) or name not in history.partitions.datasets:
        return ""
    if (whole := whole_ending(part)) != part and name.name.endswith(whole):
        part = name.name.removesuffix(whole) + part
    return part_name(part, name.name) if history.names.parts.renamed([(name.namespace, part)]) else ""
