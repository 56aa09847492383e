"""What is chosen for the picture of a graph, and where it is put."""

from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from runlink.answers.pages.neighbourhood import MAX_NODES, Fold, Line, Neighbourhood, Place, neighbourhood
from runlink.answers.pages.run_report import run_report
from runlink.core.columns import ColumnInput, ColumnLineage, lineage_facets
from runlink.web.pages.drawing import draw
from runlink.web.pages.layers import layers
from runlink.web.pages.timeline import timeline
from tests.support.history import Story, at, entry, reading, table

_NODES = st.integers(0, 11)


@settings(max_examples=60)
@given(st.sets(st.tuples(_NODES, _NODES).filter(lambda pair: pair[0] != pair[1]), max_size=30))
def test_boxes_of_any_graph_with_loops_do_not_overlap(pairs):
    places = [Place(str(n), "t" * (1 + 5 * n), "table", None, None, None, []) for n in range(12)]
    lines = [Line(str(source), str(target), "observed", "job", None) for source, target in sorted(pairs)]
    drawing = draw(Neighbourhood(places, lines, [Fold("0", "upstream", 9), Fold("0", "downstream", 2000)], None))
    boxes = [*drawing.places, *drawing.folds]
    assert len(drawing.lines) == len(pairs)
    assert all(0 <= box.x <= drawing.width - box.width and 0 <= box.y <= drawing.height - box.height for box in boxes)
    for a, b in combinations(boxes, 2):
        assert a.x + a.width < b.x or b.x + b.width < a.x or a.y + a.height < b.y or b.y + b.height < a.y


def test_chains_are_level_and_a_long_line_goes_around_the_box_that_it_skips():
    laid = layers((50,) * 6, ((0, 3), (1, 2), (2, 4), (3, 5)))
    assert laid.columns == [0, 0, 1, 1, 2, 2]
    assert laid.middles[0] == laid.middles[3] == laid.middles[5] != laid.middles[1] == laid.middles[4]
    laid = layers((50,) * 3, ((0, 1), (1, 2), (0, 2)))
    assert abs(dict(laid.routes[2])[1] - laid.middles[1]) > 25


def test_bad_input_is_never_folded_away_and_opening_stops_at_the_limit(sqlite_store):
    story, inputs = Story(), [f"in{number:03}" for number in range(300)]
    story.run("load", at(1), writes=inputs)
    story.check("in299", at(2), "failed")
    story.run("build", at(3), inputs, ["out"])
    with reading(story.save(sqlite_store)) as history:
        graph = neighbourhood(history, table("out"))
        assert [(it.name, it.condition.word) for it in graph.places[:2]] == [("out", "tainted"), ("in299", "bad")]
        full = neighbourhood(history, table("out"), opened=[graph.folds[0].key] * 99)
    assert (full.is_full, full.folds[0].count) == (True, 300 - (MAX_NODES - 1))


def test_timeline_of_a_large_run_keeps_its_last_failure(sqlite_store):
    story = Story()
    dag = story.dag("big", at(0))
    task = story.run("big.build", at(0), parent=dag)
    for number in range(300):
        story.run(f"m{number}", at(minutes=number), parent=task, outcome="failed" if number == 299 else "succeeded")
    with reading(story.save(sqlite_store)) as history:
        report = run_report(history, dag.run.run_id, most=200)
    drawn = timeline(report.tree)
    assert (len(drawn.rows), report.left_out) == (200, 102)
    assert [(row.label, row.depth) for row in (drawn.rows[1], drawn.rows[-1])] == [("build", 1), ("m299", 2)]


def test_column_lights_a_dataset_whose_sql_only_names_it_and_namesakes_differ(sqlite_store):
    story, raw = Story(), table("raw.orders")
    lineage = ColumnLineage({"a": [ColumnInput(raw, "a", "DIRECT")]}, named=[ColumnInput(raw, "b", "INDIRECT")])
    story.run("build", at(1), [raw], [entry("mart.orders", about=lineage_facets(lineage))])
    with reading(story.save(sqlite_store)) as history:
        drawn = draw(neighbourhood(history, raw, "b"))
    assert [(box.title, box.subject.lit) for box in drawn.places] == [("raw.orders", True), ("mart.orders", True)]
