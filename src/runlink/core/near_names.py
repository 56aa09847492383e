"""Finds the names that a mistyped one may stand for."""

from collections.abc import Collection, Iterable, Mapping

from runlink.core.names import Dataset

_LONGEST = 200


def near_names(typed: str, known: Iterable[str], most: int = 1, likeness: float = 0.6) -> list[str]:
    """The nearest first, in any letter case. `likeness` is the least share of letters that must agree."""
    from rapidfuzz import fuzz, process  # Only a mistake needs it, and a task's hooks import this package.

    found = process.extract(
        typed[:_LONGEST], sorted(known), scorer=fuzz.ratio, processor=str.lower, limit=most, score_cutoff=100 * likeness
    )
    return [name for name, _, _ in found]


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """A sentence to append, or nothing."""
    return "".join(f" Did you mean {name!r}?" for name in near_names(typed, known))


def choices(typed: str, valid: Collection[str]) -> str:
    """A sentence for an error about a value that must be one of these."""
    return did_you_mean(typed, valid).lstrip() or f"Use one of: {', '.join(sorted(valid)[:20])}."


def missing_columns(dataset: Dataset, named: Iterable[str], known: Mapping[Dataset, Collection[str]]) -> list[str]:
    """A sentence for each of these columns that the dataset is known to lack."""
    columns = known.get(dataset)
    if not columns:
        return []
    spelled = ((name, name.lower()) for name in named if name != "*")
    absent = [name for name, lower in spelled if lower not in columns and lower.partition(".")[0] not in columns]
    return [f"{dataset.name} has no column {name!r}.{did_you_mean(name, columns)}" for name in absent]
