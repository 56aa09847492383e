"""Validates events, and each facet in them, against the OpenLineage schemas and Runlink's own."""

import json
import os
import warnings
from functools import cache
from importlib.resources import files

from jsonschema import Draft202012Validator
from referencing import Registry, Resource

from tests.support.needs import corpus_folder

NOT_VALIDATED = "SKIPPED: events were not validated against the OpenLineage schemas, since RUNLINK_CORPUS is not set"


@cache
def _schemas():
    paths = [*(corpus_folder() / "spec").glob("*.json"), *(corpus_folder() / "spec/facets").glob("*.json")]
    paths += (files("runlink.core") / "schemas").iterdir()
    return {schema["$id"]: schema for schema in (json.loads(path.read_text()) for path in paths)}


@cache
def _validator(url):
    registry = Registry().with_resources((key, Resource.from_contents(value)) for key, value in _schemas().items())
    return Draft202012Validator({"$ref": url}, registry=registry, format_checker=Draft202012Validator.FORMAT_CHECKER)


def _facets(event):
    holders = [event.get("run"), event.get("job"), event.get("dataset")]
    for holder in filter(None, [*holders, *event.get("inputs", []), *event.get("outputs", [])]):
        for place in ("facets", "inputFacets", "outputFacets"):
            yield from holder.get(place, {}).values()


def assert_valid(events):
    """Returns the events. With no corpus, outside CI, a test's other assertions still run, and a warning says so."""
    events = list(events)
    if not os.environ.get("RUNLINK_CORPUS") and not os.environ.get("CI"):
        warnings.warn(NOT_VALIDATED, stacklevel=1)
        return events
    for event in events:
        json.dumps(event, allow_nan=False)
        _validator(event["schemaURL"]).validate(event)
        for facet in _facets(event):
            # Another provider's facet may follow a schema version that the corpus lacks.
            if facet["_producer"].startswith("urn:runlink") or facet["_schemaURL"].partition("#")[0] in _schemas():
                _validator(facet["_schemaURL"]).validate(facet)
    return events
