"""Publishes the revenue report only once `daily_revenue` is good and fresh."""

from datetime import timedelta

from airflow.sdk import DAG, task

from runlink.airflow.sensors import GoodDataSensor


@task
def publish():
    print("daily_revenue is fit to publish.")


with DAG("quality_gate"):
    gate = GoodDataSensor(
        task_id="revenue_is_good",
        dataset="daily_revenue",
        max_age=timedelta(hours=6),
        require_checks=True,
        wait_on_unusual=True,
        timeout=timedelta(hours=2),
    )
    gate >> publish()
