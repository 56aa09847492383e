"""From a profile or a connection to the warehouse's name."""

import base64
import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from runlink.core.errors import RunlinkError
from runlink.dbt.profiles import namespace_of, render
from runlink.dbt.running.command import Command, locate
from runlink.dbt.running.connections import Connection, target_from
from runlink.dbt.running.options import Options
from tests.support.dbt import write_files


@pytest.mark.parametrize(
    ("target", "namespace"),
    [
        ("{type: postgres, host: 127.0.0.1}", "postgres://localhost:5432"),
        ("{type: postgres, host: DB.example.com, port: 6543}", "postgres://db.example.com:6543"),
        ("{type: redshift, host: shop.abc123.eu-west-1.redshift.amazonaws.com}", "redshift://shop.eu-west-1:5439"),
        ("{type: redshift, cluster_id: shop, region: eu-west-1}", "redshift://shop.eu-west-1:5439"),
        ("{type: snowflake, account: ACME-Prod}", "snowflake://acme-prod"),
        ("{type: snowflake, account: xy12345.us-east-1}", "snowflake://xy12345.us-east-1.aws"),
        ("{type: bigquery, project: shop}", "bigquery"),
        ("{type: databricks, host: 'https://dbc.example.com/', port: 443}", "databricks://dbc.example.com"),
        ("{type: spark, host: spark, method: thrift}", "spark://spark:10001"),
        ("{type: trino, host: trino, port: 443}", "trino://trino:443"),
        ("{type: athena, region_name: eu-west-1}", "awsathena://athena.eu-west-1.amazonaws.com"),
        ("{type: clickhouse, host: ch}", "clickhouse://ch:8123"),
        ("{type: sqlserver, server: sql}", "mssql://sql:1433"),
        ("{type: mysql, server: my}", "mysql://my:3306"),
        ("{type: duckdb, path: ../shop.duckdb}", "duckdb:///srv/shop.duckdb"),
        ("{type: duckdb, path: 'md:shop?motherduck_token=canary'}", "duckdb://md:shop"),
        ("{type: exotic, host: db}", "exotic://shop"),
    ],
)
def test_namespace_follows_the_naming_spec(target, namespace):
    assert namespace_of(yaml.safe_load(target), Path("/srv/project"), "shop") == namespace


@pytest.fixture
def project(tmp_path):
    profiles = """
shop:
  target: "{{ env_var('STAGE', 'dev') }}"
  outputs:
    dev: &dev {type: postgres, host: "{{ var('host', 'dev') }}", port: "{{ env_var('PORT', '1') | as_number }}"}
    prod: {<<: *dev, host: prod, password: "{{ unbalanced"}
"""
    return write_files(tmp_path, {"dbt_project.yml": "{name: shop, profile: shop}", "profiles.yml": profiles})


@pytest.mark.parametrize(
    ("arguments", "env", "namespace"),
    [
        ([], {}, "postgres://dev:1"),
        (["--vars", "{host: other}"], {"PORT": "2"}, "postgres://other:2"),
        ([], {"STAGE": "prod"}, "postgres://prod:1"),
        ([], {"DBT_TARGET": "prod"}, "postgres://prod:1"),
        (["-tprod"], {}, "postgres://prod:1"),
        (["-t", "prod", "--target=dev"], {"DBT_TARGET": "prod"}, "postgres://dev:1"),
    ],
)
def test_target_is_chosen_and_rendered_as_dbt_does(project, arguments, env, namespace):
    site = locate(Command("dbt", ["build", *arguments], env, project))
    assert namespace_of(site.target, project, site.profile_name) == namespace


@pytest.mark.parametrize(
    ("arguments", "env", "state"),
    [
        ("--state prod", {}, None),
        ("--state prod", {"DBT_DEFER": "yes"}, "prod"),
        ("--state prod --no-defer", {"DBT_DEFER": "yes"}, None),
        ("--state prod --no-defer --defer", {}, "prod"),
        ("--state prod --defer --defer-state other", {}, "other"),
        ("", {"DBT_DEFER_TO_STATE": "1", "DBT_ARTIFACT_STATE_PATH": "prod"}, "prod"),
    ],
)
def test_deferral_is_read_as_dbt_reads_it(project, arguments, env, state):
    site = locate(Command("dbt", ["build", *arguments.split()], env, project))
    assert site.deferred == (state and project / state / "manifest.json")


def test_retry_has_the_target_and_flags_of_the_run_that_it_retries(project):
    metadata = {"dbt_schema_version": "/dbt/run-results/v6.json", "generated_at": "2027-01-01T00:00:00Z"}
    results = {"metadata": metadata, "results": [], "args": {"target": "prod", "defer": True, "state": "kept"}}
    write_files(project, {"target/run_results.json": json.dumps(results)})
    site = locate(Command("dbt", ["retry", "--full-refresh"], {}, project))
    assert (site.target["host"], site.flags["full_refresh"]) == ("prod", False)
    assert site.deferred == project / "kept/manifest.json"


