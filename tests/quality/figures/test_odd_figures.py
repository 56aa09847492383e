import random
from datetime import date

import pytest

from runlink.answers.why import why
from runlink.core.figures import ColumnFigures, Days, Figures, TimeColumn
from tests.support.history import at, reading
from tests.support.measured import MeasuredStory, Model

MODELS = Model("middle", ("left", "right"), "select 1"), Model("top", ("middle",), "select 2")


def odd_figures(rng, kind, today):
    """Any producer may send the facet, and real tables hold default dates, zeros and negative sums."""
    days = [at(days=n).date() for n in range(today - rng.choice([0, 3, 20]), today + 2) if rng.random() < 0.9]
    days = [date.min] * (rng.random() < 0.1) + days + [date.max] * (rng.random() < 0.1)
    size = rng.choice([1, 1, 100, 100, 100, 10**60, 0, -1])
    rows = [size * rng.choice([1, 1, 3]) for _ in days]

    def some(*choices):
        return [rng.choice([*choices, it]) for it in rows]

    sums = {"x": some(*rng.choice([(), (0.0,), (None, -2.5), (1e-300, 1e40), (1e300,)]))}
    daily = Days(days, rows, {"x": some(0, 0, 0)}, sums, {"k": {rng.choice("ab"): some(0)}})
    columns = {"x": ColumnFigures(rng.choice(["int", "text"]), rng.choice([0, None, 5]), rng.choice([None, 0, -7.0]))}
    is_dated = rng.random() < 0.8
    return Figures(
        kind, rng.choice([None, 0, sum(rows)]), columns, TimeColumn("d", "values"), daily if is_dated else None
    )


@pytest.mark.parametrize("seed", range(12))
def test_no_figures_keep_a_question_from_being_answered(sqlite_store, seed):
    rng, story = random.Random(seed), MeasuredStory()
    kinds = {"left": "source", "right": "source", "middle": "incremental", "top": "table"}
    for today in range(8):
        story.record(at(5, days=today), MODELS, {name: odd_figures(rng, kind, today) for name, kind in kinds.items()})
    with reading(story.save(sqlite_store)) as history:
        assert why(history, "top", at=at(6, days=7)).status.status in ("good", "unusual")
        assert why(history, "top", good_at=at(6, days=3)).dataset.endswith("top")
