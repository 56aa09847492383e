"""What a build's flags mean for the rows of each table."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from runlink.core.facets import Json, present
from runlink.core.times import as_utc
from runlink.dbt.artifacts import Node, Result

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


def builds_every_batch(node: Node, result: Result, at: datetime) -> bool:
    """From `begin` to the present. That replaces all rows, even of a model that forbids a full refresh."""
    built = _merged(result.batch_results.successful) if result.batch_results else []
    begin, started_at = _begin(node), (result.span() or (at, at))[0]
    return any(begin and start.date().isoformat() <= begin and started_at <= end for start, end in built)


def batch_fields(node: Node, result: Result, flags: Flags) -> Json:
    """For the `runlink_dbt` facet."""
    batches, found = result.batch_results, {}
    if batches and not is_cut_short(flags):
        found = {"builtBatches": batches.successful, "failedBatches": batches.failed}
    elif batches and keeps_rows(node, flags):
        found = {"failedBatches": batches.successful + batches.failed}
    periods = {name: [[time.isoformat() for time in it] for it in _merged(its)] for name, its in found.items() if its}
    return periods | present(rebuildFrom=_begin(node) if node.setting("full_refresh") is False else None)


def _begin(node: Node) -> str | None:
    return str(node.setting("begin") or "")[:10] or None


def _merged(batches: list[tuple[datetime, datetime]]) -> list[tuple[datetime, datetime]]:
    """Batches that follow each other are one period."""
    starts, ends = ({as_utc(batch[side]) for batch in batches} for side in (0, 1))
    return list(zip(sorted(starts - ends), sorted(ends - starts), strict=False))
