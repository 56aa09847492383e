"""What Airflow lists about this provider."""

from typing import Any


def get_provider_info() -> dict[str, Any]:
    return {"package-name": "airflow-provider-runlink", "name": "Runlink", "description": "Lineage"}
