"""Whether the last events came from a running pipeline, or were loaded from a file. No event says that."""

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from runlink.store.bulk import insert, replace_rest
from runlink.store.tables import alerts

KEY = "feed"
_IS_LIVE = sa.select(alerts.c.key).where(alerts.c.key == KEY)


def note_feed(connection: Connection, *, live: bool) -> None:
    if live:
        insert(connection, alerts, [(KEY, 0, "live")], replace_rest(alerts))
    else:
        connection.execute(alerts.delete().where(alerts.c.key == KEY))


def is_live(connection: Connection) -> bool:
    return connection.execute(_IS_LIVE).first() is not None
