"""Names and namespaces that people have declared to be the same."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from runlink.core.names import Dataset, dataset
from runlink.core.reach import reachable
from runlink.store.reads.joins import in_order

_T = TypeVar("_T")
_SAMPLE = "No\0Name"


class Aliases:
    """Each pair is a name to show and another spelling of it."""

    def __init__(self, names: list[tuple[Dataset, Dataset]], namespaces: list[tuple[str, str]]) -> None:
        self.names = _both_ways(names)
        self._namespaces = _both_ways(namespaces)
        self._hidden_names = {other for _, other in names}
        self._hidden_namespaces = {other for _, other in namespaces}
        self._bare_names = {name.name for name in self.names}
        samples = {namespace: self._closure(Dataset(namespace, _SAMPLE)) for namespace in self._namespaces}
        # Servers of one kind spell a name alike, so what holds for one of their names holds for all.
        self._alike = {
            namespace: list(dict.fromkeys(name.namespace for name in group))
            for namespace, group in samples.items()
            if len({name.namespace.partition("://")[0] for name in group}) == 1
        }
        self.mixes_cases = any(
            len({dataset(name.namespace, _SAMPLE).name == _SAMPLE for name in group}) > 1 for group in samples.values()
        )

    def group(self, name: Dataset) -> tuple[Dataset, ...]:
        if name.name not in self._bare_names:
            if name.namespace not in self._namespaces:
                return (name,)
            if alike := self._alike.get(name.namespace):
                return tuple([name if each == name.namespace else Dataset(each, name.name) for each in alike])
        return self._closure(name)

    def others(self, name: Dataset) -> Iterator[Dataset]:
        yield from self.names.get(name, ())
        for namespace in self._namespaces.get(name.namespace, ()):
            yield dataset(namespace, name.name)

    def is_alias(self, name: Dataset) -> bool:
        return name in self._hidden_names or name.namespace in self._hidden_namespaces

    def _closure(self, name: Dataset) -> tuple[Dataset, ...]:
        return in_order(reachable([name], lambda level: (other for it in level for other in self.others(it))), self)


def _both_ways(pairs: Iterable[tuple[_T, _T]]) -> dict[_T, list[_T]]:
    joined: dict[_T, list[_T]] = {}
    for one, other in pairs:
        joined.setdefault(one, []).append(other)
        joined.setdefault(other, []).append(one)
    return joined
