"""The login and the auth manager of Airflow's API server. Only that server imports this."""

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep

__all__ = ["DagAccessEntity", "DagDetails", "GetUserDep", "get_auth_manager"]
