"""How the catalog points at datasets: NAMESPACE#NAME or the ending of a name, with `*` for any text."""

from __future__ import annotations

import fnmatch
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Generic, TypeVar

from runlink.core.names import Dataset, dataset
from runlink.warehouses.parts import whole_of

_T = TypeVar("_T")
_PART_START = re.compile(r"(?<=[./:])|(?=/)")
_QUALIFIED = re.compile(r"(\S+?|\w+://.*?)#(.+)", re.DOTALL)


def qualified(text: str) -> Dataset | None:
    """None for a bare name, such as `Report #3`."""
    parts = _QUALIFIED.fullmatch(text)
    return dataset(parts[1], parts[2]) if parts else None


class Pattern:
    """Letter case is ignored. A bare name matches whole parts at the end: `orders` is not `stg_orders`."""

    def __init__(self, text: str, exactly: Dataset | None = None) -> None:
        self.text = text
        self.dataset = exactly or qualified(text)
        """The one dataset that it names, if it has a namespace and no wildcard."""
        self.name = (self.dataset.name if self.dataset else text).lower()
        self._namespace = self.dataset.namespace.lower() if self.dataset else None
        if not exactly and "*" in (self._namespace or ""):  # A default port must not be added to a wildcard.
            self._namespace = text.partition("#")[0].lower()
        self.is_wild = not exactly and "*" in text
        self._folder = _partitioned_folder(self.name) if self.is_wild else None
        self.pieces = [self._folder, ""] if self._folder else self.name.split("*") if self.is_wild else [self.name]
        self.longest_piece = max(self.pieces, key=len)
        parts = _parts(self._folder or self.name)
        self.whole_parts = [part for part in parts if part and not (self.is_wild and "*" in part)]
        """Each is a part of every name that it matches."""
        if self.is_wild:
            self.dataset = None

    def __repr__(self) -> str:
        return f"Pattern({self.text!r})"

    @classmethod
    def of(cls, name: Dataset) -> Pattern:
        return cls(str(name), exactly=name)

    @property
    def specificity(self) -> tuple[bool, int, int]:
        length = len(self.name.replace("*", "") if self.is_wild else self.name)
        return not self.is_wild, length, len((self._namespace or "").replace("*", ""))

    def matches(self, candidate: Dataset) -> bool:
        namespace, name = candidate.namespace.lower(), candidate.name.lower()
        if self.is_wild:
            return bool(self._namespace_regex.match(namespace) and self._name_regex.search(name))
        if self._namespace is None:
            return self.name in endings(name)
        return (namespace, name) == (self._namespace, self.name)

    @cached_property
    def _namespace_regex(self) -> re.Pattern[str]:
        return re.compile(_translate(self._namespace or "*"))

    @cached_property
    def _name_regex(self) -> re.Pattern[str]:
        anywhere = self._namespace is None and self.pieces[0]
        either = "|".join(map(_translate, filter(None, (self.name, self._folder))))
        return re.compile((f"(?:^|{_PART_START.pattern})" if anywhere else "^") + f"(?:{either})")


class PatternIndex(Generic[_T]):
    """Finds the values whose patterns match a dataset, without trying each pattern."""

    def __init__(self, entries: Iterable[tuple[Pattern, _T]]) -> None:
        self._entries = list(entries)
        self._by_part: dict[str, list[tuple[str, int]]] = {}
        self._partless: list[tuple[str, int]] = []
        users = Counter(part for pattern, _ in self._entries for part in pattern.whole_parts)
        for position, (pattern, _) in enumerate(self._entries):
            rarest = min(pattern.whole_parts, key=users.__getitem__, default=None)
            (self._by_part.setdefault(rarest, []) if rarest else self._partless).append(
                (pattern.longest_piece, position)
            )

    def __bool__(self) -> bool:
        return bool(self._entries)

    def matching(self, names: Iterable[Dataset]) -> tuple[_T, ...]:
        """The values that match any of these names, in the order they were given."""
        found: set[int] = set()
        candidates, last, by_part = self._partless, None, self._by_part
        for name in names:
            if name.name != last:  # A namespace's alias leaves the name as it is.
                last, lower, candidates = name.name, name.name.lower(), self._partless
                for part in _parts(lower):
                    if part in by_part:
                        candidates = candidates + by_part[part]
            for piece, position in candidates:
                if piece in lower and self._entries[position][0].matches(name):
                    found.add(position)
        return tuple([self._entries[position][1] for position in sorted(found)]) if found else ()


def _partitioned_folder(pattern: str) -> str | None:
    """For a pattern of all a folder's parts, such as `pets/day=*`, that folder, which is their dataset."""
    whole = whole_of("file", pattern)
    is_folder = isinstance(whole, str) and "*" not in whole and pattern.startswith(f"{whole}/")
    return str(whole) if is_folder and not re.search(r"\d", pattern.removeprefix(str(whole))) else None


def _parts(name: str) -> list[str]:
    return name.replace("/", ".").replace(":", ".").split(".")


def endings(name: str) -> Iterator[str]:
    """The name, and what follows each of its separators."""
    yield name
    for start in _PART_START.finditer(name):
        yield name[start.start() :]


def _translate(glob: str) -> str:
    return fnmatch.translate(re.sub(r"[\[?]", r"[\g<0>]", glob))
