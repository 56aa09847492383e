"""This folder goes on dbt's import path, so it holds nothing but the plugin, `dbt_runlink`."""

import os
from collections.abc import Mapping

FOLDER = os.path.dirname(__file__)  # noqa: PTH120 - Every task imports this.
ORDERS = "RUNLINK_DBT_PLUGIN"
"""The variable that tells the plugin what to do: `MEASURE`, or a `Watch` as JSON. Without it the plugin is idle."""
MEASURE = "measure"


def with_plugin(env: Mapping[str, str], orders: str) -> dict[str, str]:
    """The variables to add to `env`."""
    path = env.get("PYTHONPATH") or FOLDER
    return {ORDERS: orders, "PYTHONPATH": path if FOLDER in path else f"{path}{os.pathsep}{FOLDER}"}
