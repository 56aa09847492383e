"""The one place where a dataset gets its name, by the OpenLineage naming spec."""

import os
from typing import NamedTuple

from runlink.core.errors import RunlinkError
from runlink.warehouses.namespaces import URI, normalized, split_uri


class Dataset(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}#{self.name}"


def dataset(namespace: str, name: str) -> Dataset:
    """Name a dataset. The result depends on the arguments alone, so every machine agrees on it."""
    namespace, warehouse = normalized(namespace)
    return Dataset(namespace, (name.strip("/") or "/") if warehouse.is_bucket else warehouse.fold(name))


def table(namespace: str, *parts: str | None) -> Dataset:
    """Name a table from its unquoted database, schema and table; absent parts are left out."""
    return dataset(namespace, ".".join(part for part in parts if part))


def from_location(location: str | os.PathLike[str]) -> Dataset:
    """Name a local path, or a URI such as s3://bucket/key or postgres://host/database/schema/table."""
    text = os.fspath(location)
    uri = URI.fullmatch(text)
    if not uri:
        return Dataset("file", os.path.realpath(os.path.expanduser(text)))  # noqa: PTH111
    namespace, name = split_uri(uri[1], uri[2])
    return from_location(name) if namespace in ("file://", "file://localhost") else dataset(namespace, name)


def parse_dataset(text: str) -> Dataset:
    """Read NAMESPACE#NAME."""
    namespace, _, name = text.strip().partition("#")
    if not namespace or not name:
        raise RunlinkError("A dataset is written NAMESPACE#NAME, like postgres://db:5432#shop.public.orders.")
    return from_location(name) if namespace == "file" else dataset(namespace, name)
