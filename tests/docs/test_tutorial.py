"""The tutorial, followed step by step on the demo's dbt project."""

import duckdb

from dev.story import copy_project
from tests.docs.manual import example, shell

IDS = r"\b[0-9a-f]{7,8}\b"


def test_the_tutorial_ends_with_a_caught_fault(tmp_path, monkeypatch):
    project = copy_project(tmp_path / "shop")
    monkeypatch.chdir(project)
    monkeypatch.setenv("SHOP_DB", str(tmp_path / "shop.duckdb"))
    monkeypatch.delenv("RUNLINK_MEASURE")
    monkeypatch.setenv("RUNLINK_MEASURE_SECONDS", "200")  # A busy machine must not cut measuring short.
    with duckdb.connect(tmp_path / "shop.duckdb") as database:
        database.execute((project / "load.sql").read_text())
    shell("git init; git config user.name you; git config user.email you@example.com; git add .; git commit -m Start")

    example("tutorial", "2. Build").run()
    example("tutorial", "3. See").run()
    assert shell("runlink incidents") == "No incident is open.\n"

    before, after = (line[1:] for line in example("tutorial", "4. Break", "diff").text.splitlines())
    model = project / "models/staging/stg_orders.sql"
    model.write_text(model.read_text().replace(before, after))
    example("tutorial", "4. Break", "sh").run()
    example("tutorial", "5. Catch").run(varying=IDS)
