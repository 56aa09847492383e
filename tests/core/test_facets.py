import json

import pytest

from runlink.core import facets


@pytest.mark.parametrize("kind", sorted(facets._STANDARD))
def test_standard_facet_has_the_key_and_version_of_the_spec(corpus, kind):
    ((key, facet),) = facets.standard(kind).items()
    schemas = [json.loads(path.read_text()) for path in (corpus / "spec/facets").glob("*.json")]
    (schema,) = (each for each in schemas if kind in each["$defs"])
    assert facet["_schemaURL"] == f"{schema['$id']}#/$defs/{kind}"
    assert key in schema["properties"]


def test_nothing_to_say_is_no_facet():
    empty = [facets.nominal_time(None), facets.environment(None), facets.job_owners([]), facets.source_code(None)]
    assert [*empty, facets.sql(None), facets.schema({})] == [{}] * 6


def test_long_error_is_cut_after_its_secret_is_masked():
    message = "x" * (facets.MAX_ERROR_LENGTH - 14) + " s3://me:canary@bucket" + "y" * 100
    kept = facets.error(message)["errorMessage"]["message"]
    assert len(kept) == facets.MAX_ERROR_LENGTH
    assert "can" not in kept


def test_every_field_has_a_type_as_openmetadata_requires():
    fields = facets.schema({"id": "int", "note": None})["schema"]["fields"]
    assert fields == [{"name": "id", "type": "int"}, {"name": "note", "type": "UNKNOWN"}]
