"""One OpenLineage run tree across Airflow, dbt and Great Expectations."""

from typing import TYPE_CHECKING

from runlink.core.version import __version__

if TYPE_CHECKING:
    from runlink.tracking.run import track

__all__ = ["__version__", "track"]


def __getattr__(name: str) -> object:
    """Every Airflow process imports this package, and few of them track anything."""
    if name != "track":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from runlink.tracking.run import track

    return track
