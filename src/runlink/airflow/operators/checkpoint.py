"""Runs a Great Expectations checkpoint with lineage."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from airflow.sdk import BaseOperator, Context

from runlink.core.errors import RunlinkError

if TYPE_CHECKING:
    from great_expectations.checkpoint.checkpoint import Checkpoint

_FAILING_SEVERITIES = {
    "critical": ("critical",),
    "warning": ("critical", "warning"),
    "info": ("critical", "warning", "info"),
    "never": (),
}
_MUTED_LOGGERS = (
    "great_expectations._docs_decorators",  # At import, a line for each function that GX leaves out of its docs.
    "great_expectations.datasource.fluent",  # Each data source's settings, with the password in its URL.
)


class CheckpointFailedError(RunlinkError):
    """Expectations were not met. Their results are already recorded."""


class CheckpointLineageOperator(BaseOperator):
    """Runs a checkpoint, records its results on this task's run, and then fails the task if they are bad enough.

    :param checkpoint: The name of a saved checkpoint, or a function that takes the GX context and returns one.
    :param project_dir: The folder that holds `gx/`; a relative one starts at the DAG file. Without it, a function
        gets a context that saves nothing.
    :param batch_parameters: Which batch to check, such as `{"year": "{{ logical_date.year }}"}`.
    :param expectation_parameters: Values for the suites' `$PARAMETER`s.
    :param dataframe: A function of no arguments that returns the rows for a dataframe asset.
    :param datasets: `NAMESPACE#NAME` by asset name, where GX cannot tell.
    :param attach_to: A `DbtLineageOperator`'s `.output`, to record on that build's run instead.
    :param fail_on: The mildest severity at which an expectation that fails, or cannot run, fails the task.
    """

    template_fields: Sequence[str] = (
        "project_dir",
        "batch_parameters",
        "expectation_parameters",
        "datasets",
        "attach_to",
    )

    def __init__(
        self,
        *,
        checkpoint: "str | Callable[[Any], Checkpoint]",
        project_dir: str | Path | None = None,
        batch_parameters: Mapping[str, Any] | None = None,
        expectation_parameters: Mapping[str, Any] | None = None,
        dataframe: Callable[[], Any] | None = None,
        datasets: Mapping[str, str] | None = None,
        attach_to: Any = None,
        fail_on: Literal["critical", "warning", "info", "never"] = "critical",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if fail_on not in _FAILING_SEVERITIES:
            raise RunlinkError(f"fail_on is {fail_on!r}. Use one of: {', '.join(_FAILING_SEVERITIES)}.")
        if isinstance(checkpoint, str) and project_dir is None:
            raise RunlinkError(f"To find the saved checkpoint {checkpoint!r}, set project_dir to the folder of gx/.")
        self.checkpoint = checkpoint
        self.project_dir = project_dir
        self.batch_parameters = batch_parameters
        self.expectation_parameters = expectation_parameters
        self.dataframe = dataframe
        self.datasets = datasets
        self.attach_to = attach_to
        self.fail_on = fail_on

    def execute(self, context: Context) -> dict[str, Any]:
        for name in _MUTED_LOGGERS:
            logging.getLogger(name).setLevel(logging.WARNING)
        # Importing GX takes seconds, which parsing a DAG must not pay.
        try:
            from runlink.gx import checkpoints
        except ModuleNotFoundError as error:
            raise RunlinkError(f"{error}. Install airflow-provider-runlink[gx].") from error

        found = checkpoints.find_checkpoint(self.checkpoint, self._project())
        checkpoint = checkpoints.with_lineage(found, self.datasets or {}, self.attach_to)
        parameters = checkpoints.typed_parameters(checkpoint, self.batch_parameters or {})
        if self.dataframe:
            parameters["dataframe"] = self.dataframe()
        result = checkpoint.run(parameters, dict(self.expectation_parameters or {}))

        unmet = checkpoints.count_unmet(result)
        summary = ", ".join(f"{count} {severity}" for severity, count in unmet.items() if count) or "none"
        message = f"Checkpoint {checkpoint.name!r}, expectations not met: {summary}."
        if any(unmet[severity] for severity in _FAILING_SEVERITIES[self.fail_on]):
            raise CheckpointFailedError(message)
        self.log.info("%s", message)
        return {"success": result.success, "unmet": unmet}

    def _project(self) -> Path | None:
        if self.project_dir is None:
            return None
        dag = self.get_dag()
        return Path(dag.fileloc if dag else "").parent / Path(self.project_dir).expanduser()
