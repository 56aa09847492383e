"""The task's side. Every task does this, so it imports nothing heavy and touches no file until the task ends."""

import json
import logging
import os
import sys
from collections.abc import Mapping
from typing import NamedTuple

from runlink.dbt.plugin import FOLDER, ORDERS, with_plugin

log = logging.getLogger(__name__)

RECORDING_SECONDS = 300
"""How long dbt waits for its observer at most, apart from measuring."""
RECORDED = "Runlink recorded dbt"
"""How an observer's last message begins, if all went well."""


class Watch(NamedTuple):
    """What the plugin and the observer are told."""

    log_file: str
    """The observers' messages. They cannot go to dbt's output, whose last line is a BashOperator's result."""
    patience: float
    deadline: float | None
    """When the task times out, in seconds since 1970."""
    dag_run_id: str
    """The run whose tasks share one budget for measuring."""
    dag_file: str | None = None
    bundle_folder: str | None = None
    bundle_version: str | None = None
    python: str = sys.executable

    def to_env(self, env: Mapping[str, str]) -> dict[str, str]:
        """What to add to `env`, so that any dbt that is started with it is recorded."""
        return with_plugin(env, json.dumps(self._asdict()))

    @classmethod
    def inherited(cls) -> "Watch":
        return cls(**json.loads(os.environ[ORDERS]))

    def begin(self) -> None:
        """For `dbtRunner`, which runs dbt in this process."""
        if FOLDER not in sys.path:
            sys.path.append(FOLDER)

    def report(self) -> bool:
        """Log what the observers said, and return whether one recorded a command."""
        if not os.access(self.log_file, os.R_OK):
            return False
        has_recorded = False
        with open(self.log_file, encoding="utf-8", errors="replace") as file:  # noqa: PTH123
            os.unlink(self.log_file)  # noqa: PTH108
            for line in file:
                level, _, text = line.rstrip().partition(" ")
                has_recorded |= text.startswith(RECORDED)
                if level == "INFO":
                    log.info("%s", text)
                else:
                    log.warning("%s", text if level == "WARNING" else line.rstrip())
        return has_recorded
