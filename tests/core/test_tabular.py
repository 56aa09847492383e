from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runlink.core.errors import RunlinkError
from runlink.core.tabular import Row, read_rows

REQUIRED = ["event_name", "table"]


def read(folder, content):
    path = folder / "plan.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_rows(path, REQUIRED, {"event": "event_name"}))


@pytest.mark.parametrize(
    "content",
    [
        'event_name,table\nbuy,"a,b"\n',
        "\ufeffEvent Name;TABLE\r\nbuy;a,b\r\n",
        "eventName\t Table \rbuy\t a,b \r",
        "table|event\na,b|buy",
        'sep=,\n"Plan, 2027\n,,\n"Event\nname", table,\n\n , \nbuy, "a,b",\n',
        "event;table\nbuy;a,b\nevent;table\n",
    ],
)
def test_file_reads_the_same_however_it_was_saved(tmp_path, content):
    assert [row.cells for row in read(tmp_path, content)] == [{"event_name": "buy", "table": "a,b"}]


def test_row_knows_the_line_it_starts_on(tmp_path):
    assert read(tmp_path, 'Plan\nevent,table\n\nbuy,"a\nb"\nsell\n') == [
        Row(4, {"event_name": "buy", "table": "a\nb"}),
        Row(6, {"event_name": "sell", "table": ""}),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("event,owner\nbuy,me\n", "no column named table"),
        ("", "needs a header row with: event_name, table"),
        ("event,Event Name,table\n", "line 1: two columns mean 'event_name'"),
        ("event,table\nbuy,a,b\n", "line 2: 3 cells under 2 headings"),
        ('event,table\nbuy,a\nsell,"b\nview,c\n', "line 3: unexpected end of data"),
        ("event,table\n".encode("utf-16"), "Save it as CSV UTF-8"),
    ],
)
def test_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(RunlinkError, match=message):
        read(tmp_path, content)


def test_missing_file_is_named(tmp_path):
    with pytest.raises(RunlinkError, match=r"absent\.csv: No such file"):
        list(read_rows(tmp_path / "absent.csv", REQUIRED))


@given(body=st.text('ab,;"\n\r\t \0'))
def test_any_text_gives_whole_rows_or_a_clear_error(tmp_path, body):
    with suppress(RunlinkError):
        assert all(list(row.cells) == REQUIRED for row in read(tmp_path, f"event,table\n{body}"))
