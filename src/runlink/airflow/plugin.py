"""Registers Runlink with Airflow."""

from airflow.plugins_manager import AirflowPlugin


class RunlinkPlugin(AirflowPlugin):
    name = "runlink"
