"""The stored events, whole."""

from collections.abc import Iterator

import sqlalchemy as sa

from runlink.store.database import Store
from runlink.store.keys import codecs
from runlink.store.tables import events

_IN_ORDER = sa.select(events.c.body).order_by(events.c.at, events.c.digest).execution_options(stream_results=True)


def export(store: Store) -> Iterator[bytes]:
    """Each event as one line of JSON with no line end, oldest first."""
    with store.reading() as connection:
        for row in connection.execute(_IN_ORDER).yield_per(500):
            yield codecs.decompress(row.body)
