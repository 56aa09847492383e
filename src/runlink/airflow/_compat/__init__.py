"""Every use of a private name of Airflow or of its providers. Importing this refuses an Airflow that is too old."""

import re
from importlib.util import find_spec

OLDEST = "3.1.1"


def _require_airflow() -> None:
    """The package does not depend on Airflow, so no installer has checked it."""
    if not find_spec("airflow"):
        raise ImportError('This needs Airflow. Install it with: pip install "airflow-provider-runlink[airflow]"')
    from airflow import __version__ as found

    if _release(found) < _release(OLDEST):
        raise ImportError(f"Runlink needs Airflow {OLDEST} or later, and this is {found}. Upgrade Airflow.")


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


_require_airflow()
