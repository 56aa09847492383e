"""Tells owners of missed deadlines, bad tier-0 data and breaking schema changes, every five minutes.

The catalog says where each owner's alerts go. RUNLINK_ALERT_URL, or the operator's `conn_id`, takes the rest.
"""

from datetime import timedelta

from airflow.sdk import DAG

from runlink.airflow.operators import LineageAlertOperator

with DAG("lineage_alerts", schedule="*/5 * * * *", catchup=False, max_active_runs=1):
    LineageAlertOperator(task_id="alert", execution_timeout=timedelta(minutes=10))
