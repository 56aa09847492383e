import re

import pytest

from runlink.answers.impact import impact
from runlink.cli.commands.impact import _report
from runlink.render import impact as impact_views
from tests.support.cli import runlink, runlink_json
from tests.support.history import Story, at, entry, reading, sqlite_store  # noqa: F401
from tests.support.server import serving

# ruff: noqa: F811

ODD = 'x"] | <b>\x1b[2J\n@all'


@pytest.fixture
def shop(sqlite_store):
    story = Story()
    story.run("audit", at(1), ["raw"], ["audit"])
    story.run("stage", at(1), ["raw"], [entry("orders", columns={"cut": ["raw.discount"]}, tags={"tier": 0})])
    story.declare("exposure", at(2), ["orders"], [entry("board", kind="DASHBOARD", owner="cfo")])
    story.run("export", at(3), ["orders"])
    story.run(ODD, at(3), ["odd"], [entry(ODD, owner=ODD)])
    story.save(sqlite_store)


def test_the_tree_leads_with_what_matters(shop):
    assert runlink("impact", "raw", "--column", "discount").stdout.split("\n\n")[:4] == [
        "raw.discount reaches 3 datasets (1 tier 0, 1 dashboard) and 4 jobs.",
        "Tier 0 and dashboards\n"
        "  orders  [cut]  tier 0  via stage\n"
        "    raw → orders\n"
        "  board  [columns unknown]  dashboard  owner cfo  declared  via exposure\n"
        "    raw → orders → board",
        "raw  [discount]\n"
        "├── orders  [cut]  tier 0  via stage\n"
        "│   ├── board  [columns unknown]  dashboard  owner cfo  declared  via exposure\n"
        "│   └── read by export\n"
        "└── audit  [columns unknown]  via audit",
        "Owners\n  cfo",
    ]


def test_the_command_and_the_server_give_one_answer(shop, monkeypatch):
    local = runlink_json("upstream", "board")
    assert [(it["name"], it["depth"], it["evidence"]) for it in local["datasets"]] == [
        ("orders", 1, "declared"),
        ("raw", 2, "declared"),
    ]
    with serving() as server:
        assert server.client.get("/api/v1/upstream", params={"dataset": "board"}).json() == local
        monkeypatch.setenv("RUNLINK_STORE", server.url)
        assert runlink_json("upstream", "board") == local
        assert runlink_json("coverage", code=1)["unproven"][0]["missing"] == ["owner", "sla", "check"]


def test_names_stay_text_in_every_format(shop):
    tree, markdown, mermaid = (runlink("impact", "odd", "--format", f).stdout for f in ("tree", "markdown", "mermaid"))
    assert "\x1b" not in tree + markdown + mermaid
    assert "\n@all" not in tree
    assert '| `x"] \\| <b> [2J @all` | table |' in markdown
    assert 'n1["x#34;#93; #124; #60;b#62; #91;2J #64;all<br>' in mermaid
    assert "  n0 --> n1\n" in mermaid


def test_bad_input_exits_2_and_uncovered_tier_0_exits_1(shop, home):
    assert "give one column" in runlink("impact", "raw", "-c", "id", "-c", "note", code=2).stderr
    assert "give one column" in runlink("why", "raw", "-c", "id", "-c", "note", code=2).stderr
    assert "#orders  no owner, no sla, no check" in runlink("coverage", code=1).stdout
    (home / "catalog.yml").write_text("datasets:\n  - match: raw\n    ownr: me\n")
    assert "catalog.yml, line 3: unknown key 'ownr'. Did you mean 'owner'?" in runlink("impact", "raw", code=2).stderr


def test_a_deep_chain_prints_in_bounded_width_and_fits_github(sqlite_store):
    story = Story()
    for step in range(1200):
        story.run(f"j{step}", at(1), [f"t{step}"], [entry(f"t{step + 1}", tags={"tier": 0})])
    with reading(story.save(sqlite_store)) as history:
        answer = impact(history, "t0")
    tree = re.sub(r"\x1b\[\d+m", "", _report(answer))
    assert "└── t1200 " in tree
    assert max(map(len, tree.splitlines())) < 150
    assert "And 1,100 more" in impact_views.markdown(answer)
    assert "Too large to draw whole" in impact_views.mermaid(answer)
