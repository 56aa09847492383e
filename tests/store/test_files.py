import json
from io import BufferedReader, BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runlink.core.errors import RunlinkError
from runlink.store import files

EVENTS = [{"n": n, "sql": 'é ]},{"\n' * n, "more": [{"a": {}}]} for n in range(3)]
LINES = [json.dumps(event, ensure_ascii=False) for event in EVENTS]


def split(data):
    return list(files.split_events(BufferedReader(BytesIO(data if isinstance(data, bytes) else data.encode()))))


@pytest.mark.parametrize(
    "data",
    [
        "\n".join(LINES),
        "\r\n\r\n".join(LINES) + "\r\n",
        "\r".join(LINES),
        "".join(LINES),
        ",\n".join(LINES),
        "\n".join(LINES).encode("utf-8-sig"),
        "\r\n".join(LINES).encode("utf-16"),
        json.dumps(EVENTS),
        json.dumps(EVENTS, indent=2),
        json.dumps(EVENTS[:1]) + "\n[]\n" + json.dumps(EVENTS[1:]),
        "\n".join(json.dumps(event, indent=0) for event in EVENTS),
    ],
    ids=range(11),
)
def test_every_layout_gives_the_same_events(data):
    assert [json.loads(event) for _, event in split(data)] == EVENTS


def test_broken_lines_come_out_at_their_place_and_spare_the_rest():
    found = split(f"{LINES[0]}\n\n{LINES[1][:-9]}\n[INFO] done\n{LINES[2]}\n[WARN] {{\n{LINES[0]}")
    assert [place for place, _ in found] == ["line 1", "line 3", "line 5", "line 6", "line 7"]
    assert [json.loads(found[index][1]) for index in (0, 2, 4)] == [EVENTS[0], EVENTS[2], EVENTS[0]]


def test_broken_event_in_an_indented_array_spares_the_rest():
    found = split(json.dumps(EVENTS, indent=2).replace('"n": 1,', '"n": 1'))
    assert [place for place, _ in found] == ["event 1", "event 2", "event 3"]
    assert json.loads(found[2][1]) == EVENTS[2]


def test_array_that_is_cut_short_is_reported():
    with pytest.raises(RunlinkError, match="cut short at event 3"):
        split(json.dumps(EVENTS)[:-1])


def test_array_is_read_a_piece_at_a_time():
    events = [{"n": n, "text": "x" * (300_000 if n == 7 else 999)} for n in range(3000)]
    file = BufferedReader(BytesIO(json.dumps(events).encode()))
    found = files.split_events(file)
    first = next(found)
    assert file.tell() < 500_000
    assert [json.loads(event) for _, event in (first, *found)] == events


def test_line_past_the_limit_is_not_held_whole(monkeypatch):
    monkeypatch.setattr(files, "MAX_EVENT_BYTES", 200_000)
    (_, huge), (place, event) = split(json.dumps({"text": "x" * 3_000_000}) + "\n" + LINES[1])
    assert 200_000 < len(huge) < 500_000
    assert (place, json.loads(event)) == ("line 2", EVENTS[1])


@given(st.text('{}[]",:\\ 1\r\n', max_size=40))
def test_any_text_ends_and_spares_the_line_before_it(noise):
    found = files.split_events(BufferedReader(BytesIO(f"{LINES[1]}\n{noise}".encode())))
    assert json.loads(next(found)[1]) == EVENTS[1]
    try:
        assert len(list(found)) <= len(noise)
    except RunlinkError as error:
        assert "array" in str(error)
