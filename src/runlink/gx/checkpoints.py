"""Runs a checkpoint with the action, leaving the saved one as it is."""

from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

import great_expectations as gx
from great_expectations.checkpoint.checkpoint import Checkpoint, CheckpointResult
from great_expectations.core.freshness_diagnostics import CheckpointFreshnessDiagnostics

from runlink.core.errors import RunlinkError
from runlink.core.facets import present
from runlink.gx.action import LineageAction
from runlink.gx.results import SEVERITIES, severity_of

_DATE_PARTS = ("year", "month", "day")


class _Amended(Checkpoint):
    def is_fresh(self) -> CheckpointFreshnessDiagnostics:
        """GX refuses to run a checkpoint that differs from its saved self. Each validation still checks its own."""
        return CheckpointFreshnessDiagnostics(errors=[])


def find_checkpoint(wanted: str | Callable[[Any], Checkpoint], project_dir: str | Path | None) -> Checkpoint:
    """The saved checkpoint of that name, or the one that the function builds."""
    context = _saved_context(Path(project_dir)) if project_dir else gx.get_context(mode="ephemeral")
    if callable(wanted):
        if not isinstance(built := wanted(context), Checkpoint):
            raise RunlinkError(f"The checkpoint function returned {type(built).__name__}. Return a gx.Checkpoint.")
        return built
    saved = sorted(key.to_tuple()[0] for key in context.checkpoint_store.list_keys())
    if wanted not in saved:
        raise RunlinkError(f"{project_dir} has no checkpoint {wanted!r}. It has: {', '.join(saved) or 'none'}.")
    return cast("Checkpoint", context.checkpoints.get(wanted))


def with_lineage(
    checkpoint: Checkpoint, datasets: Mapping[str, str], attach_to: Mapping[str, Any] | None
) -> Checkpoint:
    """A copy whose one `LineageAction` has these options too, and runs ahead of any action that might raise."""
    others = [action for action in checkpoint.actions if not isinstance(action, LineageAction)]
    own = next((action for action in checkpoint.actions if isinstance(action, LineageAction)), LineageAction())
    action = LineageAction(**own.dict() | present(datasets={**own.datasets, **datasets}, attach_to=attach_to))
    return _Amended.construct(**{**dict(checkpoint), "actions": [action, *others]})


def typed_parameters(checkpoint: Checkpoint, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A template yields text, but GX wants numbers for the dates of a table. For a file name it takes text."""
    if any(hasattr(each.batch_definition.partitioner, "regex") for each in checkpoint.validation_definitions):
        return dict(parameters)
    return {
        key: int(value) if key in _DATE_PARTS and isinstance(value, str) and value.isdecimal() else value
        for key, value in parameters.items()
    }


def count_unmet(result: CheckpointResult) -> dict[str, int]:
    """How many expectations of each severity failed or could not run, gravest first."""
    counts = Counter(
        severity_of(each) for suite in result.run_results.values() for each in suite.results if not each.success
    )
    return {severity: counts[severity] for severity in SEVERITIES}


def _saved_context(project_dir: Path) -> Any:
    # Given a folder with no project, GX would make an empty one there.
    for root in (project_dir / "gx", project_dir / "great_expectations", project_dir):
        if (root / "great_expectations.yml").is_file():
            return gx.get_context(mode="file", context_root_dir=root)
    raise RunlinkError(
        f"{project_dir} holds no GX project. Set project_dir to the folder of gx/great_expectations.yml."
    )
