"""Reads datasets and column mappings as people write them in Python."""

import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Protocol, TypeAlias

from runlink.core import names
from runlink.core.columns import ColumnInput, ColumnLineage
from runlink.core.errors import RunlinkError
from runlink.core.names import Dataset


class HasUri(Protocol):
    @property
    def uri(self) -> str: ...


DatasetLike: TypeAlias = str | os.PathLike[str] | Dataset | HasUri
Datasets: TypeAlias = DatasetLike | Iterable[DatasetLike]
ColumnSource: TypeAlias = str | tuple[DatasetLike, str]
Columns: TypeAlias = Mapping[str, ColumnSource | Iterable[ColumnSource]]


def read_dataset(value: Any) -> Dataset:
    if hasattr(value, "namespace") and hasattr(value, "name"):
        return names.dataset(value.namespace, value.name)
    if hasattr(value, "uri"):  # An Airflow asset.
        return names.from_location(value.uri)
    if hasattr(value, "as_uri") and not isinstance(value, os.PathLike):  # An object storage path.
        return names.from_location(str(value))
    if isinstance(value, str) and "#" in value and not value.startswith(("/", "./", "../", "~")):
        return names.parse_dataset(value)
    if value and isinstance(value, str | os.PathLike):
        return names.from_location(value)
    raise RunlinkError(f"A dataset is NAMESPACE#NAME, a path or a URI, not this {type(value).__name__}.")


def each_dataset(values: Any) -> list[Any]:
    """One dataset may stand for a list of one."""
    if values is None:
        return []
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str | Dataset) else [values]


def read_columns(columns: Columns, inputs: Collection[Dataset]) -> tuple[ColumnLineage, list[str]]:
    """The lineage, and what was wrong with the mapping. A column with a source that cannot be placed is unknown."""
    lineage, problems = ColumnLineage({}), []
    for column, sources in columns.items():
        lineage.fields[str(column)] = found = []
        for source in _each_source(sources):
            try:
                found.append(_source(source, inputs))
            except RunlinkError as error:
                problems.append(f"Column {column!r}: {error}")
                if str(column) not in lineage.unknown:
                    lineage.unknown.append(str(column))
    return lineage, problems


def _each_source(sources: Any) -> list[Any]:
    is_one = isinstance(sources, str) or _is_pair(sources) or not isinstance(sources, Iterable)
    return [sources] if is_one else list(sources)


def _is_pair(value: object) -> bool:
    """Tells (dataset, column) from a tuple of two columns."""
    if not (isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], str)):
        return False
    first = value[0]
    return "#" in first or "/" in first if isinstance(first, str) else type(first) is not tuple


def _source(source: Any, inputs: Collection[Dataset]) -> ColumnInput:
    if isinstance(source, tuple) and len(source) == 2:
        return ColumnInput(_named(source[0], inputs), str(source[1]))
    if not isinstance(source, str):
        raise RunlinkError('a source is "column", "table.column" or (dataset, "column").')
    table, _, column = source.rpartition(".")
    if "#" in table:
        return ColumnInput(read_dataset(table), column)
    if len(matches := _ending_with(table, inputs)) == 1:
        return ColumnInput(matches[0], column)
    if len(inputs) == 1:  # The dot, if there is one, is part of the column's name.
        return ColumnInput(next(iter(inputs)), source)
    raise RunlinkError(f"cannot tell which input has {source!r}. Write it as (dataset, {column!r}).")


def _named(value: Any, inputs: Collection[Dataset]) -> Dataset:
    matches = _ending_with(value, inputs) if isinstance(value, str) else []
    if len(matches) > 1:
        raise RunlinkError(f"{value!r} matches {len(matches)} inputs. Write it in full.")
    return matches[0] if matches else read_dataset(value)


def _ending_with(ending: str, inputs: Collection[Dataset]) -> list[Dataset]:
    endings = (f".{ending.lower()}", f"/{ending.lower()}")
    spellings = {each: (f".{each.name.lower()}", f".{each.name.lower()}".rpartition(".")[0]) for each in inputs}
    # A file may go by its name without the extension.
    return [
        each
        for each, (whole, stem) in spellings.items()
        if ending and (whole.endswith(endings) or ("/" in stem and stem.endswith(endings)))
    ]
