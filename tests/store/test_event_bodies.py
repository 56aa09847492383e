import json

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from runlink.core import facets
from runlink.store.export import export
from runlink.store.ingest import ingest
from tests.support.history import Story, at, entry
from tests.support.snapshot import empty

RUN_ID = "0190a000-0000-7000-8000-000000000001"
TEXTS = st.sampled_from([RUN_ID, RUN_ID.upper(), f'"{RUN_ID}', "2027-01-01T00:00:00Z", "\0\1 ", "x" * 600, ""])
FACETS = st.dictionaries(
    st.sampled_from("abc"), st.recursive(TEXTS, lambda it: st.dictionaries(TEXTS, it), max_leaves=3)
)
DATASETS = st.fixed_dictionaries(
    {"namespace": st.just("n"), "name": st.just("t"), "outputFacets": FACETS, "facets": FACETS}
)


@settings(max_examples=60)
@given(FACETS, FACETS, st.lists(DATASETS, max_size=3), st.sampled_from([RUN_ID, RUN_ID.upper(), "1"]), st.booleans())
def test_event_comes_back_byte_for_byte(sqlite_store, of_run, of_job, datasets, run_id, is_sorted):
    event = {"eventTime": "2027-01-01T00:00:00Z", "run": {"runId": run_id, "facets": of_run}, "outputs": datasets}
    event |= {"job": {"namespace": "n", "name": "j", "facets": of_job}, "inputs": datasets}
    line = json.dumps(event, sort_keys=is_sorted, separators=(",", ":")).encode()
    assert ingest(empty(sqlite_store), [line]).stored == 1
    assert list(export(sqlite_store)) == [line]


def test_bare_control_character_cannot_pass_for_a_mark(sqlite_store):
    line = b'{"eventTime":"2027-01-01T00:00:00Z","job":{"namespace":"n","name":"j","facets":{"a":"%c"}}}'
    assert len(ingest(sqlite_store, [line % 0, line % 1]).rejected) == 2


def test_another_run_with_other_counts_does_not_store_its_sql_again(sqlite_store):
    def add(hours):
        story = Story()
        for hour in hours:
            story.run("build", at(hour), ["raw"], [entry("orders", rows=hour)], job_facets=facets.sql(sql))
        ingest(sqlite_store, map(msgspec.json.encode, story.events))
        with sqlite_store.reading() as connection:
            return 4096 * connection.exec_driver_sql("PRAGMA page_count").scalar()

    sql = f"select {', '.join(f'c{number**5}' for number in range(2000))}"
    before = add([0])
    assert (add(range(1, 201)) - before) / 200 < 2000
