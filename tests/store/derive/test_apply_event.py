import msgspec
import pytest

from runlink.core import facets
from runlink.core.names import Dataset
from runlink.store.export import export
from runlink.store.reads.facets import schema_fields
from runlink.store.reads.windows import Window
from tests.support.history import WAREHOUSE, Story, at, entry, reading, table
from tests.support.snapshot import STREAMING


def pairs(store, when=None):
    with reading(store) as history:
        return [(e.source and e.source.name, e.target and e.target.name) for e in history.graph(when).all_edges()]


def lifecycle(change, **more):
    return facets.standard("LifecycleStateChangeDatasetFacet", lifecycleStateChange=change, **more)


def source(name, **more):
    return {"type": "DATASET", "namespace": WAREHOUSE, "name": name, **more}


def test_closing_event_with_no_datasets_keeps_the_edges(store):
    story = Story()
    story.run("build", at(1), ["a"], ["b"], outcome="failed")
    story.events[-1] |= {"inputs": [], "outputs": []}
    assert pairs(story.save(store)) == [("a", "b")]
    with reading(store) as history:
        assert history.versions.history(table("b")) == []


def test_changed_input_leaves_the_current_graph_and_stays_in_history(store):
    story = Story()
    story.run("build", at(1), ["a"], ["model"])
    story.run("build", at(3), ["b"], ["model"])
    story.run("build", at(5), ["c"], ["model"], outcome="failed")
    assert pairs(story.save(store)) == [("b", "model")]
    assert pairs(store, at(2)) == [("a", "model")]


def test_run_that_only_checks_makes_no_edge(store):
    story = Story()
    story.check("orders", at(1), "passed")
    assert pairs(story.save(store)) == []


def test_success_that_wrote_nothing_is_no_version(store):
    story = Story()
    first = story.run("build", at(1), writes=["orders"])
    story.run("build", at(2), writes=["orders"], wrote=False)
    with reading(story.save(store)) as history:
        assert [write.run_id for write in history.versions.history(table("orders"))] == [first.run.run_id]


def test_dropped_table_leaves_the_graph_until_it_is_built_again(store):
    story = Story()
    story.run("build", at(1), ["a"], ["b"])
    story.describe("b", at(2), about=lifecycle("DROP"))
    assert pairs(story.save(store)) == []
    story.run("build", at(3), ["a"], ["b"])
    assert pairs(story.save(store)) == [("a", "b")]


def test_renamed_table_follows_from_its_old_name(store):
    story = Story()
    story.run("build", at(1), ["raw"], ["tmp"])
    renamed = lifecycle("RENAME", previousIdentifier={"namespace": WAREHOUSE, "name": "tmp"})
    story.run("swap", at(2), writes=[entry("orders", about=renamed)])
    assert pairs(story.save(store)) == [("raw", "tmp"), ("tmp", "orders")]


def test_altering_a_dataset_keeps_the_lineage_that_was_declared_for_it(store):
    story = Story()
    story.describe("view", at(1), about={"lineage": {"inputs": [source("orders")]}})
    story.describe("view", at(2), about=lifecycle("ALTER"))
    assert pairs(story.save(store)) == [("orders", "view")]


def test_lineage_facet_replaces_all_inputs_to_each_output(store):
    entries = [
        source("x", inputs=[source("a")]),
        source("y", fields={"total": {"inputs": [source("b", field="amount")]}}),
    ]
    story = Story()
    story.run("etl", at(1), ["a", "b"], ["x", "y"], job_facets={"lineage": {"entries": entries}})
    assert pairs(story.save(store)) == [("a", "x"), ("b", "y")]
    with reading(store) as history:
        [edge] = history.graph().edges_into([table("y")])
        [use] = history.graph().column_lineage([edge.lineage_key])[edge.lineage_key].fields["total"]
    assert (use.dataset, use.column) == (table("b"), "amount")


def test_stream_that_never_completes_has_edges_from_its_start_and_writes_while_alive(store):
    story = Story()
    story.run("stream", at(1), ["clicks"], ["sessions"], outcome=None, job_facets=STREAMING)
    story.events.append(story.events[0] | {"eventType": "RUNNING", "eventTime": at(9).isoformat()})
    assert pairs(story.save(store)) == pairs(store, at(5)) == [("clicks", "sessions")]
    assert pairs(store, at(0)) == []
    with reading(store) as history:
        assert [write.at for write in history.versions.history(table("sessions"))] == [at(9)]
        assert [run.outcome for run in history.runs.recent()] == ["running"]


