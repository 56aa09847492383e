"""Each case is what the provider's hook does with the connection, in the settings that the dbt adapter has for it."""

import json

import pytest

from runlink.airflow.operators.dbt_task import read_connection
from runlink.core.errors import RunlinkError
from runlink.dbt.profiles import render
from runlink.dbt.running.connections import Connection, target_from

CLUSTER = "dw.c1x.eu-west-1.redshift.amazonaws.com"
SERVERLESS = "etl.123456789012.eu-west-1.redshift-serverless.amazonaws.com"


def snowflake(login="me", password="canary", **extra):
    return Connection("snowflake", None, None, login, password, "s", {"account": "a-b", "database": "d", **extra})


def bigquery(**extra):
    return Connection("google_cloud_platform", extra={"dataset": "s", "project": "p", **extra})


def databricks(login=None, password="canary", **extra):
    extra = {"http_path": "/sql/1", "schema": "s", **extra}
    return Connection("databricks", "https://dbc:443/?o=1", None, login, password, "https", extra)


def postgres(host="db", kind="postgres", login="me", **extra):
    return Connection(kind, host, None, login, None if extra.get("iam") else "canary", "shop", extra)


def settings(connection, overrides=None):
    target, env = target_from(connection, overrides or {})
    assert "canary" not in json.dumps(target)
    return {key: render(value, env, {}) for key, value in target.items()}


@pytest.mark.parametrize(
    ("connection", "expected"),
    [
        (
            snowflake("client", refresh_token="canary2"),
            {"authenticator": "oauth", "token": "canary2", "oauth_client_id": "client", "oauth_client_secret": "canary"}
            | {"user": None, "password": None},
        ),
        (snowflake(authenticator="programmatic_access_token"), {"user": "me", "token": "canary"}),
        (
            snowflake(authenticator="WORKLOAD_IDENTITY", workload_identity_provider="AWS", host="a.example"),
            {"workload_identity_provider": "AWS", "host": "a.example", "password": None},
        ),
        (snowflake(password="canary\n", private_key_file="/k.p8"), {"private_key_passphrase": "canary"}),
        (postgres(CLUSTER, "redshift", iam=True), {"method": "iam", "cluster_id": "dw", "user": "me"}),
        (
            postgres(CLUSTER, iam=True, redshift=True, **{"cluster-identifier": "other"}),
            {"type": "redshift", "cluster_id": "other", "password": None},
        ),
        (
            postgres("vpce.example", "redshift", None, iam=True, is_serverless=True, serverless_work_group="etl"),
            {"method": "iam_role", "is_serverless": True, "serverless_work_group": "etl", "cluster_id": None},
        ),
        (
            postgres(SERVERLESS, iam=True, **{"redshift-serverless": True}),
            {"type": "redshift", "port": 5439, "serverless_work_group": "etl"},
        ),
        (postgres(user="other", dbname="mart"), {"user": "other", "dbname": "mart"}),
        (bigquery(impersonation_chain=["etl@p"]), {"method": "oauth", "impersonate_service_account": "etl@p"}),
        (bigquery(scope="a, b", quota_project_id="q"), {"scopes": ["a", "b"], "quota_project": "q"}),
        (databricks(), {"host": "dbc", "schema": "s", "token": "canary"}),
        (databricks(token="canary2"), {"token": "canary2"}),
        (
            databricks("app", azure_tenant_id="t"),
            {"azure_client_id": "app", "azure_client_secret": "canary", "token": None},
        ),
        (databricks("app", service_principal_oauth=True), {"client_id": "app", "client_secret": "canary"}),
    ],
)
def test_profile_logs_in_as_the_hook_does(connection, expected):
    found = settings(connection)
    assert {key: found.get(key) for key in expected} == expected


@pytest.mark.parametrize(
    ("connection", "reason"),
    [
        (bigquery(key_secret_name="etl-key"), "key_secret_name, and dbt would use the worker's own identity"),
        (bigquery(credential_config_file="/wif.json"), "credential_config_file"),
        (bigquery(impersonation_chain="a@p, b@p"), "several accounts"),
        (snowflake(authenticator="oauth", grant_type="client_credentials"), "only from the extra refresh_token"),
        (snowflake(refresh_token="canary", token_endpoint="https://idp.example"), "token_endpoint"),
        (snowflake(authenticator="oauth", azure_conn_id="entra"), "azure_conn_id"),
        (postgres(iam=True), "iam, and its hook fetches a token"),
        (postgres(CLUSTER, "redshift", iam=True)._replace(aws=Connection("aws", extra={"role_arn": "r"})), "role_arn"),
        (databricks(password=None, use_azure_managed_identity=True), "use_azure_managed_identity"),
        (databricks("federated_k8s", None), "token federation"),
        (databricks("me"), "neither a token nor"),
        (databricks(schema=None), "no schema"),
    ],
)
def test_login_that_dbt_cannot_repeat_is_refused_with_the_reason(connection, reason):
    with pytest.raises(RunlinkError, match=reason) as refusal:
        target_from(connection, {})
    assert "canary" not in str(refusal.value)


def test_login_in_profile_args_stands_in_for_a_refused_one():
    assert settings(bigquery(key_secret_name="k"), {"keyfile": "/k.json"})["method"] == "service-account"


def test_bigquery_project_comes_from_the_key_file(tmp_path):
    (tmp_path / "key.json").write_text('{"project_id": "shop"}')
    assert settings(bigquery(project=None, key_path=str(tmp_path / "key.json")))["project"] == "shop"


def test_redshift_iam_signs_with_airflows_aws_connection(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_DW", f"redshift://me@{CLUSTER}/shop?__extra__=%7B%22iam%22%3Atrue%7D")
    assert "access_key_id" not in settings(read_connection("dw"))
    monkeypatch.setenv("AIRFLOW_CONN_AWS_DEFAULT", "aws://AKID:canary@/?region_name=eu-west-1")
    found = settings(read_connection("dw"))
    assert (found["access_key_id"], found["secret_access_key"], found["region"]) == ("AKID", "canary", "eu-west-1")


def test_options_of_postgres_reach_its_driver():
    assert target_from(postgres(options="-c role=etl"), {})[1]["PGOPTIONS"] == "-c role=etl"


@pytest.mark.parametrize(
    ("connection", "given", "ours"),
    [
        (postgres(), "database", "dbname"),
        (postgres(), "pass", "password"),
        (bigquery(), "schema", "dataset"),
        (bigquery(), "database", "project"),
        (databricks(catalog="c"), "database", "catalog"),
    ],
)
def test_profile_args_may_use_dbts_other_name_for_a_key(connection, given, ours):
    found = settings(connection, {given: "other"})
    assert (found[ours], given in found) == ("other", False)
