import threading
from contextlib import closing
from threading import Event, Semaphore

from fastapi.testclient import TestClient

from dev.cluster import wait_until
from runlink.answers.coverage import coverage
from runlink.answers.incidents import diagnose
from runlink.core.settings import load_settings
from runlink.web.access import Access, Viewer
from runlink.web.app import create_app
from runlink.web.backend import Backend
from runlink.web.pages import background, routes
from tests.support.history import Story, at


def test_slow_answer_is_not_waited_for_and_is_then_kept(home, monkeypatch):
    finish = Event()
    monkeypatch.setattr(background, "_SLOW", 0)
    monkeypatch.setattr(background, "_REST", 10**6)
    story, answers = (
        Story(),
        background.BackgroundAnswers(lambda history: finish.wait() and coverage(history), patience=0),
    )
    story.run("build", at(1), ["raw"], ["orders"])
    with closing(Backend(load_settings())) as backend:
        story.save(backend.store())
        assert answers.latest(backend, None) == (None, True)
        finish.set()
        first = wait_until(lambda: answers.latest(backend, None)[0], "the answer")
        assert (first.answer.datasets, first.answer.edges) == (2, 1)
        assert answers.latest(backend, None) == (first, False)


def test_home_page_of_a_large_store_says_when_it_shows_an_earlier_look(sqlite_store, monkeypatch):
    looks = Semaphore()
    monkeypatch.setattr(routes, "diagnose", lambda *asked: looks.acquire() and diagnose(*asked))
    monkeypatch.setattr(background, "_SLOW", 0)
    monkeypatch.setattr(background, "_REST", 0)
    story = Story()
    story.run("build", at(1), [], ["orders"], outcome="failed")
    story.save(sqlite_store)
    with TestClient(create_app(load_settings(), Access(lambda: Viewer("anyone"), lambda: None))) as client:
        wait_until(lambda: "1 incident" in client.get("/").text, "the first look")
        assert "This is how things stood" in client.get("/").text
        looks.release()
        wait_until(lambda: all(it.name != "runlink-background" for it in threading.enumerate()), "the second look")
