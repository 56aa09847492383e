import json
import ssl
import subprocess
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runlink.core.errors import RunlinkError
from runlink.core.settings import load_settings
from runlink.delivery import dead_letters
from runlink.delivery.destinations.store import store_events
from runlink.delivery.emit import emit
from tests.delivery.sample import by_run, drain, pair, pairs, sending
from tests.support.backend import Backend, Reply, eventually
from tests.support.needs import program


@pytest.fixture
def server(backend, monkeypatch):
    """The store is a Runlink server."""
    backend.batches = True
    monkeypatch.delenv("RUNLINK_TRANSPORT")
    monkeypatch.setenv("RUNLINK_STORE", f"{backend.url}/runlink/")
    monkeypatch.setenv("RUNLINK_TOKEN", "the-token")
    return backend


def sizes(backend):
    return [len(post.events) for post in backend.posts]


def test_backend_with_a_batch_route_gets_batches(backend):
    backend.batches = True
    emit(events := pairs(600))
    drain()
    assert (backend.events, sizes(backend)) == (events, [1000, 200])


def test_backend_without_one_never_gets_an_array(backend):
    emit(pair())
    drain()
    assert [post.path for post in backend.posts] == ["/api/v1/lineage"] * 2


def test_batch_route_of_another_shape_is_given_up(backend):
    backend.batches, backend.script = True, [400]
    emit(events := pair())
    drain()
    assert (backend.events, sizes(backend)) == (events, [2, 1, 1])


def test_batches_can_be_turned_off(backend, monkeypatch):
    backend.batches = True
    monkeypatch.setenv("RUNLINK_TRANSPORT", backend.transport(batch=False))
    emit(pair())
    drain()
    assert sizes(backend) == [1, 1]


def test_batch_that_is_too_large_is_split(server):
    server.script = [413]
    emit(events := pairs(2))
    drain()
    assert (server.events, sizes(server)) == (events, [4, 2, 2])


def test_event_that_the_backend_asks_for_again_is_sent_again(server):
    answer = {"failed_events": [{"index": 1, "reason": "busy", "retriable": True}]}
    server.script = [Reply(200, body=json.dumps(answer).encode())]
    emit(events := pair())
    drain()
    assert server.events == events[1:]


@pytest.mark.parametrize(
    ("reply", "advice"),
    [(Reply(302, {"Location": "/login"}), "set the final URL"), (Reply(200, body=b"<!DOCTYPE html>"), "web page")],
)
def test_login_page_does_not_pass_for_a_receipt(backend, outbox, reply, advice):
    backend.script = [reply]
    emit(pair())
    drain()
    assert outbox.status("transport").waiting == 2
    assert advice in outbox.status("transport").problem


def test_transports_own_options_are_used(backend, monkeypatch):
    options = {"type": "async_http", "endpoint": "in", "compression": "gzip", "custom_headers": {"X-Team": "data"}}
    monkeypatch.setenv("RUNLINK_TRANSPORT", backend.transport(**options))
    emit(pair())
    drain()
    post = backend.posts[0]
    assert (post.path, post.headers["Content-Encoding"], post.headers["X-Team"]) == ("/in", "gzip", "data")


def test_credentials_and_query_of_the_url_go_through_the_environments_proxy(backend, monkeypatch):
    nobody = Backend().url
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", backend.url)
    monkeypatch.setenv("RUNLINK_TRANSPORT", backend.transport(url=nobody.replace("//", "//me:pw@"), endpoint="in?a=1"))
    emit(pair()[:1])
    drain()
    (post,) = backend.posts
    assert (post.path, post.headers["Authorization"]) == (f"{nobody}/in?a=1", "Basic bWU6cHc=")


def test_certificate_is_checked(backend, outbox, monkeypatch, tmp_path):
    pem, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([program("openssl"), *request.split(), "-out", pem, "-keyout", key], check=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem, key)
    backend.stop()
    backend.start(tls)
    monkeypatch.setenv("RUNLINK_TRANSPORT", backend.transport(url=backend.url.replace("http", "https")))
    emit(events := pair())
    assert drain() == {}
    assert "CERTIFICATE_VERIFY_FAILED" in outbox.status("transport").problem
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(pem))
    drain()
    assert backend.events == events


def test_backlog_goes_over_several_connections_in_order_within_each_run(backend, monkeypatch):
    monkeypatch.setattr("runlink.delivery.retry_policy._PARALLEL_SECONDS", 600)
    meeting = threading.Barrier(4, timeout=60)
    backend.fault = lambda event: event["job"]["name"] in ("job5", "job6", "job7", "job8") and meeting.wait() < 0
    emit(events := pairs(20))
    assert drain() == {"transport": 40}
    assert (by_run(backend.events), meeting.broken) == (by_run(events), False)


def test_one_connection_keeps_the_order_of_everything(backend, monkeypatch):
    monkeypatch.setenv("RUNLINK_TRANSPORT", backend.transport(max_concurrent_requests=1))
    emit(events := pairs(20))
    drain()
    assert backend.events == events


@pytest.mark.parametrize("code", [429, 500, 503])
def test_failure_amid_a_backlog_repeats_nothing_and_a_refusal_is_set_aside(backend, outbox, code):
    emit(events := pairs(30))
    failures = [code]
    backend.fault = lambda event: (event == events[20] and failures and failures.pop()) or (event == events[41] and 400)
    with sending():
        eventually(lambda: not outbox.is_waiting("transport"))
    assert by_run(backend.events) == by_run(events[:41] + events[42:])
    assert [letter.decoded() for letter in dead_letters.read(outbox, "transport")] == [events[41]]


def test_server_as_store_gets_gzip_with_the_token_and_names_bad_events(server, outbox):
    server.fault = lambda event: event["job"]["name"] == "job1" and 400
    emit(events := pairs(3))
    assert drain() == {"store": 4}
    (post,) = server.posts
    assert post.path == "/runlink/api/v1/lineage/batch"
    assert (post.headers["Authorization"], post.headers["Content-Encoding"]) == ("Bearer the-token", "gzip")
    assert [letter.decoded() for letter in dead_letters.read(outbox, "store")] == events[2:4]


def test_raw_events_go_straight_to_a_server_and_keep_their_positions(server):
    server.fault = lambda event: event["n"] == 1500 and 400
    receipt = store_events(load_settings(), (b"{" if n == 3 else b'{"n":%d}' % n for n in range(2000)))
    assert (receipt.handled, [position for position, _ in receipt.rejected]) == (2000, [3, 1500])
    assert len(server.events) == 1998


@settings(max_examples=40)
@given(
    code=st.sampled_from([200, 202, 400, 429, 500]),
    retry_after=st.text("0123456789.-eE nanifMon,:GMT", max_size=12),
    body=st.binary(max_size=20) | st.integers(-2, 2).map(lambda at: b'{"failed_events":[{"index":%d}]}' % at),
)
def test_any_answer_gives_a_receipt_or_a_clear_error(server, code, retry_after, body):
    server.script = [Reply(code, {"Retry-After": retry_after}, body)]
    try:
        assert store_events(load_settings(), [b"{}"]).handled == 1
    except RunlinkError as error:
        assert f"answered {code}" in str(error)
