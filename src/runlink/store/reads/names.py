"""Finds datasets by name, and joins the names that symlinks and aliases give to one dataset."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import filterfalse
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from runlink.core.errors import RunlinkError
from runlink.core.names import Dataset, parse_dataset
from runlink.core.near_names import near_names
from runlink.core.wording import short, short_names, storable
from runlink.store.bulk import among, tuples, tuples_for
from runlink.store.keys import ENDING_LENGTH, dataset_key, ending
from runlink.store.parts import Parts
from runlink.store.reads.joins import Aliases, Group, linked
from runlink.store.tables import datasets, links
from runlink.warehouses.parts import whole_of

_T = TypeVar("_T")
_LISTED = 20
_MOST_NAMESAKES = 200

_NAME = (datasets.c.namespace, datasets.c.name)
_KNOWN = sa.select(datasets.c.id, *_NAME).where(among(datasets.c.id))
_RECORDED = sa.select(datasets.c.id).where(among(datasets.c.id))
_ANY_LINK = sa.select(links).limit(1)
_BY_ENDING = sa.select(*_NAME).where(
    datasets.c.ending >= sa.bindparam("low"), datasets.c.ending <= sa.bindparam("high")
)


class UnknownDataset(RunlinkError):
    """No dataset has that name."""


class _Keys(dict[Dataset, int]):
    def __missing__(self, name: Dataset) -> int:
        return self.setdefault(name, dataset_key(name))


class Names:
    def __init__(self, connection: Connection, aliases: Aliases | None = None) -> None:
        self._connection = connection
        self._aliases = aliases
        self._has_links = connection.execute(_ANY_LINK).first() is not None
        self.joins = self._has_links or aliases is not None
        """Whether any dataset may have a second name."""
        self.several_recorded = False
        """Whether events have used two names of any dataset that has been asked about."""
        self._keys = _Keys()
        self._by_key: dict[int, Dataset] = {}
        self._groups: dict[Dataset, Group] = {}
        self._shown: dict[Any, Dataset] = {}
        self._held: dict[Dataset, dict[int, Dataset]] = {}
        self._recorded: set[int] = set()
        self._short: dict[Dataset, str] = {}

    @cached_property
    def parts(self) -> Parts:
        return Parts.stored(self._connection)

    def groups(self, wanted: Iterable[Dataset]) -> dict[Dataset, Group]:
        """All the names of each dataset, the one to show first."""
        if not self.joins:
            return {name: (name,) for name in wanted}
        return dict(zip(*self._each(self._groups, wanted), strict=True))

    def shown(self, wanted: Iterable[Dataset]) -> dict[Dataset, Dataset]:
        if not self.joins:
            return {name: name for name in wanted}
        return dict(zip(*self._each(self._shown, wanted), strict=True))

    def renamed(self, recorded: Iterable[tuple[str, str]]) -> dict[tuple[str, str], Dataset]:
        """The names to show, where they differ."""
        if not self.joins:
            return {}
        names = set(recorded)
        self.shown(map(Dataset._make, names.difference(self._shown)))
        return {name: shown for name in names if (shown := self._shown[name]) != name}

    def keys(self, wanted: Iterable[Dataset]) -> dict[int, Dataset]:
        """The keys under which the store may hold these datasets, each with the name to show."""
        if not self.joins:
            return {self._keys[name]: name for name in wanted}
        found: dict[int, Dataset] = {}
        for held in self._each(self._held, wanted)[1]:
            found |= held
        return found

    def of_keys(self, keys: Iterable[int]) -> dict[int, Dataset]:
        """The names to show. A key that no dataset has is left out."""
        wanted = set(keys)
        known = self.by_key(wanted)
        return {key: known[key] for key in wanted if key in known}

    def all(self) -> set[Dataset]:
        return set(self.by_key(key for (key,) in tuples(self._connection, sa.select(datasets.c.id))).values())

    def by_key(self, keys: Iterable[int]) -> Mapping[int, Dataset]:
        """Reads the names of these keys, and returns them with all that were read before, without copying."""
        if rows := tuples_for(self._connection, _KNOWN, set(filterfalse(self._by_key.__contains__, keys))):
            self.learn({key: Dataset(namespace, name) for key, namespace, name in rows})
        return self._by_key

    def learn(self, found: dict[int, Dataset]) -> dict[int, Dataset]:
        """Takes names that another query has read, so that they are not read again. Returns the names to show."""
        self._keys.update(zip(found.values(), found, strict=True))
        if self.joins:
            self._recorded.update(found)
            found = dict(zip(found, self._each(self._shown, found.values())[1], strict=True))
        self._by_key |= found
        return found

    def resolve(self, text: str, also: Collection[Dataset] = ()) -> Dataset:
        """The dataset that a user means: NAMESPACE#NAME or a unique ending. `also` are names known from elsewhere."""
        text = storable(text.strip())
        if not text:
            raise RunlinkError("Name a dataset: NAMESPACE#NAME, or the ending of its name.")
        if exact := self._exact(text, also):
            return exact
        candidates = [name for name in {*self._ending_with(text), *also} if name.name.lower().endswith(text.lower())]
        if not candidates and (whole := whole_ending(text)) != text:
            with suppress(UnknownDataset):
                return self.resolve(whole, also)
        if not candidates:
            raise UnknownDataset(f"No dataset is named {text!r}. {self._advice(text, also)}")
        return _only(text, sorted(set(self.shown(_closest(text, candidates)).values())))

    def short(self, dataset: Dataset) -> str:
        """For a sentence that may be read by itself: the shortest ending that no dataset of another name has."""
        if dataset not in self._short:
            namesakes = self.shown(self._ending_with(f".{short(dataset)}", _MOST_NAMESAKES)).values()
            self._short[dataset] = short_names({dataset.name, *(it.name for it in namesakes)})[dataset.name]
        return self._short[dataset]

    def like(self, pieces: Sequence[str]) -> list[Dataset]:
        """At least the names that hold these pieces of text and end with the last, in any letter case."""
        if pieces[-1]:
            return self._ending_with(pieces[-1])
        holds = datasets.c.ending.contains(ending(max(pieces, key=len)), autoescape=True)
        found = sa.select(*_NAME).where(sa.or_(holds, sa.func.length(datasets.c.ending) == ENDING_LENGTH))
        return [Dataset._make(row) for row in self._connection.execute(found)]

    def _exact(self, text: str, also: Collection[Dataset]) -> Dataset | None:
        # Either side may hold a # of its own.
        for split in (index for index, character in enumerate(text) if character == "#"):
            typed = {Dataset(text[:split], text[split + 1 :])}
            with suppress(RunlinkError):
                typed.add(parse_dataset(text))
            for group in self.groups(typed.union(self.parts.renamed(typed).values())).values():
                if any(name in also for name in group) or self.of_keys(map(dataset_key, group)):
                    return group[0]
        return None

    def _ending_with(self, text: str, limit: int | None = None) -> list[Dataset]:
        statement = _BY_ENDING.limit(limit) if limit else _BY_ENDING
        bounds = {"low": ending(text), "high": ending(text) + "\U0010ffff"}
        return [Dataset._make(row) for row in self._connection.execute(statement, bounds)]

    def _advice(self, text: str, also: Collection[Dataset]) -> str:
        typed = text.rpartition("#")[2].lower()
        last = typed.rpartition(".")[2]
        # A typing mistake leaves the start or the end of the word intact.
        starts_alike = sa.select(*_NAME).where(sa.func.lower(datasets.c.name).contains(last[:4], autoescape=True))
        pool = {*also, *(Dataset._make(row) for row in self._connection.execute(starts_alike.limit(1000)))}
        for length in (len(last), 4, 0):
            pool.update(self._ending_with(last[len(last) - length :], 500))
        if not pool:
            return "The store has no datasets yet: run a DAG, or load events with `runlink ingest`."
        by_tail: dict[str, list[Dataset]] = {}
        for name in sorted(pool):
            by_tail.setdefault(".".join(name.name.lower().split(".")[-typed.count(".") - 1 :]), []).append(name)
        nearest = [name for tail in near_names(typed, by_tail, 5, 0.5) for name in by_tail[tail]]
        return "The nearest are:" + "".join(f"\n  {name}" for name in nearest[:5]) if nearest else "None is like it."

    def _each(self, known: Mapping[Dataset, _T], wanted: Iterable[Dataset]) -> tuple[list[Dataset], list[_T]]:
        """The names, and the entry of each in `known`, which is one of the mappings that `_join` fills."""
        names = list(wanted)
        try:
            return names, list(map(known.__getitem__, names))
        except KeyError:
            self._join(filterfalse(known.__contains__, names))
            return names, list(map(known.__getitem__, names))

    def _join(self, names: Iterable[Dataset]) -> None:
        aliases, keys = self._aliases, self._keys
        groups = {name: aliases.group(name) if aliases else (name,) for name in names}
        if self._has_links or (aliases and aliases.mixes_cases):
            groups |= linked(self._connection, groups, aliases, keys)
        self._groups |= groups
        self._shown |= {name: group[0] for name, group in groups.items()}
        distinct = {id(group): group for group in groups.values()}
        # An alias of a namespace gives each dataset a second name, which few have ever been reported under.
        if aliases:
            unsure = {keys[name] for group in distinct.values() if len(group) > 1 for name in group} - self._recorded
            self._recorded.update(key for (key,) in tuples_for(self._connection, _RECORDED, unsure))
        held = {}
        for identity, group in distinct.items():
            own = list(map(keys.__getitem__, group))
            held[identity] = dict.fromkeys((self._recorded.intersection(own) or own[:1]) if aliases else own, group[0])
        self.several_recorded |= max(map(len, held.values())) > 1
        self._held |= {name: held[id(group)] for name, group in groups.items()}


