"""Brings a store's tables to this release's version.

A new store is made straight from `tables`; an older one goes through the Alembic scripts in `versions/`, each
named for its revision.
"""

from __future__ import annotations

from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from runlink.core.errors import RunlinkError
from runlink.store import tables

SCRIPTS = Path(__file__).parent


def is_current(connection: Connection) -> bool:
    return _stored_revision(connection) == _revisions()[-1]


def upgrade(connection: Connection) -> None:
    """Call it in a write transaction: another process may have done the work since `is_current`."""
    stored, revisions = _stored_revision(connection), _revisions()
    if stored is None:
        tables.metadata.create_all(connection, checkfirst=False)
        connection.execute(tables.version.insert().values(version_num=revisions[-1]))
    elif stored not in revisions:
        raise RunlinkError(
            f"This store was written by a newer Runlink (its format is {stored}, and this release knows up to "
            f"{revisions[-1]}). Upgrade Runlink here; the store is unchanged."
        )
    elif stored != revisions[-1]:
        # Importing Alembic takes longer than most commands do.
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(SCRIPTS).replace("%", "%%"))
        command.upgrade(config, "head")


def _revisions() -> list[str]:
    return sorted(path.name.partition("_")[0] for path in (SCRIPTS / "versions").glob("[0-9]*.py"))


def _stored_revision(connection: Connection) -> str | None:
    if not sa.inspect(connection).has_table(tables.version.name):
        return None
    return connection.execute(sa.select(tables.version)).scalar()
