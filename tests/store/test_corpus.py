import msgspec

from runlink.answers.runs import show
from runlink.core.names import Dataset
from runlink.store.export import export
from runlink.store.files import split_events
from runlink.store.ingest import ingest
from tests.support.history import reading


def load(store, folder):
    events = []
    for path in sorted(folder.rglob("*.json*")):
        with path.open("rb") as file:
            events += [event for _, event in split_events(file)]
    assert ingest(store, events).rejected == []
    return events


def links(history):
    return {(edge.source.name, edge.target.name) for edge in history.graph().all_edges() if edge.source and edge.target}


def direct_sources(history, name):
    graph = history.graph()
    keys = {edge.lineage_key for edge in graph.edges_into([history.resolve(name)])} - {None}
    [lineage] = graph.column_lineage(keys).values()
    return {
        column: {f"{use.dataset.name}.{use.column}" for use in uses if use.type == "DIRECT"}
        for column, uses in lineage.fields.items()
    }


def test_every_event_loads_and_comes_back_whole(store, corpus):
    def canonical(events):
        return {msgspec.json.encode(msgspec.json.decode(event), order="sorted") for event in events}

    events = load(store, corpus / "events")
    assert len(events) > 80
    assert canonical(export(store)) == canonical(events)


def test_spark_events_make_tables_columns_and_a_run_tree(store, corpus):
    load(store, corpus / "events/spark")
    with reading(store) as history:
        assert links(history) == {
            ("/tmp/cll_test/cll_source1", "/tmp/cll_test/tbl1"),
            ("/tmp/cll_test/cll_source2", "/tmp/cll_test/tbl1"),
            ("default.t1", "default.t2"),
        }
        assert history.resolve("/user/hive/warehouse/t1") == Dataset(
            "hive://dataproc-producer-test-m:9083", "default.t1"
        )
        assert direct_sources(history, "default.tbl1")["agg"] == {"/tmp/cll_test/cll_source2.c"}
        [application] = history.runs.recent(history.runs.jobs_named("cl_i_test_application"))
        assert [child.outcome for child in show(history, application.run_id).children] == ["succeeded"] * 6


def test_flink_events_join_topics_to_their_tables(store, corpus):
    load(store, corpus / "events/flink")
    with reading(store) as history:
        [edge] = history.graph().all_edges()
        assert (edge.source, edge.target) == (history.resolve("input_topic"), history.resolve("output_topic"))
        assert history.resolve("kafka_input") == edge.source
        assert edge.source.namespace == "kafka://kafka-host1:9092"


def test_hive_events_name_tables_rather_than_folders(store, corpus):
    load(store, corpus / "events/hive")
    with reading(store) as history:
        assert links(history) == {("mydatabase.source_table", "mydatabase.target_table")}
        assert direct_sources(history, "target_table")["dt"] == {"mydatabase.source_table.dt"}
