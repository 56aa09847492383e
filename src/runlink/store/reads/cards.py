"""A dataset's card holds, in one row, all that a walk of today's graph reads of it.

Cards are only a short cut. What has no card, or has changed since its card was made, is read from the tables of
history, by the functions that cards are made with.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.engine import Connection

from runlink.core.checks import Cover
from runlink.core.names import Dataset
from runlink.store.bulk import among, tuples_for
from runlink.store.reads.edge_rows import CurrentWrite
from runlink.store.tables import cards

DESCRIBING: tuple[str, ...] = ("ownership", "tags", "datasetType", "documentation")
"""The facets that say who owns a dataset, and what it is. Its definition comes last."""

_CURRENT = sa.select(cards.c.id, cards.c.body).where(
    among(cards.c.id), cards.c.made_after == cards.c.changes, cards.c.body.is_not(None)
)


class Card(msgspec.Struct, array_like=True, gc=False):
    """A change to these fields, or to how they are filled, needs a migration that discards every card."""

    writes: tuple[CurrentWrite, ...]
    sources: dict[int, tuple[int, ...]]
    """The members of each set of inputs that it has been made from."""
    targets: dict[int, tuple[int, ...]]
    """All that has been made from each set of inputs that it is in."""
    described_by: tuple[int | None, ...]
    """The keys of its newest `DESCRIBING` facets."""
    checked_by: tuple[int, ...]
    """The keys of the facets that `covers` were read from."""
    covers: list[Cover]


read_card = msgspec.msgpack.Decoder(Card).decode


class Cards:
    """Those that one question has read."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.read: dict[int, Card] = {}
        self.wired: dict[Hashable, CurrentWrite] = {}
        """A write for each column lineage on the cards that have been read."""

    def load(self, keys: Collection[int]) -> set[int]:
        """Read these cards, and return the keys that have none."""
        if new := set(keys).difference(self.read):
            found = {key: read_card(body) for key, body in tuples_for(self._connection, _CURRENT, new)}
            self.read |= found
            self.wired |= {it.lineage_key: it for card in found.values() for it in card.writes if it.downstream}
        return new.difference(self.read)

    def at_hand(
        self, keys: Mapping[int, Dataset], tells: Callable[[Card], object]
    ) -> tuple[dict[Dataset, Card], dict[int, Dataset]]:
        """The cards that a walk has read, and the other keys.

        Of a dataset's several names, the card of one will do if no other `tells` anything.
        """
        found: dict[Dataset, Any] = dict(zip(keys.values(), map(self.read.get, keys), strict=True))
        if len(found) < len(keys):
            rivals: dict[Dataset, list[Card | None]] = {}
            for key, name in keys.items():
                if (card := self.read.get(key)) is None or tells(card):
                    rivals.setdefault(name, []).append(card)
            found |= {name: first if not more else None for name, (first, *more) in rivals.items()}
        if all(found.values()):
            return found, {}
        others = {key: name for key, name in keys.items() if not found[name]}
        return {name: card for name, card in found.items() if card}, others
