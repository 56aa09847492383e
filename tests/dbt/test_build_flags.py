import os
import shlex
from datetime import UTC, datetime, timedelta

from runlink.answers.ask import ask
from runlink.answers.backfill import backfill
from runlink.answers.incidents import incidents
from runlink.answers.why import why
from tests.support.cli import runlink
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
    (before,) = ask(incidents)
    runlink("dbt", "run", "--", "build", cwd=project, env=os.environ | {"DBT_EMPTY": "true"})
    assert [it.id for it in ask(incidents) if it.name == before.name] == [before.id]
    stg, raw, kept = (ask(why, name).status for name in ("stg", "raw", "kept"))
    assert (stg.status, raw.status, kept.status) == ("bad", "bad", "good")
    assert raw.cause.detail == "it was built with --empty or --sample"
    ingested = printed(project / "target")
    assert (ingested.written(), ingested.checks("till.main.stg")["unique_stg_id"].outcome) == (set(), "skipped")


def test_failed_microbatches_stay_missing_until_they_are_built(home, tmp_path):
    def build(*arguments, code=0, broken=""):
        runlink("dbt", "run", "--", *arguments, cwd=project, code=code, env=os.environ | {"BROKEN": broken})
        return [it.detail for it in ask(incidents)]

    def planned(since=None):
        (command,) = ask(backfill, "hits", since).commands
        return shlex.split(command)[4:]

    days = [str(datetime.now(UTC).date() - timedelta(days=n)) for n in (4, 3, 2)]
    model = f"""{{{{ config(materialized='incremental', incremental_strategy='microbatch', event_time='day',
        batch_size='day', begin='{days[0]}', full_refresh=false) }}}}
        {{% set day = (model.batch.event_time_start | string)[:10] if model.batch else '{days[0]}' %}}
        select timestamp '{{{{ day }}}}' as day, {{{{ 'nothing' if day == env_var('BROKEN') else 1 }}}} as n"""
    files = {name: FILES[name] for name in ("dbt_project.yml", "profiles.yml")}
    project = write_files(tmp_path / "till", files | {"models/hits.sql": model})
    missing = "a run failed, and the batches from {} 00:00 UTC to {} 00:00 UTC are missing".format

    # When the first batch fails, dbt tries no other.
    first_two = "--event-time-start", days[0], "--event-time-end", days[2]
    assert build("run", *first_two, code=1, broken=days[0]) == [missing(days[0], days[2])]
    assert planned() == ["build", "--select", "till.hits", *first_two]
    assert len(build("run", code=1, broken=days[1])) == 1
    assert build("retry") == []
    end = printed(project / "target").closing("model.till.hits")
    assert [start for start, _ in end["run"]["facets"]["runlink_dbt"]["builtBatches"]] == [f"{days[0]}T00:00:00+00:00"]
    # It forbids a full refresh, so building all its batches counts as one.
    assert "runlink_write" not in end["outputs"][0].get("outputFacets", {})
    assert planned(datetime.fromisoformat(days[0]))[3:6] == ["--event-time-start", days[0], "--event-time-end"]
