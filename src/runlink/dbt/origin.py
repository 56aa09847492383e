"""Whose invocation it is. dbt copies `DBT_ENV_CUSTOM_ENV_*` into its artifacts, so they can be placed again later."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from runlink.core import facets
from runlink.core.context import RunContext
from runlink.core.events import Run
from runlink.core.git import Source

STAMPS = "DBT_ENV_CUSTOM_ENV_RUNLINK_"


class Origin(NamedTuple):
    context: RunContext
    """The parent of the nodes' runs."""
    source: Source | None
    """The project's commit."""
    namespace: str
    """The warehouse's."""

    def to_env(self) -> dict[str, str]:
        values = {
            "RUN_ID": self.context.run.run_id,
            "ROOT_RUN_ID": self.context.top.run_id,
            "GIT_SHA": self.source.sha if self.source else None,
            "ORIGIN": msgspec.json.encode(self).decode(),
        }
        return {STAMPS + name: value for name, value in values.items() if value}

    def own_run(self, dbt_version: str | None, environment: str | None) -> Run:
        """The invocation as a run, where no Airflow task stands for it."""
        run_facets = facets.engine("dbt", dbt_version or "") | facets.environment(environment)
        return Run(self.context, run_facets, facets.job_type("DBT", "JOB") | facets.source_code(self.source))


def recorded_origin(env: Mapping[str, Any] | None) -> Origin | None:
    """From an artifact's `metadata.env`."""
    try:
        return msgspec.json.decode(str((env or {}).get("RUNLINK_ORIGIN")), type=Origin)
    except msgspec.DecodeError:
        return None


def invocation_job(project_name: str, command: str) -> str:
    return f"dbt.{project_name}.{command.replace(' ', '_')}"
