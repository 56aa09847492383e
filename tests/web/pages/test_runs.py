import html
import re

from tests.support.history import Story, at
from tests.support.server import app_client


def test_older_runs_are_reached_past_hundreds_that_started_at_one_instant(sqlite_store):
    story = Story()
    started = [story.run(f"job_{n}", at(2 if n < 30 else 1 if n < 280 else 0)).run.run_id for n in range(320)]
    story.save(sqlite_store)
    listed, links = [], ["runs"]
    with app_client() as client:
        while links and len(listed) <= len(started):
            text = client.get(html.unescape(links[0])).raise_for_status().text
            listed += dict.fromkeys(re.findall(r"run\?id=([0-9a-f-]+)", text))
            links = re.findall(r'href="([^"]+)">Older runs', text)
    assert sorted(listed) == sorted(started)
