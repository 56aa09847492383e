import itertools
import random
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given, settings
from hypothesis import strategies as st

from runlink.store.ingest import ingest
from tests.support.history import Story, at, reading
from tests.support.snapshot import empty, random_story, snapshot


@settings(max_examples=12)
@given(seed=st.integers(0, 10_000))
def test_shuffled_and_doubled_events_give_identical_answers(store, seed):
    story, rng = random_story(seed), random.Random(seed)
    expected = snapshot(story.save(empty(store)))

    lines = story.lines() * 2
    rng.shuffle(lines)
    empty(store)
    while lines:
        size = rng.randint(1, 9)
        ingest(store, lines[:size])
        del lines[:size]

    assert snapshot(store) == expected


def test_run_is_completed_with_the_same_times_in_every_order(store):
    story = Story()
    story.run("load", at(1))
    story.events.append(story.events[0] | {"eventType": "RUNNING", "eventTime": at(2).isoformat()})
    for order in itertools.permutations(story.lines()):
        empty(store)
        for line in order:
            ingest(store, [line])
        with reading(store) as history:
            [run] = history.runs.recent()
        assert (run.outcome, run.started_at, run.ended_at) == ("succeeded", at(1), at(1, minutes=1))


def test_events_of_one_run_written_at_once_are_all_merged(store):
    story = random_story(1)
    expected = snapshot(story.save(store))
    empty(store)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda line: ingest(store, [line]), story.lines()))
    assert snapshot(store) == expected


def test_events_sent_twice_are_counted_as_duplicates(store):
    story = Story()
    story.run("load", at(1), ["a"], ["b"])
    first, second = ingest(store, story.lines()), ingest(store, story.lines() * 2)
    assert (first.stored, first.duplicates, second.stored, second.duplicates) == (2, 0, 0, 4)
