"""`explain` on public dbt projects. Set EXPLAIN_EVERY_COLUMN to ask about all their columns, which takes minutes."""

import os

import msgspec
import pytest

from runlink.answers.explain import explain
from runlink.answers.impact import upstream
from runlink.core.settings import load_settings
from runlink.dbt.ingest import artifact_events
from runlink.store.ingest import ingest
from tests.support.history import reading

ASKED = 10**9 if os.environ.get("EXPLAIN_EVERY_COLUMN") else 12
PROJECTS = """algorand_snowflake_v6 bouncer_duckdb_dbt112 bouncer_duckdb_dbt2 colibri_clickhouse_v12
colibri_databricks_v12
colibri_trino_v12 finance_duckdb_v12 netsuite_postgres_v8 ol_spark_v4 quickbooks_postgres_v12 shopify_redshift_v11
zendesk_bigquery_v12 zendesk_snowflake_v10"""


@pytest.mark.parametrize("project", PROJECTS.split())
def test_explain_ends_at_the_same_sources_as_upstream(corpus, sqlite_store, project):
    events = list(artifact_events(corpus / "dbt" / project, "postgres://db:5432", load_settings()))
    ingest(sqlite_store, map(msgspec.json.encode, events))
    outputs = (output for event in events for output in event.get("outputs", ()))
    traced = [
        (f"{output['namespace']}#{output['name']}", column)
        for output in outputs
        for column in output.get("facets", {}).get("columnLineage", {}).get("fields", ())
    ]
    assert traced
    for dataset, column in traced[:: max(1, len(traced) // ASKED)]:
        with reading(sqlite_store) as history:
            walked, answer = upstream(history, dataset, column), explain(history, dataset, column, steps=1)
        made = {edge.target for edge in walked.edges if edge.source}
        ends = {it.id: set(it.columns) for it in walked.datasets if it.id not in made}
        sources = {}
        for source in (*answer.value_sources, *answer.row_sources):
            sources.setdefault(source.dataset, set()).update(source.columns)
        assert sources == ends, (dataset, column)
        assert all(step.selects or "No SQL" in step.note for step in answer.steps[:1]), (dataset, column)
