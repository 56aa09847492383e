"""The Lineage button on a task's page."""

from typing import Any
from urllib.parse import urlencode

from airflow.sdk import BaseOperatorLink

from runlink.airflow.ui.mount import pages_path


class LineageLink(BaseOperatorLink):
    """The plugin gives it to every task. Airflow works such a link out when it is shown, and stores no XCom for it."""

    name = "Lineage"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        place = {key: getattr(ti_key, key) for key in ("dag_id", "run_id", "task_id", "try_number", "map_index")}
        return f"{pages_path()}dag-run?{urlencode({key: value for key, value in place.items() if value is not None})}"
