from contextlib import closing
from threading import Event

from dev.cluster import wait_until
from runlink.answers.coverage import coverage
from runlink.core.settings import load_settings
from runlink.web.dependencies import Backend
from runlink.web.pages import survey
from tests.support.history import Story, at


def test_slow_survey_is_not_waited_for_and_is_then_kept(home, monkeypatch):
    finish = Event()
    monkeypatch.setattr(survey, "coverage", lambda history: finish.wait() and coverage(history))
    monkeypatch.setattr(survey, "_REST", 10_000)
    story, surveyor = Story(), survey.Surveyor()
    story.run("build", at(1), ["raw"], ["orders"])
    with closing(Backend(load_settings())) as backend:
        story.save(backend.store())
        assert surveyor.latest(backend) == (None, True)
        finish.set()
        first = wait_until(lambda: surveyor.latest(backend)[0], "the survey")
        assert (first.answer.datasets, first.answer.edges) == (2, 1)
        assert surveyor.latest(backend) == (first, False)
