"""The stored events, whole."""

from collections.abc import Iterator

import sqlalchemy as sa

from runlink.store.database import Store
from runlink.store.event_bodies import COLUMNS, load_events
from runlink.store.keys import FOREVER
from runlink.store.tables import events

_PAGE_EVENTS = 200
_CHUNK_BYTES = 2**20
_AFTER = (
    sa.select(events.c.at, events.c.digest, *COLUMNS)
    .where(sa.tuple_(events.c.at, events.c.digest) > sa.tuple_(*(sa.bindparam(k, type_=sa.BigInteger) for k in "ad")))
    .order_by(events.c.at, events.c.digest)
    .limit(_PAGE_EVENTS)
)


def export(store: Store) -> Iterator[bytes]:
    """Each event as one line of JSON with no line end, oldest first.

    No transaction stays open between pages, so a slow reader holds back neither checkpoints nor vacuum.
    """
    at, digest = -FOREVER, 0
    while True:
        with store.reading() as connection:
            rows = connection.execute(_AFTER, {"a": at, "d": digest}).all()
            bodies = list(load_events(connection, rows))
        if not rows:
            return
        at, digest = rows[-1].at, rows[-1].digest
        yield from bodies


def export_lines(store: Store) -> Iterator[bytes]:
    """The same as JSON Lines, in chunks of whole lines."""
    chunk = bytearray()
    for event in export(store):
        chunk += event + b"\n"
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)
