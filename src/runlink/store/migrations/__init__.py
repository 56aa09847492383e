"""Brings a store's tables to this release's version.

A new store is made straight from `tables`; an older one goes through the Alembic scripts in `versions/`, each
named for its revision.
"""

from __future__ import annotations

from functools import cache
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from runlink.core.errors import RunlinkError
from runlink.store import tables

SCRIPTS = Path(__file__).parent
_STORED = sa.select(tables.version)


def is_current(connection: Connection) -> bool:
    return _stored_revision(connection) == _revisions(SCRIPTS)[-1]


def upgrade(connection: Connection) -> None:
    """Call it in a write transaction: another process may have done the work since `is_current`."""
    stored, revisions = _stored_revision(connection), _revisions(SCRIPTS)
    if stored is None:
        tables.metadata.create_all(connection, checkfirst=False)
        connection.execute(tables.version.insert().values(version_num=revisions[-1]))
    elif stored != revisions[-1]:
        refuse_newer(connection)
        # Importing Alembic takes longer than most commands do.
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(SCRIPTS).replace("%", "%%"))
        command.upgrade(config, "head")
        _rename_datasets(connection)


def refuse_newer(connection: Connection) -> None:
    stored, revisions = connection.execute(_STORED).scalar(), _revisions(SCRIPTS)
    if stored not in revisions:
        raise RunlinkError(
            f"This store was written by a newer Runlink (its format is {stored}, and this release knows up to "
            f"{revisions[-1]}). Upgrade Runlink here; the store is unchanged."
        )


def _rename_datasets(connection: Connection) -> None:
    """After the scripts, since this release's code needs this release's tables."""
    from runlink.store.derive.reindex import has_outdated_names, reindex
    from runlink.store.parts import Parts

    if has_outdated_names(connection):
        reindex(connection, Parts.stored(connection).rules)


@cache
def _revisions(scripts: Path) -> list[str]:
    return sorted(path.name.partition("_")[0] for path in (scripts / "versions").glob("[0-9]*.py"))


def _stored_revision(connection: Connection) -> str | None:
    if not sa.inspect(connection).has_table(tables.version.name):
        return None
    return connection.execute(_STORED).scalar()
