"""The first format."""

revision = "0001"
down_revision = None


def upgrade() -> None:
    """No store is older than this one."""
