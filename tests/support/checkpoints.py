"""Builds real GX checkpoints, and reads their results back from events."""

import great_expectations as gx

from runlink.core.checks import read_checks
from runlink.gx import LineageAction

ORDERS = "postgres://db:5432#shop.public.orders"


def frame_batch(context, asset="orders"):
    source = context.data_sources.add_or_update_pandas(f"frames_{asset}")
    return source.add_dataframe_asset(asset).add_batch_definition_whole_dataframe("all")


def validation(context, batch, expectations, name="suite"):
    suite = context.suites.add(gx.ExpectationSuite(name=name, expectations=expectations))
    return context.validation_definitions.add(gx.ValidationDefinition(name=name, data=batch, suite=suite))


def checkpoint(context, batch, expectations, name="suite", actions=None, result_format="COMPLETE", **options):
    return context.checkpoints.add(
        gx.Checkpoint(
            name=name,
            validation_definitions=[validation(context, batch, expectations, name)],
            actions=[LineageAction(name="lineage", **options)] if actions is None else actions,
            result_format=result_format,
        )
    )


def names(event):
    return [f"{entry['namespace']}#{entry['name']}" for entry in event["inputs"]]


def checks(event):
    """The checks on the event's only dataset."""
    [entry] = event["inputs"]
    found = entry["inputFacets"]
    facets = [found.get("dataQualityAssertions"), found.get("runlink_checks")]
    return [check for facet in facets for check in read_checks(facet, repeats=True)]


def metrics(event):
    [entry] = event["inputs"]
    found = entry["inputFacets"].get("dataQualityMetrics", {})
    return {key: value for key, value in found.items() if not key.startswith("_")}