def test_symlink_joins_names_in_earlier_history_too(store):
    files = Dataset("s3://lake", "orders")
    link = facets.standard("SymlinksDatasetFacet", identifiers=[{"namespace": WAREHOUSE, "name": "orders"}])
    story = Story()
    story.run("spark", at(1), ["raw"], [files])
    story.run("report", at(2), ["orders"], ["revenue"])
    story.describe(files, at(9), about=link)
    assert pairs(story.save(store), at(3)) == [("orders", "revenue"), ("raw", "orders")]


def test_spellings_of_one_server_are_one_dataset(store):
    story = Story()
    story.run("write", at(1), writes=[Dataset("postgresql://user:canary@DB", "orders")])
    with reading(story.save(store)) as history:
        assert history.resolve("orders") == table("orders")


def test_quality_facets_of_another_tool_are_read_wherever_it_puts_them(store):
    """A Soda scan, as a wrapper reports it: the standard facets, on an input of a run that writes nothing."""
    results = [
        {"assertion": "missing_count(id) = 0", "column": "id", "success": False, "severity": "ERROR"},
        {"assertion": "row_count > 1000", "success": False, "severity": "warn"},
    ]
    quality = {"dataQualityAssertions": {"assertions": results}, "dataQualityMetrics": {"rowCount": 7}}
    story = Story()
    for name, place in (("a", "facets"), ("b", "inputFacets")):
        story.run("load", at(1), writes=[name], rows=7)
        story.run(f"scan_{name}", at(2), [entry(name) | {place: quality}])
    with reading(story.save(store)) as history:
        for found in history.versions.observations([Window(table("a")), Window(table("b"))]).values():
            assert {(c.assertion, c.outcome) for seen in found for c in seen.checks} == {
                ("missing_count(id) = 0", "failed"),
                ("row_count > 1000", "warned"),
            }
            assert {seen.metrics["rowCount"] for seen in found if seen.metrics} == {7}
        assert [write.row_count for write in history.versions.history(table("a"))] == [7]
    assert pairs(store) == [(None, "a"), (None, "b")]


def test_schemas_have_history(store):
    story = Story()
    for hour, schema in enumerate([{"id": "int"}, {"id": "int"}, {"id": "text"}]):
        story.run("build", at(hour), writes=[entry("orders", schema=schema)])
    with reading(story.save(store)) as history:
        assert history.facets.schema_history(table("orders")) == [
            (at(0), [{"name": "id", "type": "int"}]),
            (at(2), [{"name": "id", "type": "text"}]),
        ]


def test_unknown_and_malformed_facets_are_kept_whole(store):
    odd = {"acme": {"deep": [1, {"é": None}]}, "parent": "text", "symlinks": {"identifiers": [3]}, "schema": []}
    story = Story()
    context = story.run("build", at(1), writes=[entry("orders", about=odd)], run_facets=odd, job_facets=odd)
    assert [msgspec.json.decode(line) for line in export(story.save(store))] == story.events
    with reading(store) as history:
        assert history.runs.details([context.run.run_id])[context.run.run_id].run_facets["acme"] == odd["acme"]


@pytest.mark.parametrize("order", [1, -1])
def test_an_untyped_schema_keeps_the_types_of_the_same_columns(sqlite_store, order):
    story = Story()
    for name, later in {"same": {"id": None, "paid": "text"}, "other": {"id": None}}.items():
        story.describe(name, at(1), schema={"id": "integer", "paid": "boolean"})
        story.describe(name, at(2), schema=dict.fromkeys(["id", "paid"]))
        story.declare(name, at(3), writes=[entry(name, schema=later)])
    story.events = story.events[::order]
    with reading(story.save(sqlite_store)) as history:
        found = history.facets.of_datasets([table("same"), table("other")])
        changes = [when for when, _ in history.facets.schema_history(table("same"))]
    types = {name.name: [field["type"] for field in schema_fields(it["schema"])] for name, it in found.items()}
    assert (types, changes) == ({"same": ["integer", "text"], "other": [None]}, [at(1), at(3)])
    assert {key for it in found.values() for key in it} == {"schema"}
