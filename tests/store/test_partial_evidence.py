"""Facets that say less than they seem to."""

from runlink.answers.impact import impact
from runlink.core import facets
from runlink.core.checks import Check, check_facets
from runlink.core.events import Run, dataset_entry
from runlink.lineage.metadata import profiles
from runlink.store.reads.windows import Window
from tests.support.history import Story, at, entry, reading, table


def observations(history):
    (found,) = history.versions.observations([Window(table("orders"))]).values()
    return found


def test_repeated_failure_stays_on_the_version_that_it_saw(sqlite_store):
    story, failed, passed = Story(), Check("unique", "failed", "a"), Check("not_null", "passed", "b")
    story.run("load", at(1), writes=["orders"])
    task = story.run("validate", at(2), took=at(5) - at(2))
    story.run("load", at(3), writes=["orders"])
    for when, read in [(at(2), check_facets([failed])), (at(4), check_facets([passed], repeats=[failed]))]:
        story.events.append(Run(task, inputs=[dataset_entry(table("orders"), read=read)]).noted(when))

    with reading(story.save(sqlite_store)) as history:
        assert [seen.checks for seen in observations(history)] == [[failed], [passed]]


def test_metrics_of_a_partition_are_not_the_tables(sqlite_store):
    story = Story()
    metrics = facets.standard("DataQualityMetricsInputDatasetFacet", rowCount=3, columnMetrics={})
    subset = facets.standard("BaseSubsetDatasetFacet", inputCondition={"type": "location", "locations": ["day=1"]})
    story.run("whole", at(1), reads=[dataset_entry(table("orders"), read=metrics)])
    story.run("slice", at(2), reads=[dataset_entry(table("orders"), read=metrics | subset)])

    with reading(story.save(sqlite_store)) as history:
        assert [seen.at for seen in observations(history)] == [at(1)]


def test_login_from_a_query_log_does_not_own_the_table(store):
    story, inferred = Story(), facets.custom("runlink_evidence", evidence="inferred")
    story.declare("query", at(1), writes=["copied"], job_facets=facets.job_owners(["LOADER"]) | inferred)
    story.declare("model", at(1), writes=["built"], job_facets=facets.job_owners(["finance"]))

    with reading(story.save(store)) as history:
        found = profiles(history, [table("copied"), table("built")])
    assert [len(found[table(name)].owners) for name in ("copied", "built")] == [0, 1]


def test_query_log_is_a_gap_only_where_no_job_reports_columns(sqlite_store):
    story, inferred = Story(), facets.custom("runlink_evidence", evidence="inferred")
    story.describe("raw", at(0), schema={"used": "int", "unused": "int"})
    story.run("model", at(1), reads=["raw"], writes=[entry("built", columns={"used": ["raw.used"]})])
    story.declare("the model's query", at(2), reads=["raw"], writes=["built"], job_facets=inferred)
    story.declare("another query", at(2), reads=["raw"], writes=["copied"], job_facets=inferred)

    with reading(story.save(sqlite_store)) as history:
        assert [node.name for node in impact(history, "raw", "unused").datasets] == ["copied"]
        assert [node.name for node in impact(history, "raw", "used").datasets] == ["built", "copied"]
