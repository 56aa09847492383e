"""One change."""

import hashlib
from typing import Literal

import msgspec

from runlink.core.names import Dataset
from runlink.sql.comparison import Difference

Kind = Literal["additive", "breaking", "semantic", "access"]

_KINDS: dict[str, Kind] = {
    "add": "additive",
    "drop": "breaking",
    "rename": "breaking",
    "type": "breaking",
    "grant": "access",
    "revoke": "access",
    "guard": "access",
    "owner": "access",
}


class Change(msgspec.Struct):
    id: str
    node: str
    """dbt's unique ID."""
    namespace: str
    name: str
    column: str | None
    kind: Kind
    what: str
    detail: str
    macros: list[str]
    """Those that the node uses and that have changed."""
    breaks: list[str] = []
    """The unique IDs of models that still name a column which is gone, and so will fail to build."""

    @property
    def dataset(self) -> Dataset:
        return Dataset(self.namespace, self.name)


def change(node: str, dataset: Dataset, difference: Difference, macros: list[str]) -> Change:
    what, column = difference.what, difference.column
    exact = msgspec.json.encode([node, what, column, difference.new_name, difference.evidence], order="sorted")
    identity = hashlib.sha256(exact).hexdigest()[:16]
    return Change(identity, node, *dataset, column, _KINDS.get(what, "semantic"), what, difference.detail, macros)
