"""What a build's flags mean for the rows of each table."""

from collections.abc import Mapping
from typing import Any

from runlink.dbt.artifacts import Node

Flags = Mapping[str, Any]
"""By the names in `run_results.json`."""

CUT_SHORT = "dbt ran with --empty or --sample, so this says nothing of the real rows."


def is_cut_short(flags: Flags) -> bool:
    return bool(flags.get("empty") or flags.get("sample"))


def is_refreshed(node: Node, flags: Flags) -> bool:
    """A model's own `full_refresh` overrides the flag."""
    own = node.setting("full_refresh")
    return node.setting("materialized") == "incremental" and bool(flags.get("full_refresh") if own is None else own)


def keeps_rows(node: Node, flags: Flags) -> bool:
    return bool(rebuild_method(node)) and not is_refreshed(node, flags)


def rebuild_method(node: Node) -> str | None:
    """How the old rows of a table that keeps them can be replaced. None for one that each build replaces."""
    if node.kind == "snapshot":
        return "never"
    if node.setting("materialized") != "incremental":
        return None
    if node.setting("incremental_strategy") == "microbatch":
        return "batches"
    return "never" if node.setting("full_refresh") is False else "full_refresh"
