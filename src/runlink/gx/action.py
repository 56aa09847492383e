"""The checkpoint action."""

import logging
import secrets
from collections.abc import Mapping
from typing import Any, Literal

from great_expectations.checkpoint.actions import ActionContext, UpdateDataDocsAction, ValidationAction
from great_expectations.checkpoint.checkpoint import CheckpointResult

from runlink.core.context import RunContext, RunRef, current_run
from runlink.core.settings import load_settings
from runlink.delivery.emit import emit
from runlink.gx.events import checkpoint_events, read_validations

log = logging.getLogger(__name__)

# GX hands back a checkpoint rebuilt from what it saved, and a run ID must not be saved. So the action holds a random
# key into this table, which means nothing to another process or another task.
_attachments: dict[tuple[str, RunContext | None], Any] = {}


class LineageAction(ValidationAction):
    """Records a checkpoint's results on the current run, and on the datasets that it checked.

    :param datasets: `NAMESPACE#NAME` by asset name, or by `source.asset`, where GX cannot tell.
    :param attach_to: What a `DbtLineageOperator` returned, to record on that build's run instead.
    :param row_values: Also record observed text, samples of unexpected values, and whole error messages.
    """

    type: Literal["runlink"] = "runlink"
    name: str = "lineage"
    datasets: dict[str, str] = {}
    row_values: bool = False
    attachment: str | None = None

    def __init__(self, *, attach_to: Mapping[str, Any] | None = None, **fields: Any) -> None:
        if attach_to is not None:
            fields["attachment"] = secrets.token_hex(8)
            _attachments[fields["attachment"], current_run()] = attach_to
        super().__init__(**fields)

    def run(self, checkpoint_result: CheckpointResult, action_context: ActionContext | None = None) -> dict[str, Any]:
        try:
            return {} if load_settings().disabled else self._record(checkpoint_result, action_context)
        except Exception:  # An action that raises aborts the checkpoint.
            log.exception("Runlink could not record the results of this checkpoint.")
            return {}

    def _record(self, result: CheckpointResult, action_context: ActionContext | None) -> dict[str, Any]:
        built = action_context.filter_results(UpdateDataDocsAction) if action_context else []
        pages = {key: sites or {} for by_result in built for key, sites in by_result.items()}
        validations = read_validations(result, self.datasets, pages, row_values=self.row_values)
        events = checkpoint_events(result, validations, self._attached_run() or current_run())
        emit(events)
        return {"run_id": events[0]["run"]["runId"]}

    def _attached_run(self) -> RunContext | None:
        build = _attachments.get((self.attachment or "", current_run()))
        if build is None:
            return None
        try:
            job = {"namespace": build["namespace"], "name": build["job"]}
            run = RunRef.from_json({"job": job, "run": {"runId": build["run_id"]}})
            # The build ran as a task too, so its engine is that of this one.
            return RunContext(run, engine=current.engine if (current := current_run()) else {})
        except (LookupError, TypeError, ValueError, AttributeError):
            log.warning(
                "attach_to is not what a DbtLineageOperator returns, so it is ignored. Pass the task's .output."
            )
            return None