def test_broken_profiles_file_is_named_without_quoting_it(project):
    (project / "profiles.yml").write_text("shop:\n  password: canary: {\n")
    with pytest.raises(RunlinkError, match=r"profiles\.yml is not valid YAML at line 2\.$"):
        locate(Command("dbt", ["build"], {}, project))


def test_any_profiles_file_gives_a_namespace_or_a_clear_error(project):
    keys = st.sampled_from(["shop", "target", "outputs", "default", "type", "host", "port", "path", "account"])
    leaves = st.sampled_from(
        [None, 1, "", "postgres", "duckdb", "snowflake", "default", "{{ 1 / 0 }}", "{{", [], "a\0"]
    )
    values = st.recursive(leaves, lambda inner: st.dictionaries(keys, inner), max_leaves=8)

    @given(
        values
        | st.fixed_dictionaries(
            {
                "shop": st.fixed_dictionaries(
                    {"outputs": st.fixed_dictionaries({"default": values})}, optional={"target": leaves}
                )
            }
        )
    )
    def check(content):
        (project / "profiles.yml").write_text(json.dumps(content))
        try:
            assert namespace_of(locate(Command("dbt", ["build"], {}, project)).target, project, "shop")
        except RunlinkError as error:
            assert "profiles.yml" in str(error)

    check()


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ("--log-format json build -s test", "build"),
        ("--target test run", "run"),
        ("source freshness", "source freshness"),
        ("--version", ""),
    ],
)
def test_command_is_found_among_the_arguments(arguments, name):
    assert Command("dbt", arguments.split(), {}, Path()).name == name


def test_options_become_dbts_arguments():
    options = Options(
        Path(),
        "run",
        select=["a+", "tag:b"],
        exclude="c",
        vars={"n": 1},
        threads=4,
        full_refresh=True,
        extra_args="--empty --x 'y z'",
    )
    assert options.arguments(None) == [
        *("run", "--select", "a+", "--select", "tag:b", "--exclude", "c", "--threads", "4", "--full-refresh"),
        *("--vars", '{"n": 1}', "--empty", "--x", "y z"),
    ]


PEM = "-----BEGIN PRIVATE KEY-----\ncanary\n-----END PRIVATE KEY-----"
SNOWFLAKE = {"account": "xy1", "region": "eu-west-1", "database": "shop", "warehouse": "etl"}
IN_SNOWFLAKE = {
    "type": "snowflake",
    "account": "xy1.eu-west-1",
    "user": "me",
    "database": "shop",
    "warehouse": "etl",
    "schema": "s",
}


@pytest.mark.parametrize(
    ("connection", "expected"),
    [
        (
            Connection("postgres", "db", None, "me", "canary{{'", "shop", {"sslmode": "require"}),
            {
                "type": "postgres",
                "host": "db",
                "port": 5432,
                "user": "me",
                "password": "canary{{'",
                "dbname": "shop",
                "schema": "public",
                "sslmode": "require",
            },
        ),
        (
            Connection("redshift", "db", None, "me", "canary", "shop"),
            {
                "type": "redshift",
                "host": "db",
                "port": 5439,
                "user": "me",
                "password": "canary",
                "dbname": "shop",
                "schema": "public",
            },
        ),
        (Connection("snowflake", None, None, "me", "canary", "s", SNOWFLAKE), IN_SNOWFLAKE | {"password": "canary"}),
        (
            Connection(
                "snowflake",
                None,
                None,
                "me",
                "canary",
                "s",
                SNOWFLAKE | {"private_key_content": base64.b64encode(PEM.encode()).decode()},
            ),
            IN_SNOWFLAKE | {"private_key": PEM, "private_key_passphrase": "canary"},
        ),
        (
            Connection(
                "google_cloud_platform",
                extra={"dataset": "s", "keyfile_dict": json.dumps({"project_id": "p", "private_key": PEM})},
            ),
            {
                "type": "bigquery",
                "method": "service-account-json",
                "project": "p",
                "dataset": "s",
                "keyfile_json": {"project_id": "p", "private_key": PEM},
            },
        ),
        (
            Connection("databricks", "https://dbc/", None, "token", "canary", "s", {"http_path": "/sql/1"}),
            {"type": "databricks", "host": "dbc", "schema": "s", "http_path": "/sql/1", "token": "canary"},
        ),
    ],
)
def test_connection_becomes_a_target_whose_secrets_are_in_the_environment(connection, expected):
    target, env = target_from(connection, {})

    def rendered(settings):
        return {k: rendered(v) if isinstance(v, dict) else render(v, env, {}) for k, v in settings.items()}

    assert "canary" not in json.dumps(target)
    assert all(name.startswith("DBT_ENV_SECRET_") for name in env)
    assert rendered(target) == expected


@pytest.mark.parametrize(
    ("connection", "message"),
    [(Connection("http"), "from a 'http' connection"), (Connection("databricks", "dbc"), "no http_path or schema")],
)
def test_unfit_connection_says_what_is_lacking(connection, message):
    with pytest.raises(RunlinkError, match=message):
        target_from(connection, {})
