"""The format of 0.4.0."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    _replace_dataset_cache()
    _note_kept_rows()


def _note_kept_rows() -> None:
    op.add_column("runlink_writes", sa.Column("keeps_rows", _NUMBER))
    op.drop_index("runlink_writes_time")
    op.create_index("runlink_writes_time", "runlink_writes", ["dataset_id", "written", "at", "keeps_rows"])


def _replace_dataset_cache() -> None:
    """Each entry starts outdated, and is built once the upgrade has let other writers in."""
    op.drop_table("runlink_cards")
    op.create_table(
        "runlink_dataset_cache",
        sa.Column("id", _NUMBER, primary_key=True, autoincrement=False),
        sa.Column("changes", _NUMBER, nullable=False),
        sa.Column("made_after", _NUMBER, nullable=False),
        sa.Column("body", sa.LargeBinary),
    )
    op.execute("INSERT INTO runlink_dataset_cache SELECT id, 1, 0, NULL FROM runlink_datasets")
    op.execute("CREATE INDEX runlink_dataset_cache_outdated ON runlink_dataset_cache (id) WHERE made_after < changes")
