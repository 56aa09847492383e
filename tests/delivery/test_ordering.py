import json
from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from runlink.delivery.ordering import waves
from tests.delivery.sample import pairs


def named(name):
    return {"namespace": "space", "name": name}


JOBS, TABLES = st.sampled_from("abcdef").map(named), st.lists(st.sampled_from("wxyz").map(named), max_size=2)
EVENTS = st.fixed_dictionaries({"job": JOBS, "parent": JOBS, "inputs": TABLES, "outputs": TABLES})


def affects(one, other):
    used = other["inputs"] + other["outputs"]
    return one["job"] in (other["job"], other["parent"]) or any(table in used for table in one["outputs"])


def test_unrelated_runs_start_together_and_end_together():
    events = [json.dumps(event).encode() for event in pairs(3)]
    assert waves(events) == [events[::2], events[1::2]]


@settings(max_examples=60)
@given(st.lists(EVENTS, max_size=8))
def test_events_that_affect_each_other_keep_their_order(events):
    runs = ({"runId": str(at), "facets": {"parent": {"job": event["parent"]}}} for at, event in enumerate(events))
    lines = [json.dumps(event | {"run": run}).encode() for event, run in zip(events, runs, strict=True)]
    wave_of = {line: number for number, wave in enumerate(waves(lines)) for line in wave}
    assert sorted(wave_of) == sorted(lines)
    for (first, one), (second, other) in combinations(zip(lines, events, strict=True), 2):
        assert wave_of[first] < wave_of[second] or not (affects(one, other) or affects(other, one))


def test_nothing_overtakes_an_event_that_cannot_be_read():
    assert waves([b"{}", b'{"job": 1}', b'{"inputs": []}']) == [[b"{}"]]
