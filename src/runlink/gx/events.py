"""A checkpoint's result as events."""

import logging
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import great_expectations
from great_expectations.checkpoint.checkpoint import CheckpointResult
from great_expectations.core import ExpectationSuiteValidationResult

from runlink.core import facets
from runlink.core.context import RunContext, RunRef, new_run_id
from runlink.core.errors import RunlinkError
from runlink.core.events import Run
from runlink.core.facets import Json
from runlink.core.git import Source, resolve_source
from runlink.core.settings import load_settings
from runlink.core.times import now
from runlink.gx.assets import Subject, slice_of, subject_of
from runlink.gx.findings import Found, Validation, report
from runlink.gx.results import TOOL, suite_checks, suite_metrics

log = logging.getLogger(__name__)


def read_validations(
    result: CheckpointResult, named: Mapping[str, str], pages: Mapping[Any, Mapping[str, str]], *, row_values: bool
) -> list[Validation]:
    """`pages` are the Data Docs addresses of each result, by site."""
    definitions = result.checkpoint_config.validation_definitions
    assets = {(definition.data_source.name, definition.asset.name): definition.asset for definition in definitions}
    validations = []
    for key, suite in result.run_results.items():
        batch = suite.meta["active_batch_definition"]
        asset = assets[batch["datasource_name"], batch["data_asset_name"]]
        subject, partition = _subject(asset, suite, named), slice_of(suite.meta)
        label = [f"query {asset.name}"] if subject.derived else [] if subject.datasets else [f"asset {asset.name}"]
        label += [f"{dimension}={value}" for dimension, value in partition.items()]
        url = next(filter(None, [*pages.get(key, {}).values(), suite.result_url]), None)
        checks = suite_checks(suite, batch=", ".join(label) or None, url=url, row_values=row_values)
        metrics = {} if subject.derived else suite_metrics(suite, row_values=row_values)
        validations.append(Validation(subject.datasets, checks, metrics, partition))
    return validations


def checkpoint_events(result: CheckpointResult, validations: list[Validation], host: RunContext | None) -> list[Json]:
    """One note on the `host` run, or with no host a whole run of the checkpoint's own."""
    read_at = min(map(_load_time, result.run_results.values()))
    if host:
        run_facets, inputs = report(validations, _found_by(host.run.run_id))
        return [Run(host, run_facets, inputs=inputs).noted(read_at)]
    run = _own_run(result, read_at)
    run_facets, inputs = report(validations, {})
    note = Run(run.context, run.run_facets | run_facets, run.job_facets, inputs).noted(read_at)
    checks = [check for validation in validations for check in validation.checks]
    if unmet := sum(check.severity == "error" and check.outcome != "passed" for check in checks):
        reason = f"{unmet} of {len(checks)} expectations were critical and did not pass."
        return [run.started(read_at), note, run.closed(now(), "failed", reason)]
    return [run.started(read_at), note, run.closed(now(), "succeeded", wrote=False)]


def _subject(asset: Any, suite: ExpectationSuiteValidationResult, named: Mapping[str, str]) -> Subject:
    try:
        return subject_of(asset, suite.meta["batch_spec"], named)
    except RunlinkError as error:
        log.warning(
            "Runlink cannot name the dataset of asset %r (%s), so its results are on the run alone. "
            'Name it with datasets={"%s": "NAMESPACE#NAME"}.',
            asset.name,
            str(error).removesuffix("."),
            asset.name,
        )
        return Subject([])


def _load_time(suite: ExpectationSuiteValidationResult) -> datetime:
    # Not the run's own time, which callers often set to the logical date.
    return datetime.strptime(suite.meta["batch_markers"]["ge_load_time"], "%Y%m%dT%H%M%S.%fZ").replace(tzinfo=UTC)


@lru_cache(maxsize=16)
def _found_by(run_id: str) -> Found:
    return {}


def _own_run(result: CheckpointResult, started: datetime) -> Run:
    settings = load_settings()
    return Run(
        RunContext(RunRef(settings.namespace, f"checkpoint.{result.name}", new_run_id(started))),
        facets.engine(TOOL, great_expectations.__version__) | facets.environment(settings.environment),
        facets.job_type("GREAT_EXPECTATIONS", "CHECKPOINT") | facets.source_code(_source(result, settings.git_sha)),
    )


def _source(result: CheckpointResult, sha: str | None) -> Source | None:
    """The commit of the saved GX project, else of the program that built the checkpoint."""
    context = result.checkpoint_config.validation_definitions[0].data_source.data_context
    program = getattr(sys.modules["__main__"], "__file__", None) or Path.cwd()
    places = filter(None, [getattr(context, "root_directory", None), program])
    return next(filter(None, (resolve_source(place, sha) for place in places)), None)
