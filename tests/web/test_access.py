import pytest

from runlink.core import facets
from runlink.core.errors import RunlinkError
from runlink.store.reads.visibility import Right
from runlink.web.access import Access, Viewer
from tests.support.history import Story, at
from tests.support.server import app_client

OPEN_ROUTES = {"/api/v1/health"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def read(client, **options):
    return client.get("/api/v1/answers/runs", **options).status_code


def write(client, **options):
    return client.post("/api/v1/lineage/batch", json=[], **options).status_code


def test_each_token_opens_only_its_own_side(home):
    with app_client(token="w", read_token="r") as client:
        assert [read(client, headers=bearer(token)) for token in ("r", "w", "rr", "")] == [200, 401, 401, 401]
        assert [write(client, headers=bearer(token)) for token in ("w", "r", "")] == [200, 401, 401]


def test_side_with_no_token_is_closed_once_the_other_has_one(home):
    with app_client(token="w") as client:
        assert (read(client), read(client, headers=bearer("w")), write(client, headers=bearer("w"))) == (403, 403, 200)
        assert "`read_token`" in client.get("/api/v1/namespaces").json()["detail"]
    with app_client(read_token="r") as client:
        assert (write(client), write(client, headers=bearer("r")), read(client, headers=bearer("r"))) == (403, 403, 200)


def test_one_value_for_both_tokens_is_refused(home):
    with pytest.raises(RunlinkError, match="different values"):
        app_client(token="same", read_token="same")


def test_browser_is_asked_for_the_read_token_as_a_password_which_never_writes(home):
    with app_client(token="w", read_token="r") as client:
        assert client.get("/api/v1/namespaces").headers["WWW-Authenticate"].startswith("Basic")
        assert read(client, auth=("anyone", "r")) == 200
        assert write(client, auth=("anyone", "w")) == 401
        assert read(client, headers={"Authorization": b"Basic \xff="}) == 401


def test_every_api_route_but_health_needs_a_token(home):
    with app_client(token="w", read_token="r") as client:
        paths = client.get("/openapi.json").json()["paths"]
        statuses = {
            (path, method): client.request(method, path).status_code for path in paths for method in paths[path]
        }
    assert len(statuses) > 25
    assert {path for (path, _), status in statuses.items() if status != 401} == OPEN_ROUTES


def test_another_host_name_is_refused(home):
    with app_client() as client:
        assert read(client, headers={"Host": "LOCALHOST:5000"}) == 200
        assert read(client, headers={"Host": "localhost.example.com"}) == 400


def test_another_sites_page_cannot_post_to_an_open_server(home):
    with app_client() as client:
        origins = ["https://example.com", "http://localhost:8080", "null", "http://localhost"]
        assert [write(client, headers={"Origin": origin}) for origin in origins] == [403, 403, 403, 200]
        assert write(client) == 200


def test_viewer_gets_no_run_sql_or_error_of_a_dag_they_may_not_read(sqlite_store):
    story = Story()
    story.dag("open", at(1))
    secret = story.dag("secret", at(1))
    sql = facets.sql("select canary")
    task = story.run(
        "secret.load", at(1), ["a"], ["b"], parent=secret, job_facets=sql, run_facets=facets.error("canary")
    )
    story.save(sqlite_store)
    dataset = "namespaces/postgres%3A%2F%2Fdb%3A5432/datasets/b"
    paths = ["answers/runs", "jobs", "lineage?nodeId=dataset:postgres://db:5432:b", dataset, f"{dataset}/versions"]
    paths += [
        "answers/health",
        "answers/backfill?dataset=a&since=2026-01-01",
    ]
    paths += [f"answers/{name}?dataset=b" for name in ("why", "health", "upstream")]
    hidden = [f"jobs/runs/{task.run.run_id}", f"answers/show?run_id={task.run.run_id}", "export", "events/lineage"]
    hidden += ["lineage?nodeId=job:default:secret.load", "namespaces/default/jobs/secret.load/runs"]

    with app_client(
        Access(lambda: Viewer("ann", lambda dag: Right.ALL if dag == "open" else Right.NONE), lambda: None)
    ) as client:
        shown = [client.get(f"/api/v1/{path}").raise_for_status().text for path in paths]
        assert [client.get(f"/api/v1/{path}").status_code for path in hidden] == [404, 404, 403, 403, 404, 404]
    assert '"open"' in shown[0]
    assert not [text for text in shown if "canary" in text or "secret" in text or task.run.run_id in text]
