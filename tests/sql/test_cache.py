import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from runlink.sql import cache, lineage
from runlink.sql.cache import TraceCache
from runlink.sql.traces import Schema


@pytest.fixture
def parsed(monkeypatch):
    """The SQL that was traced afresh."""
    calls = []
    trace = lineage.trace
    monkeypatch.setattr(lineage, "trace", lambda sql, *rest: calls.append(sql) or trace(sql, *rest))
    return calls


def columns(path, sql="select * from t", schema=("a",)):
    with TraceCache(path) as traces:
        return [column.name for column in traces.trace(sql, "duckdb", lambda name: Schema(schema, True)).columns]


def test_a_trace_is_reused_until_the_sql_or_an_input_schema_changes(tmp_path, parsed):
    path = tmp_path / "new folder" / "cache.db"
    assert (columns(path), columns(path), len(parsed)) == (["a"], ["a"], 1)
    assert columns(path, schema=("a", "b")) == ["a", "b"]
    assert columns(path, "select a as c from t") == ["c"]


def test_a_cache_that_cannot_be_made_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert columns(tmp_path / "file" / "cache.db") == ["a"]


def test_a_damaged_cache_is_replaced(tmp_path, parsed):
    path = tmp_path / "cache.db"
    path.write_text("not a database" * 100)
    assert ([columns(path) for _ in range(3)], len(parsed)) == ([["a"]] * 3, 2)


def test_a_locked_cache_is_done_without_and_left_whole(tmp_path, parsed):
    path = tmp_path / "cache.db"
    columns(path)
    with closing(sqlite3.connect(path)) as other:
        other.execute("begin exclusive")
        assert columns(path) == ["a"]
    assert (columns(path), len(parsed)) == (["a"], 2)


def test_concurrent_runs_each_get_their_own_answer(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(lambda n: columns(tmp_path / "cache.db", schema=(f"c{n % 3}",)), range(24))
    assert list(found) == [[f"c{n % 3}"] for n in range(24)]


def test_the_oldest_traces_go_when_the_cache_is_full(tmp_path, parsed, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 300)
    queries = [f"select a as c{n} from t" for n in range(10)]
    for sql in [*queries, queries[-1], queries[0]]:
        columns(tmp_path / "cache.db", sql)
    assert parsed == [*queries, queries[0]]
