"""Alembic's entry point. It runs inside the transaction that `upgrade` was given."""

from alembic import context

from runlink.store import tables

context.configure(
    connection=context.config.attributes["connection"], version_table=tables.version.name, transactional_ddl=True
)
context.run_migrations()
