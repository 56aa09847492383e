"""Impact against a plain graph search, on random histories."""

from collections import deque

from hypothesis import given, settings
from hypothesis import strategies as st

from runlink.answers.impact import impact, path_to, upstream
from runlink.core.columns import ColumnInput, ColumnLineage, lineage_facets
from runlink.lineage.graphs import ListedGraph
from runlink.lineage.traversal import walk
from runlink.store.database import Store
from runlink.store.keys import Job
from runlink.store.reads.graph import Edge
from tests.support.history import Story, at, entry, reading, table

TABLES, COLUMNS = list("abcdefg"), ["x", "y"]


@st.composite
def runs(draw):
    """A job, what it writes and reads, whether it succeeds, and its column lineage, if it gives any."""
    target = draw(st.sampled_from(TABLES))
    sources = draw(st.lists(st.sampled_from([t for t in TABLES if t != target]), min_size=1, max_size=3, unique=True))
    use = st.tuples(st.sampled_from(COLUMNS), st.sampled_from([*COLUMNS, *COLUMNS, "rows"]))
    uses = st.fixed_dictionaries({source: st.lists(use, min_size=1, max_size=2) for source in sources})
    succeeds = draw(st.sampled_from([True, True, False]))
    return draw(st.sampled_from("12")), target, sources, succeeds, draw(st.one_of(uses, uses, st.none()))


def story_of(history):
    story = Story()
    story.declare("known", at(0), TABLES)
    for hour, (job, target, sources, succeeds, uses) in enumerate(history):
        into = {output: [] for output in (*COLUMNS, "rows")}
        for source, pairs in (uses or {}).items():
            for column, output in pairs:
                into[output].append(ColumnInput(table(source), column))
        rows = into.pop("rows")
        written = entry(target, about=lineage_facets(ColumnLineage(into, rows)) if uses else {})
        story.run(job, at(hour), sources, [written], outcome="succeeded" if succeeds else "failed")
    return story


def arcs(history):
    """Between (table, part) pairs. The part `all` is the whole table."""
    current = {run[:2]: run for run in sorted(history, key=lambda run: run[3])}
    for _, target, sources, _, uses in current.values():
        for source in sources:
            yield (source, "all"), (target, "all"), "both"
            for column, output in uses[source] if uses else ():
                if output == "rows":
                    yield (source, column), (target, "all"), "down"
                    yield from (((source, column), (target, each), "up") for each in COLUMNS)
                else:
                    yield (source, column), (target, output), "both"
            for column in () if uses else COLUMNS:
                yield (source, column), (target, "all"), "down"
                yield (source, "all"), (target, column), "up"


def search(history, start, way):
    steps = [(a, b) if way == "down" else (b, a) for a, b, only in arcs(history) if only in (way, "both")]
    depths, queue = {start: 0}, deque([start])
    while queue:
        here = queue.popleft()
        for a, b in steps:
            if a == here and b not in depths:
                depths[b] = depths[here] + 1
                queue.append(b)
    return {node: depth for node, depth in depths.items() if node[0] != start[0]}


@settings(max_examples=40)
@given(st.lists(runs(), min_size=4, max_size=14), st.integers(2, 14))
def test_impact_and_upstream_match_a_plain_search(home, tmp_path_factory, history, hours):
    with (
        Store(f"sqlite:///{tmp_path_factory.mktemp('walk')}/lineage.db") as store,
        reading(story_of(history).save(store)) as stored,
    ):
        for question, way in ((impact, "down"), (upstream, "up")):
            for start in TABLES:
                for column in (None, "x"):
                    answer = question(stored, start, column, at(hours - 0.5))
                    expected = search(history[:hours], (start, column or "all"), way)
                    nearest = {name: depth for (name, _), depth in reversed(expected.items())}
                    assert {node.name: node.depth for node in answer.datasets} == nearest
                    walked = {(edge.source, edge.target)[:: 1 if way == "down" else -1] for edge in answer.edges}
                    for node in answer.datasets:
                        parts = {part for name, part in expected if name == node.name}
                        assert (node.rows or node.by_table or not column) == ("all" in parts)
                        assert "all" in parts or set(node.columns) == parts
                        assert (node.parent, node.id) in walked
                        assert path_to(node, answer.nodes())[0].name == start


def edge(source, target, evidence="observed", key=None):
    return Edge(table(source), table(target), Job("test", target), evidence, None, key)


def test_wide_stages_cost_their_edges_and_not_their_paths():
    edges = [
        step
        for stage in range(3)
        for branch in range(200)
        for step in (edge(f"hub{stage}", f"b{stage}.{branch}"), edge(f"b{stage}.{branch}", f"hub{stage + 1}"))
    ]
    walked = walk(ListedGraph(edges, {}.get), {table("hub0"): None})
    assert (len(walked.reached), len(walked.steps), len(walked.path(table("hub3")))) == (604, 1200, 7)


def test_of_two_equally_short_paths_the_better_proven_is_given():
    edges = [edge("s", "a", "stale"), edge("s", "b", "declared"), edge("a", "c"), edge("b", "c"), edge("c", "d")]
    walked = walk(ListedGraph(edges, {}.get), {table("s"): None})
    assert [name.name for name in walked.path(table("d"))] == ["s", "b", "c", "d"]
    assert walked.reached[table("d")].evidence == "declared"


def test_several_columns_are_walked_at_once():
    def copied(source):
        return ColumnLineage({column: [ColumnInput(table(source), column)] for column in "xyz"})

    graph = ListedGraph([edge("a", "b", key="a"), edge("b", "c", key="b")], copied)
    walked = walk(graph, {table("a"): ["x"], table("b"): ["y"]})
    assert sorted(walked.reached[table("c")].columns) == ["x", "y"]
