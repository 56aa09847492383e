"""Names and namespaces that people have declared to be the same."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from runlink.core.names import Dataset, dataset

_T = TypeVar("_T")


class Aliases:
    """Each pair is a name to show and another spelling of it."""

    def __init__(self, names: list[tuple[Dataset, Dataset]], namespaces: list[tuple[str, str]]) -> None:
        self.names = _both_ways(names)
        self._namespaces = _both_ways(namespaces)
        self._hidden_names = {other for _, other in names}
        self._hidden_namespaces = {other for _, other in namespaces}

    def others(self, name: Dataset) -> Iterator[Dataset]:
        yield from self.names.get(name, ())
        for namespace in self._namespaces.get(name.namespace, ()):
            yield dataset(namespace, name.name)

    def is_alias(self, name: Dataset) -> bool:
        return name in self._hidden_names or name.namespace in self._hidden_namespaces


def _both_ways(pairs: Iterable[tuple[_T, _T]]) -> dict[_T, list[_T]]:
    joined: dict[_T, list[_T]] = {}
    for one, other in pairs:
        joined.setdefault(one, []).append(other)
        joined.setdefault(other, []).append(one)
    return joined
