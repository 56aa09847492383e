"""The login and the auth manager of Airflow's API server. Only that server imports this."""
# ruff: noqa: F401 - It imports for others.

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep
