import re
import threading
from datetime import timedelta
from threading import Event, Semaphore

import pytest

from dev.cluster import wait_until
from runlink.answers.coverage import coverage
from runlink.answers.pages.incidents import all_incidents
from runlink.core.times import now
from runlink.web import background
from runlink.web.api import incidents
from runlink.web.pages import routes
from tests.support.history import Story, at
from tests.support.server import app_client


def test_slow_answer_is_not_waited_for_and_is_then_kept(sqlite_store, monkeypatch):
    finish = Event()
    monkeypatch.setattr(background, "_SLOW", 0)
    monkeypatch.setattr(background, "_REST", 10**6)
    monkeypatch.setattr(background, "_LARGE_STORE", 1)
    monkeypatch.setattr(routes, "coverage", lambda history: finish.wait() and coverage(history))
    story = Story()
    story.run("build", at(1), ["raw"], ["orders"])
    story.save(sqlite_store)
    with app_client() as client:
        assert "Looking at every dataset" in client.get("/coverage").text
        finish.set()
        wait_until(lambda: "2 datasets" in client.get("/coverage").text, "the answer")
        story.run("load", at(2), [], ["stock"])
        story.save(sqlite_store)
        assert "2 datasets" in client.get("/coverage").text


@pytest.fixture
def story(sqlite_store, monkeypatch):
    """An incident, in a store whose answers count as slow and are kept."""
    monkeypatch.setattr(background, "_SLOW", 0)
    monkeypatch.setattr(background, "_REST", 10**6)
    story = Story()
    story.run("build", at(1), [], ["orders"])
    story.check("orders", at(2), "failed")
    story.save(sqlite_store)
    return story


def test_decision_shows_at_once_while_an_earlier_look_is_kept(story):
    with app_client() as client:
        (address,) = wait_until(lambda: re.findall(r"incident\?id=\w+", client.get("/").text), "the look")
        assert "mine" in client.post(address, data={"action": "ack", "note": "mine"}).text
        assert "acknowledged" in client.get("/").text
        assert "It has ended." in client.post(address, data={"action": "accept"}).text
        assert [address in client.get(path).text for path in ("/", "/ended")] == [False, True]


def test_home_page_of_a_large_store_says_when_it_shows_an_earlier_look(sqlite_store, monkeypatch):
    looks = Semaphore()
    monkeypatch.setattr(routes, "all_incidents", lambda history: looks.acquire() and all_incidents(history))
    monkeypatch.setattr(background, "_LARGE_STORE", 0)
    monkeypatch.setattr(background, "_SLOW", 0)
    monkeypatch.setattr(background, "_REST", 0)
    story = Story()
    story.run("build", at(1), [], ["orders"], outcome="failed")
    story.save(sqlite_store)
    with app_client() as client:
        wait_until(lambda: "1 incident" in client.get("/").text, "the first look")
        assert "This is how things stood" in client.get("/").text
        looks.release()
        wait_until(lambda: all(it.name != "runlink-background" for it in threading.enumerate()), "the second look")


def test_decision_uses_the_kept_look_unless_a_new_version_has_been_written(story, sqlite_store, monkeypatch):
    searches, find_case = [], incidents.find_case
    monkeypatch.setattr(incidents, "find_case", lambda *asked: searches.append(asked) or find_case(*asked))
    with app_client() as client:
        (address,) = wait_until(lambda: re.findall(r"incident\?id=\w+", client.get("/").text), "the look")
        assert (client.post(address, data={"action": "ack"}).status_code, searches) == (200, [])
        story.run("build", now(), [], ["orders"], took=timedelta())
        story.save(sqlite_store)
        assert (client.post(address, data={"action": "ack"}).status_code, len(searches)) == (200, 1)
