"""OpenLineage events as plain JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from runlink.core import facets
from runlink.core.context import RunContext
from runlink.core.facets import PRODUCER, Json
from runlink.core.names import Dataset
from runlink.core.redaction import redact
from runlink.core.times import as_utc

Outcome = Literal["succeeded", "failed", "skipped", "aborted"]

_CLOSING_EVENTS: dict[Outcome, str] = {
    "succeeded": "COMPLETE",
    "failed": "FAIL",
    "skipped": "ABORT",
    "aborted": "ABORT",
}


def is_closing(event: Json) -> bool:
    return event.get("eventType") in _CLOSING_EVENTS.values()


def dataset_entry(
    dataset: Dataset, about: Json | None = None, *, read: Json | None = None, wrote: Json | None = None
) -> Json:
    """One input or output. `about` are the dataset's own facets, `read` and `wrote` those of this run's use of it."""
    return facets.present(
        namespace=dataset.namespace,
        name=dataset.name,
        facets=about or None,
        inputFacets=read or None,
        outputFacets=wrote or None,
    )


@dataclass
class Run:
    """What is known of one run. Each method makes an event from it."""

    context: RunContext
    run_facets: Json = field(default_factory=dict)
    job_facets: Json = field(default_factory=dict)
    inputs: Sequence[Json] = ()
    outputs: Sequence[Json] = ()

    def started(self, at: datetime) -> Json:
        return self._event("START", at, {})

    def noted(self, at: datetime) -> Json:
        """Add facets to the run, open or closed, without changing its state. Checks in it saw the data of `at`."""
        return self._event("OTHER", at, {})

    def closed(
        self, at: datetime, outcome: Outcome, reason: str | None = None, *, wrote: bool = True, partial: bool = False
    ) -> Json:
        """`reason` is a failure's error. `wrote=False` marks a success that left its outputs alone."""
        failed = outcome == "failed"
        closing = facets.custom(
            "runlink_outcome",
            outcome=outcome,
            reason=redact(reason) if reason and not failed else None,
            wrote=wrote and outcome == "succeeded",
            partial=partial or None,
        )
        if failed:
            closing |= facets.error(reason or "The run failed, and left no message.")
        return self._event(_CLOSING_EVENTS[outcome], at, closing)

    def _event(self, kind: str, at: datetime, more_facets: Json) -> Json:
        namespace, job, run_id = self.context.run
        run_facets = facets.parent(self.context) | self.context.engine | self.run_facets | more_facets
        return {
            "eventType": kind,
            "run": {"runId": run_id, "facets": run_facets},
            **job_event(namespace, job, at, self.job_facets, self.inputs, self.outputs),
            "schemaURL": _schema_url("RunEvent"),
        }


def job_event(
    namespace: str, job: str, at: datetime, job_facets: Json, inputs: Sequence[Json], outputs: Sequence[Json]
) -> Json:
    """Declare what a job reads and writes, with no run."""
    return {
        **_envelope("JobEvent", at),
        "job": {"namespace": namespace, "name": job, "facets": job_facets},
        "inputs": list(inputs),
        "outputs": list(outputs),
    }


def dataset_event(dataset: Dataset, at: datetime, about: Json) -> Json:
    return {**_envelope("DatasetEvent", at), "dataset": dataset_entry(dataset, about)}


def _envelope(kind: str, at: datetime) -> Json:
    return {"eventTime": as_utc(at).isoformat(), "producer": PRODUCER, "schemaURL": _schema_url(kind)}


def _schema_url(kind: str) -> str:
    return f"https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/{kind}"
