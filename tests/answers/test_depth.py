"""Walks through a long history load ahead of themselves, which must change only their cost."""

import random
from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from runlink.answers.backfill import backfill
from runlink.answers.health import health
from runlink.answers.pages.overview import overview
from runlink.answers.sla import sla
from runlink.answers.why import why
from runlink.quality.status import statuses
from runlink.quality.taint.progress import Progress
from tests.support.history import Story, at, entry, reading, table

END = at(23, days=3)


def tangle(seed, length=16, days=4):
    """A chain with shortcuts, views and a loop, whose steps fail, are skipped, or run before their inputs have."""
    chance, story = random.Random(seed), Story()
    reads = [{f"t{n - 1}", f"t{chance.randrange(max(0, n - 3), n)}"} if n else set() for n in range(length)]
    reads[chance.randrange(1, 6)].add(f"t{chance.randrange(6, length)}" if seed % 3 == 0 else "source")
    kinds = [chance.choice(["TABLE", "TABLE", "VIEW"]) for _ in range(length)]
    for day in range(days):
        for n in range(length):
            start = at(1, days=day, minutes=10 * n + chance.choice([0] * 9 + [25]))
            outcome = chance.choice(["succeeded"] * 12 + ["failed", "skipped"])
            output = entry(f"t{n}", kind=kinds[n], rows=chance.choice([100] * 20 + [900]))
            story.run(f"j{n}", start, sorted(reads[n]), [output], outcome=outcome, sha=f"{day // 2 + (n == seed)}" * 7)
            if chance.random() < 0.3:
                story.check(f"t{n}", start + (at(minutes=5) - at()), chance.choice(["passed"] * 6 + ["failed"]))
    return story


def answers(store, last="t15"):
    found = []
    for question in (
        lambda history: statuses(history, [table(last)], END),
        lambda history: overview(history, last).entries,
        lambda history: why(history, last, at=END),
        lambda history: health(history, at=END),
        lambda history: sla(history, at=END, since=at(days=1)),
        lambda history: backfill(history, "t0", at(days=1), at(days=2)),
    ):
        with reading(store) as history:
            found.append(question(history))
    return found


@pytest.fixture(autouse=True)
def deadline(home):
    home.mkdir(exist_ok=True)
    (home / "catalog.yml").write_text("datasets: [{match: '*5', sla: {ready_by: '0 12 * * *'}}]")


@pytest.mark.parametrize("seed", range(6))
def test_loading_ahead_changes_no_answer(sqlite_store, monkeypatch, seed):
    ahead = answers(tangle(seed).save(sqlite_store))
    enter = Progress.enter
    monkeypatch.setattr(Progress, "enter", lambda *given: enter(*given) & set())
    assert answers(sqlite_store) == ahead


def test_last_good_version_is_found_behind_hundreds_of_views(sqlite_store):
    story = Story()
    for day in (2, 3):
        story.run("load", at(days=day), [], ["t0"])
        for n in range(1, 500):
            story.run(f"j{n}", at(days=day, minutes=n), [f"t{n - 1}"], [entry(f"t{n}", kind="VIEW")])
    story.check("t0", at(9, days=3), "failed")
    with reading(story.save(sqlite_store)) as history:
        assert why(history, "t499").last_good.at == at(days=2, minutes=500)


@contextmanager
def counted_queries():
    made = []

    def count(*_):
        made.append(1)

    sa.event.listen(sa.engine.Engine, "before_cursor_execute", count)
    yield made
    sa.event.remove(sa.engine.Engine, "before_cursor_execute", count)


def test_long_chain_takes_fewer_queries_than_it_has_steps(store):
    story, steps = Story(), 406
    for day in (2, 3):
        for n in range(steps):
            story.run(f"j{n}", at(days=day, minutes=n), [f"t{n - 1}"] if n else [], [f"t{n}"], took=at(0.01) - at())
    story.check("t0", at(9, days=3), "failed")
    story.save(store)
    with counted_queries() as made, reading(store) as history:
        assert why(history, "t405").cause.name == "t0"
    assert len(made) < steps / 2
    with counted_queries() as made, reading(store) as history:
        assert overview(history, "t405").condition.status.label == "tainted by t0"
    assert len(made) < steps / 2
    with counted_queries() as made, reading(store) as history:
        assert len(backfill(history, "t0", at(days=3)).versions) == steps
    assert len(made) < steps / 2
