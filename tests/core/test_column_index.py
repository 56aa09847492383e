from hypothesis import given, settings
from hypothesis import strategies as st

from runlink.core.column_index import ROWS, TABLE
from runlink.core.columns import ColumnInput, ColumnLineage, column_index_of
from runlink.core.names import Dataset

ONE, OTHER = Dataset("db", "one"), Dataset("db", "other")
paths = st.lists(st.sampled_from(["a", "A", "b", "ab"]), min_size=1, max_size=3).map(".".join)
uses = st.lists(st.builds(ColumnInput, st.sampled_from([ONE, OTHER]), paths, st.just("DIRECT"), st.none()), max_size=3)


def overlap(one, other):
    return all(a == b for a, b in zip(one.lower().split("."), other.lower().split("."), strict=False))


@settings(max_examples=150)
@given(st.dictionaries(paths, uses, max_size=4), paths.map(str.lower))
def test_a_struct_and_the_fields_inside_it_change_together(fields, column):
    lineage = ColumnLineage(fields)
    edges = [(use.column, output) for output, inputs in fields.items() for use in inputs if use.dataset == ONE]
    outputs, gap = column_index_of(lineage, "downstream").down(ONE, column)
    assert (set(outputs), gap) == (({b for a, b in edges if overlap(a, column)}, False) if edges else ({TABLE}, True))
    inputs, gap = column_index_of(lineage, "upstream").up(ONE, column)
    assert gap == (not edges or not any(overlap(output, column) for output in fields)) == (TABLE in inputs)
    assert set(inputs) - {TABLE} == {a for a, b in edges if overlap(b, column)}


def test_a_filter_bears_on_every_column_and_a_star_on_any():
    lineage = ColumnLineage({"total": [ColumnInput(OTHER, "*")], "one": []}, [ColumnInput(ONE, "Status", "INDIRECT")])
    down, up = column_index_of(lineage, "downstream"), column_index_of(lineage, "upstream")
    assert down.down(ONE, "status") == ((ROWS, "total", "one"), False)
    assert down.down(OTHER, "anything") == (("total",), False)
    assert (up.up(ONE, "one"), up.up(OTHER, "total")) == ((("Status",), False), ((TABLE,), False))
    assert up.up(ONE, "absent") == (("Status", TABLE), True)


def test_fields_nested_without_end_still_reach_their_outputs():
    deep = ".".join("a" * 100_000)
    index = column_index_of(ColumnLineage({"flat": [ColumnInput(ONE, deep)]}), "downstream")
    assert index.down(ONE, deep) == index.down(ONE, "a") == (("flat",), False)
    assert len(index.links) == 16
