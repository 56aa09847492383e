import json

from runlink.dbt.artifacts import read_manifest
from runlink.dbt.masking.secrets import Secrets


def scrubbed(artifact, env=None, variables=None, target=None):
    return json.loads(Secrets(env or {}, variables or {}, target or {}).scrub(json.dumps(artifact).encode()))


def test_secret_is_found_by_its_value_wherever_it_was_rendered():
    secrets = {
        "env": {"DBT_ENV_SECRET_X": 'can"ary-1'},
        "variables": {"api_key": "canäry-2"},
        "target": {"pass": 123456},
    }
    nodes = {str(n): {"compiled_code": f"call({text})"} for n, text in enumerate(['can"ary-1', "canäry-2", 123456])}
    assert scrubbed({"nodes": nodes}, **secrets) == {"nodes": {key: {"compiled_code": "call(***)"} for key in nodes}}


def test_secret_in_a_result_is_found_by_its_place():
    result = {"adapter_response": {"password": "canary"}, "message": "Cannot open s3://me:canary@bucket"}
    assert scrubbed({"results": [result]})["results"] == [
        {"adapter_response": {"password": "***"}, "message": "Cannot open s3://***@bucket"}
    ]


def test_what_the_author_wrote_stays():
    node = {"meta": {"token": "ETH"}, "raw_code": "where token = 'ETH' or kind = 'password'"}
    assert scrubbed({"nodes": {"n": node}}, target={"password": "password"}) == {"nodes": {"n": node}}


def test_password_that_equals_a_public_name_does_not_garble_the_artifact():
    artifact = {"metadata": {"adapter_type": "postgres"}, "nodes": {"n": {"compiled_code": "from postgres.s.t"}}}
    assert scrubbed(artifact, target={"user": "postgres", "password": "postgres"}) == artifact


def test_values_of_vars_are_dropped():
    results = {"args": {"which": "build", "vars": {"day": "canary"}, "invocation_command": "dbt --vars canary"}}
    assert scrubbed(results) == {"args": {"which": "build", "vars": {"day": "***"}}}


def test_real_manifest_keeps_its_graph_and_its_sql(corpus, tmp_path):
    path = corpus / "dbt/zendesk_bigquery_v12/manifest.json"
    (tmp_path / "manifest.json").write_bytes(Secrets({}, {}, {}).scrub(path.read_bytes()))
    assert read_manifest(tmp_path / "manifest.json").all_nodes() == read_manifest(path).all_nodes()
