"""Adds cards. Each starts outdated, and is made once the upgrade has let other writers in."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    number = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        "runlink_cards",
        sa.Column("id", number, primary_key=True, autoincrement=False),
        sa.Column("changes", number, nullable=False),
        sa.Column("made_after", number, nullable=False),
        sa.Column("body", sa.LargeBinary),
    )
    op.execute("INSERT INTO runlink_cards SELECT id, 1, 0, NULL FROM runlink_datasets")
    op.execute("CREATE INDEX runlink_cards_outdated ON runlink_cards (id) WHERE made_after < changes")
