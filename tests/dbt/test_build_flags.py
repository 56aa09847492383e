import os

from tests.support.cli import runlink, runlink_json
from tests.support.dbt import printed, write_files

FILES = {
    "dbt_project.yml": "{name: till, profile: till}",
    "profiles.yml": "till: {target: prod, outputs: {prod: {type: duckdb, path: till.duckdb}}}",
    "models/till.yml": "models: [{name: stg, columns: [{name: id, data_tests: [unique]}]}]",
    "models/raw.sql": "select unnest([1, 1, 2]) as id",
    "models/kept.sql": "{{ config(materialized='incremental') }} select 1 as id",
    "models/stg.sql": "select * from {{ ref('raw') }}",
}


def test_an_empty_build_clears_no_failed_check_and_spoils_a_good_table(home, tmp_path):
    project = write_files(tmp_path / "till", FILES)
    runlink("dbt", "run", "--", "build", cwd=project, code=1)
    (before,) = runlink_json("incidents")
    runlink("dbt", "run", "--", "build", cwd=project, env=os.environ | {"DBT_EMPTY": "true"})
    assert [it["id"] for it in runlink_json("incidents") if it["name"] == before["name"]] == [before["id"]]
    assert runlink_json("why", "stg")["status"]["status"] == "bad"
    emptied = runlink_json("why", "raw")
    assert (emptied["status"]["status"], emptied["status"]["cause"]["detail"]) == (
        "bad",
        "it was built with --empty or --sample",
    )
    assert runlink_json("why", "kept")["status"]["status"] == "good"
    ingested = printed(project / "target")
    assert (ingested.written(), ingested.checks("till.main.stg")["unique_stg_id"].outcome) == (set(), "skipped")