def whole_ending(text: str) -> str:
    """`hits_20270101` gives `hits_*`. With no namespace known, text that has a slash is taken for a path."""
    whole = whole_of("file" if "/" in text else "bigquery", text)
    return whole if isinstance(whole, str) and whole != "/" else text


def _closest(text: str, candidates: list[Dataset]) -> list[Dataset]:
    """`orders` means `shop.orders` rather than `shop.stg_orders`. Case decides only between names that differ by it."""
    whole = [name for name in candidates if text[0] in "./" or name.name[: -len(text)][-1:] in ("", ".", "/", ":")]
    # A semantic model or a metric is often named after its table. `metric.orders` asks for that one.
    matches = [name for name in whole if not name.namespace.startswith("dbt://")] or whole or candidates
    same_case = {(name.namespace, name.name.lower()) for name in matches if name.name.endswith(text)}
    return [
        name for name in matches if name.name.endswith(text) or (name.namespace, name.name.lower()) not in same_case
    ]


def _only(text: str, matches: list[Dataset]) -> Dataset:
    if len(matches) == 1:
        return matches[0]
    names = [match.name for match in matches]
    if len(set(names)) < len(names) or text in names:
        names = [str(match) for match in matches]
    more = f"\n  and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    listing = "".join(f"\n  {name}" for name in names[:_LISTED])
    raise RunlinkError(f"{text!r} matches {len(matches)} datasets. Use one of:{listing}{more}")
