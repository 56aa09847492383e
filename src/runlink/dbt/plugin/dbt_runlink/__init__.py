"""Runlink's dbt plugin. It lives in dbt's Python, which may be older and need not have Runlink."""

from __future__ import annotations

import json
import multiprocessing
import os
import sys
from contextlib import suppress

import click
from dbt.plugins.manager import dbtPlugin


class Runlink(dbtPlugin):
    def initialize(self) -> None:
        """dbt calls this once it has read the profile, and fails if it raises."""
        orders = os.environ.get("RUNLINK_DBT_PLUGIN")
        if orders == "measure":
            _only_answer_queries()
        elif orders:
            with suppress(Exception):
                from .reporter import report

                report(click.get_current_context(), json.loads(orders))


def _only_answer_queries() -> None:
    """Ends the process before dbt parses the project, so no hook or macro runs."""
    from dbt.adapters.factory import get_adapter, register_adapter
    from dbt.config.runtime import RuntimeConfig

    from .server import Server

    def write(text: str) -> None:
        sys.stdout.write(text)
        sys.stdout.flush()

    loaded = click.get_current_context().obj
    config = RuntimeConfig.from_parts(loaded["project"], loaded["profile"], loaded["flags"])
    register_adapter(config, multiprocessing.get_context("spawn"))
    Server(get_adapter(config), config.threads, write).serve(sys.stdin)
    os._exit(0)


plugins = [Runlink]
