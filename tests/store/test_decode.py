import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runlink.store.dataset_cache import renew_cache
from runlink.store.decode import MAX_EVENT_BYTES, MAX_NESTING, BadEvent, decode
from runlink.store.ingest import ingest
from tests.support.snapshot import empty, snapshot

MINIMAL = {"eventTime": "2026-01-01T00:00:00Z", "run": {"runId": "r"}, "job": {"namespace": "n", "name": "j"}}


def event(**changes):
    return json.dumps(MINIMAL | changes).encode()


def nested(depth, text="]"):
    return event(extra="HOLE").replace(b'"HOLE"', f"[{json.dumps(text)},".encode() * depth + b"0" + b"]" * depth)


@pytest.mark.parametrize(
    ("raw", "reason"),
    [
        (b"{", "truncated"),
        (event(extra=float("nan")), "no NaN"),
        (b"[]", "not an OpenLineage event"),
        (event(eventTime="yesterday"), "ISO 8601"),
        (event(eventType="DONE"), "'DONE' is not one of"),
        (event(job=None), "needs a `job`"),
        (event(job={"namespace": "", "name": "j"}), r"\$.job.namespace"),
        (event(job={"namespace": "a\0b", "name": "j"}), "NUL"),
        (event(outputs=[{"namespace": "n", "name": "d", "outputFacets": {"\0": {}}}]), "NUL"),
        (event(extra="é").replace(b"\\u00e9", b"\xe9"), "not UTF-8"),
        (nested(MAX_NESTING), "nests deeper"),
        (nested(MAX_NESTING, '"]\\'), "nests deeper"),
        (nested(100_000), "nests deeper"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_event_is_refused_with_its_reason(raw, reason):
    with pytest.raises(BadEvent, match=reason):
        decode(raw)


def test_event_past_the_size_limit_is_refused():
    with pytest.raises(BadEvent, match="larger than 32 MB"):
        decode(b" " * (MAX_EVENT_BYTES + 1))


def test_brackets_in_text_are_not_nesting():
    assert decode(event(sql="[" * 999 + "]" * 999)).kind == "OTHER"
    assert decode(nested(MAX_NESTING - 1, '"[')).kind == "OTHER"


@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        ("postgresql://etl:can@ry@db:5432/shop", "postgresql://etl:***@db:5432/shop"),
        ("jdbc:postgresql://db/shop?password=canary&ssl=true", "jdbc:postgresql://db/shop?password=***&ssl=true"),
        (
            "jdbc:sqlserver://db:1433;user=etl@corp;Password=canary",
            "jdbc:sqlserver://db:1433;user=etl@corp;Password=***",
        ),
        ("abfss://raw@lake.dfs.core.windows.net", None),
        ("https://registry:8443/image@sha256:ab", None),
    ],
)
def test_password_in_a_url_is_masked_and_the_event_is_then_stable(sent, kept):
    body = decode(event(inputs=[{"namespace": sent, "name": "orders"}])).body
    assert json.loads(body)["inputs"][0]["namespace"] == (kept or sent)
    assert decode(body).body == body


def test_longest_names_fit_both_databases(store):
    def text(length):
        return "".join(chr(0x20000 + n * 7919 % 40_000) for n in range(length))

    named = {"namespace": text(2000), "name": text(2000), "facets": {text(500): {}}}
    raw = event(run={"runId": text(200)}, job=named | {"name": text(600)}, inputs=[named])
    assert ingest(store, [raw]).stored == 1


_WORDS = "run runId root namespace name type fields field inputs entries identifiers assertions success rowCount "
_WORDS += "version dagId outcome owners tags key value lifecycleStateChange previousIdentifier processingType"
_KEYS = st.sampled_from(_WORDS.split())
_VALUES = st.recursive(
    st.sampled_from([None, True, -1, 2**70, 0.5, "", "x", "\0", "\ud800", "DATASET", "DROP", "RENAME", "STREAMING"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=4),
    max_leaves=8,
)
_NAMES = "parent schema symlinks lineage columnLineage lifecycleStateChange dataQualityAssertions outputStatistics "
_NAMES += "jobType sourceCodeLocation runlink_outcome runlink_airflow ownership tags test errorMessage"
_FACETS = st.dictionaries(st.sampled_from(_NAMES.split()), st.dictionaries(_KEYS, _VALUES) | _VALUES, max_size=4)


@settings(max_examples=25)
@given(found=_FACETS, namespace=st.text(max_size=8), kind=st.sampled_from(["START", "COMPLETE", "FAIL"]))
def test_any_facets_are_stored_and_read_or_refused(store, found, namespace, kind):
    named = {"namespace": namespace, "name": "d", "facets": found}
    raw = event(eventType=kind, run={"runId": "r", "facets": found}, job=named, inputs=[named], outputs=[named])
    report = ingest(empty(store), [raw])
    assert renew_cache(store) >= report.stored
    assert len(snapshot(store)["runs"]) == report.stored == 1 - len(report.rejected)
