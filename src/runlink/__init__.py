"""One OpenLineage run tree across Airflow, dbt and Great Expectations."""

from runlink.core.version import __version__

__all__ = ["__version__"]
