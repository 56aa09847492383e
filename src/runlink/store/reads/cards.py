"""A dataset's card holds, in one row, all that a walk of today's graph reads of it.

Cards are only a short cut. What has no card, or has changed since its card was made, is read from the tables of
history, by the functions that cards are made with.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from itertools import chain
from typing import Any, Literal

import msgspec
import sqlalchemy as sa
from sqlalchemy.engine import Connection

from runlink.core.checks import Cover
from runlink.core.names import Dataset
from runlink.store.bulk import among, tuples_for
from runlink.store.keys import FOREVER
from runlink.store.reads.edge_queries import WriteKey
from runlink.store.reads.edge_rows import CurrentWrite, EdgeRows, Member
from runlink.store.tables import cards, recipes

DESCRIBING: tuple[str, ...] = ("ownership", "tags", "datasetType", "documentation")
"""The facets that say who owns a dataset, and what it is. Its definition comes last."""

_CURRENT = sa.select(cards.c.id, cards.c.body).where(
    among(cards.c.id), cards.c.made_after == cards.c.changes, cards.c.body.is_not(None)
)
_TARGETS = sa.select(recipes.c.inputs_id, recipes.c.dataset_id).where(among(recipes.c.inputs_id))


class Card(msgspec.Struct, array_like=True, gc=False):
    """A change to these fields, or to how they are filled, needs a migration that discards every card."""

    writes: tuple[CurrentWrite, ...]
    sources: dict[int, tuple[int, ...]]
    """The members of each set of inputs that it has been made from."""
    targets: dict[int, tuple[int, ...]]
    """All that has been made from each set of inputs that it is in."""
    described_by: tuple[int | None, ...]
    """The keys of its newest `DESCRIBING` facets."""
    covers: list[Cover]


read_card = msgspec.msgpack.Decoder(Card).decode


class Cards(EdgeRows):
    """The rows of today's graph, from cards where there are any."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, FOREVER)
        self.wired: dict[Hashable, CurrentWrite] = {}
        """A write for each column lineage on the cards that have been read."""
        self._read: dict[int, Card] = {}
        self._sources: dict[int, tuple[int, ...]] = {}
        self._targets: dict[int, Collection[int]] = {}

    def load(self, keys: Collection[int]) -> set[int]:
        """Read these cards, and return the keys that have none."""
        if new := set(keys).difference(self._read):
            found = {key: read_card(body) for key, body in tuples_for(self.connection, _CURRENT, new)}
            self._read |= found
            self.wired |= {it.lineage_key: it for card in found.values() for it in card.writes if it.downstream}
        return new.difference(self._read)

    def members(self, by: Literal["dataset_id", "inputs_id"], keys: Collection[int]) -> list[Member]:
        if by == "inputs_id":
            lacking, known = set(keys).difference(self._sources), self._sources
            found = [(inputs_id, key) for inputs_id in keys for key in known.get(inputs_id, ())]
        else:
            lacking, found = self.load(keys), []
            for key in keys:
                if card := self._read.get(key):
                    self._targets |= card.targets
                    for inputs_id in card.targets:
                        found.append((inputs_id, key))
        return found + super().members(by, lacking) if lacking else found

    def writes(self, by: WriteKey, keys: Collection[int]) -> list[CurrentWrite]:
        if by == "job_id":
            return super().writes(by, keys)
        found, lacking = self._writes_from(set(keys)) if by == "inputs_id" else self._writes_of(keys)
        return found + super().writes(by, lacking) if lacking else found

    def names(self, keys: Collection[int]) -> dict[int, Dataset]:
        carded = set(keys) - self.load(keys)
        return {key: write.target for key in carded for write in self._read[key].writes if write.target}

    def at_hand(
        self, keys: Mapping[int, Dataset], tells: Callable[[Card], object]
    ) -> tuple[dict[Dataset, Card], dict[int, Dataset]]:
        """The cards that a walk has read, and the other keys.

        Of a dataset's several names, the card of one will do if no other `tells` anything.
        """
        found: dict[Dataset, Any] = dict(zip(keys.values(), map(self._read.get, keys), strict=True))
        if len(found) < len(keys):
            rivals: dict[Dataset, list[Card | None]] = {}
            for key, name in keys.items():
                if (card := self._read.get(key)) is None or tells(card):
                    rivals.setdefault(name, []).append(card)
            found |= {name: first if not more else None for name, (first, *more) in rivals.items()}
        if all(found.values()):
            return found, {}
        others = {key: name for key, name in keys.items() if not found[name]}
        return {name: card for name, card in found.items() if card}, others

    def _writes_of(self, keys: Collection[int]) -> tuple[list[CurrentWrite], set[int]]:
        lacking, found = self.load(keys), list[CurrentWrite]()
        for card in filter(None, map(self._read.get, keys)):
            found += card.writes
            self._sources |= card.sources
        return found, lacking

    def _writes_from(self, input_sets: set[int]) -> tuple[list[CurrentWrite], set[int]]:
        unlisted: dict[int, list[int]] = {key: [] for key in input_sets.difference(self._targets)}
        for inputs_id, key in tuples_for(self.connection, _TARGETS, unlisted):
            unlisted[inputs_id].append(key)
        self._targets |= unlisted
        targets = set(chain.from_iterable(map(self._targets.__getitem__, input_sets)))
        cardless = self.load(targets)
        lacking = {key for key in input_sets if not cardless.isdisjoint(self._targets[key])} if cardless else set()
        whole, read = input_sets - lacking, self._read
        return [write for key in targets - cardless for write in read[key].writes if write.inputs_id in whole], lacking
