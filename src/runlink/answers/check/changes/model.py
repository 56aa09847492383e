"""One change."""

import hashlib
from typing import Literal

import msgspec

from runlink.core.names import Dataset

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


class Difference(msgspec.Struct):
    """A change as it is found in one node."""

    what: str
    """A key of `_KINDS`, or any other word for a change of meaning."""
    column: str | None
    """None when it concerns the whole table."""
    detail: str
    evidence: object = None
    """What it was and what it is now, with no trace of layout or of the target. An approval is bound to this."""
    new_name: str | None = None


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
