"""Checks the columns that people have typed against those that a dataset is known to have."""

import difflib
from collections.abc import Collection, Iterable, Mapping

from runlink.core.names import Dataset


def missing_columns(dataset: Dataset, named: Iterable[str], known: Mapping[Dataset, Collection[str]]) -> list[str]:
    """A sentence for each of these columns that the dataset is known to lack."""
    columns = known.get(dataset)
    if not columns:
        return []
    spelled = ((name, name.lower()) for name in named if name != "*")
    absent = [name for name, lower in spelled if lower not in columns and lower.partition(".")[0] not in columns]
    return [f"{dataset.name} has no column {name!r}.{did_you_mean(name, columns)}" for name in absent]


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append, or nothing. `known` is in lower case."""
    close = difflib.get_close_matches(word.lower()[:200], sorted(known), 1)
    return f" Did you mean {close[0]!r}?" if close else ""
