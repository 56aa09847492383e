import json
import socketserver
import threading
from email import message_from_bytes, policy
from fnmatch import fnmatch

import pytest
import requests
from apprise.plugins import opsgenie, pagerduty, slack

from runlink.alerts import alerts
from runlink.alerts.channels import Channels
from runlink.alerts.schedule import Passes
from runlink.answers.backfill import backfill
from runlink.answers.incidents import incidents
from runlink.core import facets
from runlink.core.checks import Check
from runlink.core.errors import RunlinkError
from runlink.core.events import Run
from runlink.core.settings import load_settings
from runlink.store.alerts import AlertLog
from tests.quality.figures.test_judge import DISCOUNT, HALF
from tests.support.cli import runlink
from tests.support.history import Story, at, entry, reading
from tests.support.incident import BAD, BROKEN_STG, Shop
from tests.support.measured import MeasuredShop
from tests.support.receiver import running_receiver

CATALOG = """
owners:
  finance: {notify: [{env: FINANCE_URL}]}
  analytics: {notify: [{env: ANALYTICS_URL}]}
datasets:
  - {match: revenue, sla: {ready_by: "0 10 * * *"}}
  - {match: orders, sla: {ready_by: "0 11 * * *"}}
"""


@pytest.fixture
def receiver(home, monkeypatch):
    home.mkdir(exist_ok=True)
    (home / "catalog.yml").write_text(CATALOG)
    with running_receiver() as running:
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        for name in ("FINANCE_URL", "ANALYTICS_URL"):
            monkeypatch.setenv(name, running.url("finance"))
        yield running


def send(store, story, when, **options):
    story.save(store)
    settings = load_settings()
    return alerts(settings, Channels(settings.home), when, **options)


def titles(receiver):
    return [(channel, body["title"]) for channel, body in receiver.take()]


def broken_shop():
    shop = Shop()
    shop.night("failed", sha=BAD, sql={"stg": BROKEN_STG})
    return shop


def test_a_cause_is_told_once_with_its_suspect_and_reach_and_then_its_recovery(store, receiver):
    shop = broken_shop()
    send(store, shop, at(5, days=3))
    ((channel, message),) = receiver.take()
    assert (channel, message["title"], message["type"]) == ("finance", "revenue is bad", "failure")
    assert "Top suspect: stg: SQL of net changed in commit bbbbbbb" in message["message"]
    assert "Also affects 2 datasets: dashboard (dashboard), orders." in message["message"]

    shop.night("failed", sha=BAD, sql={"stg": BROKEN_STG})
    # Its deadline passes; a new version awaits its check; and that fails too.
    for when in (at(12, days=3), at(3, days=4), at(12, days=4)):
        assert send(store, shop, when) == []
    shop.night()
    for _ in range(2):
        send(store, shop, at(5, days=5))
    ((channel, message),) = receiver.take()
    assert (channel, message["title"]) == ("finance", "Recovered: revenue is bad")
    assert "Changed since: stg: SQL of net changed in commit aaaaaaa (was bbbbbbb)." in message["message"]


def test_deadlines_that_are_missed_for_one_reason_make_one_message(sqlite_store, receiver):
    shop = Shop()
    shop.night(None, ends={"stg": "failed", "orders": "skipped", "revenue": "skipped"})
    (notice,) = send(sqlite_store, shop, at(10, days=3, minutes=1))
    assert notice.title == "revenue missed its deadline"
    assert "Top suspect: stg: its run failed: disk full" in notice.body
    assert send(sqlite_store, shop, at(11, days=3, minutes=1)) == []
    shop.run("stg", at(12, days=3), ["raw"], ["stg"])
    assert send(sqlite_store, shop, at(13, days=3)) == []


def test_late_data_that_then_comes_wrong_is_told_again(sqlite_store, receiver):
    story, revenue = Story(), entry("revenue", owner="finance", tags={"tier": 0})
    story.run("build", at(1), [], [revenue])
    send(sqlite_store, story, at(11, days=1))
    story.run("build", at(12, days=1), [], [revenue])
    story.check("revenue", at(12, days=1, minutes=5), "failed")
    for hour in (13, 14):
        send(sqlite_store, story, at(hour, days=1))
    assert [title for _, title in titles(receiver)] == ["revenue missed its deadline", "revenue is bad"]


def test_a_table_that_stays_late_does_not_hide_the_next_fault(sqlite_store, receiver):
    story, revenue = Story(), entry("revenue", owner="finance", tags={"tier": 0})
    story.run("copy", at(0), ["revenue"], [entry("orders", owner="finance")])
    for day, outcome in enumerate(["passed", "failed", "passed", "failed"]):
        story.run("build", at(1, days=day), [], [revenue])
        story.check("revenue", at(2, days=day), outcome)
        send(sqlite_store, story, at(12, days=day))
    assert [title for _, title in titles(receiver)] == ["revenue is bad"] * 2


def test_a_job_that_never_starts_is_told_with_its_dashboards(sqlite_store, receiver):
    (notice,) = send(sqlite_store, Shop(), at(10, days=3, minutes=1))
    assert "Top suspect: raw: not written since 2026-03-04 01:01 UTC" in notice.body
    assert "dashboard (dashboard)" in notice.body


def test_only_the_destination_that_failed_is_tried_again(sqlite_store, receiver, monkeypatch):
    monkeypatch.setenv("ANALYTICS_URL", receiver.url("analytics"))
    shop, receiver.refusing = broken_shop(), {"analytics"}
    notices = send(sqlite_store, shop, at(5, days=3))
    assert [(it.to, it.status) for it in notices] == [("env:FINANCE_URL", "sent"), ("env:ANALYTICS_URL", "failed")]
    receiver.refusing = set()
    send(sqlite_store, shop, at(6, days=3))
    assert [channel for channel, _ in titles(receiver)] == ["finance", "analytics"]


def test_a_breaking_schema_change_goes_to_those_who_read_the_column(store, receiver):
    columns = {"id": "int", "gross": "numeric", "discount": "numeric"}
    shop = Shop()
    shop.night(columns=columns | {"note": "text", "new": "int"})
    assert send(store, shop, at(5, days=3)) == []
    shop.night(columns={"id": "bigint", "gross": "numeric", "note": "text", "new": "int"})
    (notice,) = send(store, shop, at(5, days=4))
    assert (notice.title, notice.to) == ("raw broke discount", "env:FINANCE_URL")
    assert "revenue (tier 0)" in notice.body
    assert "customers" not in notice.body
    assert send(store, shop, at(6, days=4)) == []
    shop.night(columns=columns | {"note": "text", "new": "int"})
    assert [it.kind for it in send(store, shop, at(5, days=5))] == ["recovery"]


def test_a_source_that_nothing_writes_can_break_too(sqlite_store, receiver, home):
    (home / "catalog.yml").write_text(CATALOG.partition("datasets:")[0])
    story = Story()
    story.run("copy", at(1), ["source"], [entry("copy", owner="finance")])
    story.describe("source", at(0), schema={"id": "int", "price": "numeric"})
    story.describe("source", at(2), schema={"id": "int", "price": "text"})
    assert "changed price from numeric to text" in send(sqlite_store, story, at(3))[0].body
    assert send(sqlite_store, story, at(days=9)) == []


@pytest.mark.parametrize(("second_writer", "told"), [("load", ["source broke price"]), ("profiler", [])])
def test_a_column_that_comes_and_goes_is_a_break_unless_two_tools_take_turns(
    sqlite_store, receiver, home, second_writer, told
):
    (home / "catalog.yml").write_text(CATALOG.partition("datasets:")[0])
    story = Story()
    story.run("load", at(1), [], [entry("source", schema={"id": "int"})])
    story.run(second_writer, at(2), [], [entry("source", schema={"id": "int", "price": "int"})])
    story.run("copy", at(3), ["source"], [entry("copy", owner="finance", columns={"price": ["source.price"]})])
    story.run("load", at(4), [], [entry("source", schema={"id": "int"})])
    assert [notice.title for notice in send(sqlite_store, story, at(5))] == told


def test_a_break_whose_readers_have_no_owner_goes_to_the_default(sqlite_store, receiver, home, monkeypatch):
    (home / "catalog.yml").unlink()
    story = Story()
    story.run("copy", at(1), ["source"], ["copy"])
    story.describe("source", at(0), schema={"id": "int", "price": "numeric"})
    story.describe("source", at(2), schema={"id": "int"})
    assert send(sqlite_store, story, at(3)) == []
    monkeypatch.setenv("RUNLINK_ALERT_URL", receiver.url("all"))
    send(sqlite_store, story, at(3))
    assert titles(receiver) == [("all", "source broke price")]


def test_a_second_pass_at_the_same_time_and_a_dry_run_send_nothing(store, receiver):
    shop = broken_shop()
    with AlertLog(store).lease():
        assert send(store, shop, at(5, days=3)) == []
    assert [it.status for it in send(store, shop, at(5, days=3), dry_run=True)] == ["planned"]
    assert receiver.take() == []
    assert [it.status for it in send(store, shop, at(5, days=3))] == ["sent"]


def test_the_command_fails_until_there_is_somewhere_to_send_and_never_prints_the_url(
    sqlite_store, receiver, home, monkeypatch
):
    (home / "catalog.yml").unlink()
    broken_shop().save(sqlite_store)
    assert "set RUNLINK_ALERT_URL" in runlink("alert", code=1).stdout
    monkeypatch.setenv("RUNLINK_ALERT_URL", f"json://user:canary@{receiver.address}/all nonsense://canary")
    done = runlink("alert", "--json", code=1)
    assert [it["status"] for it in json.loads(done.stdout)] == ["sent", "failed"]
    assert "canary" not in done.stdout + done.stderr
    assert titles(receiver) == [("all", "revenue is bad")]


def test_a_host_with_no_store_starts_none(home):
    with pytest.raises(RunlinkError, match="no store on this host"):
        alerts(load_settings(), Channels(home))
    assert not (home / "lineage.db").exists()


def test_pagers_close_on_recovery_and_slack_gets_names_as_text(sqlite_store, receiver, home, monkeypatch):
    base = f"http://{receiver.address}"
    monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", f"{base}/pagerduty")
    monkeypatch.setitem(opsgenie.OPSGENIE_API_LOOKUP, "us", f"{base}/opsgenie")
    monkeypatch.setattr(slack.NotifySlack, "webhook_url", f"{base}/slack")

    monkeypatch.setenv("FINANCE_URL", "pagerduty://key@api,opsgenie://key, slack://T1/B1/token")
    story, table = Story(), entry("<!channel>", owner="finance", tags={"tier": 0})
    story.run("load", at(1), [], [table])
    story.check("<!channel>", at(2), "failed")
    story.run("load", at(4), [], [table])
    story.check("<!channel>", at(5), "passed")
    send(sqlite_store, story, at(3))
    send(sqlite_store, story, at(9))
    got = receiver.take()
    opened, closed = (body for channel, body in got if channel == "pagerduty")
    assert (opened["event_action"], closed["event_action"]) == ("trigger", "resolve")
    assert opened["dedup_key"] == closed["dedup_key"]
    assert ["/close" in channel for channel, _ in got if channel.startswith("opsgenie")] == [False, True]
    chat = json.dumps([body for channel, body in got if channel.startswith("slack")])
    assert "!channel" in chat
    assert "<!channel" not in chat


def test_teams_gets_a_card(sqlite_store, receiver, monkeypatch):
    post = requests.post  # Apprise knows Teams only over TLS, which the receiver does not speak.
    monkeypatch.setattr(requests, "post", lambda url, **options: post(url.replace("https:", "http:"), **options))
    monkeypatch.setenv("FINANCE_URL", f"workflows://{receiver.address}/flow1/signature?pa=yes")
    story = Story()
    story.run("load", at(1), [], [entry("[a](b)", owner="finance", tags={"tier": 0})])
    story.check("[a](b)", at(2), "failed")
    send(sqlite_store, story, at(3))
    (card,) = (
        body["attachments"][0]["content"] for channel, body in receiver.take() if "direct/workflows/flow1" in channel
    )
    texts = [block["text"] for block in card["body"] if "text" in block]
    assert (card["type"], len(texts)) == ("AdaptiveCard", 2)
    assert "is bad" in texts[0]
    assert not any("[a](b)" in text for text in texts), texts


@pytest.mark.parametrize(
    ("sla", "title"), [("ready_by: '0 1 * * *'", "missed its deadline"), ("max_age: 20h", "is stale")]
)
def test_a_dataset_that_is_not_built_yet_is_told_only_once_it_has_had_its_time(
    sqlite_store, receiver, home, sla, title
):
    (home / "catalog.yml").write_text(f"{CATALOG}  - {{match: forecast, owner: finance, sla: {{{sla}}}}}")
    shop = Shop()
    assert [send(sqlite_store, shop, at(hour, days=2)) for hour in (5, 23)] == [[], []]
    send(sqlite_store, shop, at(2, days=3))
    assert titles(receiver) == [("finance", f"forecast {title}")]


def test_another_check_that_fails_on_a_failing_table_is_told_each_time_that_it_begins_to(sqlite_store, receiver):
    story, revenue = Story(), entry("revenue", owner="finance", tags={"tier": 0})
    for day, outcome in enumerate(["passed", "failed", "failed", "skipped", "failed", "passed", "failed"]):
        story.run("build", at(1, days=day), [], [revenue])
        story.check("revenue", at(2, days=day), "failed")
        send(sqlite_store, story, at(3, days=day))
        story.check("revenue", at(4, days=day), Check("unique", outcome, actual=f"{day} rows"), job="audit")
        send(sqlite_store, story, at(5, days=day))
    first, *more = ((body["title"], body["message"].splitlines()[0]) for _, body in receiver.take())
    assert first[0] == "revenue is bad"
    assert more == [("revenue fails another check", f"revenue: unique failed: got {n} rows.") for n in (1, 6)]


def test_the_checks_of_one_build_and_those_that_fail_downstream_make_one_message(sqlite_store, receiver):
    story = Story()
    story.run("load", at(1), [], ["raw"])
    story.run("build", at(2), ["raw"], [entry("revenue", owner="finance", tags={"tier": 0})])
    for minute, name, check in [(0, "raw", "not_null"), (2, "raw", "unique"), (90, "revenue", "unique")]:
        story.check(name, at(3, minutes=minute), Check(check, "failed"))
        send(sqlite_store, story, at(3, minutes=minute + 1))
    assert titles(receiver) == [("finance", "revenue was built from bad data")]


@pytest.mark.parametrize(
    ("ending", "told"),
    [("succeeded", []), ("failed", ["revenue failed to build"]), ("stopped", ["revenue failed to build"])],
)
@pytest.mark.parametrize("partial", [False, True])
def test_a_failed_try_is_told_only_when_no_retry_is_to_come(sqlite_store, receiver, ending, told, partial):
    story, revenue = Story(), entry("revenue", owner="finance", tags={"tier": 0})
    story.run("revenue", at(0), [], [revenue])
    dag = story.run("shop", at(1), outcome=None, run_facets=facets.custom("runlink_airflow", dagId="shop"))

    def attempt(hour, outcome, **more):
        about = facets.custom("runlink_airflow", dagId="shop", taskId="build", **more)
        task = story.run("shop.build", at(hour), outcome=outcome, parent=dag, run_facets=about)
        story.run(
            "revenue", at(hour), [], [revenue], outcome=outcome, parent=task, partial=partial and outcome == "failed"
        )

    attempt(1, "failed", retriesOnFailure=True)
    assert send(sqlite_store, story, at(2)) == []
    if ending == "stopped":
        story.events.append(Run(dag).closed(at(3), "failed"))
    else:
        attempt(3, ending)
    assert [it.title for it in send(sqlite_store, story, at(4))] == (["revenue is bad"] if told and partial else told)


class _Mailbox(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                self.server.mail = b"".join(iter(self.rfile.readline, b".\r\n"))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


def test_an_alert_arrives_by_mail(sqlite_store, receiver, monkeypatch):
    with socketserver.TCPServer(("127.0.0.1", 0), _Mailbox) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"mailto://127.0.0.1:{server.server_address[1]}?from=runlink@example.com&to=finance@example.com"
        monkeypatch.setenv("FINANCE_URL", f"{url}&smtp=127.0.0.1")
        assert {it.status for it in send(sqlite_store, broken_shop(), at(5, days=3))} == {"sent"}
    assert message_from_bytes(server.mail, policy=policy.default)["Subject"] == "revenue is bad"


def test_an_owner_who_cannot_be_told_is_named_without_failing_the_pass(
    sqlite_store, receiver, home, monkeypatch, caplog
):
    (home / "catalog.yml").write_text("owners: {finance: {notify: [{env: FINANCE_URL}]}}")
    shop, when = broken_shop(), at(5, days=3)
    assert [it.status for it in send(sqlite_store, shop, when)] == ["sent"]
    assert "analytics will not be told" in caplog.text
    assert "not sent to analytics: revenue is bad" in runlink("alert", "--dry-run").stdout
    monkeypatch.setenv("RUNLINK_ALERT_URL", receiver.url("all"))
    assert [(it.to, it.status) for it in send(sqlite_store, shop, when, dry_run=True)] == [("default", "planned")]


def test_a_dry_run_says_why_an_open_incident_is_not_told(sqlite_store, receiver, home):
    (home / "catalog.yml").unlink()
    MeasuredShop().build(HALF).save(sqlite_store)
    heading, reason = runlink("alert", "--dry-run").stdout.splitlines()
    assert (heading[:28], heading[-9:]) == ("not sent to anyone: incident", "of orders")
    assert "give a dataset `tier: 0`, or an owner `notify_unusual: true`" in reason


def test_a_table_that_nothing_measures_is_not_said_to_have_unusual_figures(sqlite_store, receiver, home):
    (home / "catalog.yml").write_text(CATALOG.partition("datasets:")[0])
    shop = MeasuredShop().build(HALF)
    shop.run("publish", at(1, days=4), ["revenue"], [entry("report", owner="finance", tags={"tier": 0})])
    (notice,) = send(sqlite_store, shop, at(2, days=4))
    assert (notice.title, notice.body[:11]) == ("report was built from unusual data", "orders has ")


def test_recovery_waits_until_the_failed_check_has_passed(sqlite_store, receiver):
    shop = broken_shop()
    send(sqlite_store, shop, at(5, days=3))
    shop.night(None)
    assert send(sqlite_store, shop, at(5, days=4)) == []
    shop.check_revenue("passed", day=4)
    assert [it.kind for it in send(sqlite_store, shop, at(6, days=4))] == ["recovery"]


def test_a_failed_build_above_tier_0_is_told_and_is_over_when_new_data_gets_there(sqlite_store, receiver, home):
    (home / "catalog.yml").write_text(CATALOG.partition("datasets:")[0])
    shop = Shop()
    shop.night(None, ends={"customers": "failed"})
    assert send(sqlite_store, shop, at(9, days=3)) == []
    shop.night(None, ends={"stg": "failed", "orders": None, "revenue": None})
    assert [it.title for it in send(sqlite_store, shop, at(9, days=4))] == ["revenue is held up by a failed build"]
    shop.run("stg", at(10, days=4), ["raw"], ["stg"])
    assert send(sqlite_store, shop, at(11, days=4)) == []
    shop.night()
    assert [it.kind for it in send(sqlite_store, shop, at(9, days=5))] == ["recovery"]


def test_a_build_that_fails_before_it_names_any_table_is_told_for_those_it_last_built(store, receiver, home):
    (home / "catalog.yml").write_text(CATALOG.partition("datasets:")[0])
    story, told = Story(), []
    for day, outcome in enumerate(["succeeded", "failed", "failed", "succeeded"]):
        about = facets.custom("runlink_airflow", dagId="shop", taskId="build", logicalDate=at(days=day).isoformat())
        task = story.run("shop.build", at(1, days=day), outcome=outcome, run_facets=about)
        build = story.run("dbt", at(1, days=day), outcome=outcome, parent=task)
        if outcome == "succeeded":
            story.run("stg", at(1, days=day), ["raw"], ["stg"], parent=build)
            story.run(
                "sum", at(2, days=day), ["stg"], [entry("revenue", owner="finance", tags={"tier": 0})], parent=build
            )
        told.append([it.title for it in send(store, story, at(5, days=day))])
    assert told == [[], ["revenue failed to build"], [], ["Recovered: revenue failed to build"]]
    with reading(store) as history:
        (found,) = incidents(history, ended=True, at=at(days=4))
        (command,) = backfill(history, found.id, at=at(5, days=2)).commands
    assert (found.name, found.began, found.count, found.state) == ("stg", at(1, days=1, minutes=1), 2, "ended")
    assert command.startswith("airflow tasks clear shop --start-date 2026-03-04")


def test_tier_0_that_is_skipped_for_a_failed_check_is_told(sqlite_store, receiver):
    shop = Shop()
    shop.night(None, ends=dict.fromkeys(["orders", "customers", "revenue"], "skipped"))
    shop.check("stg", at(2, days=3, minutes=5), "failed")
    (notice,) = send(sqlite_store, shop, at(9, days=3))
    assert (notice.title, notice.body[:24]) == ("revenue is held up by a failed build", "stg: not_null(id) failed")


def test_a_second_cause_is_told_and_recovers_while_the_first_stays(sqlite_store, receiver, home):
    (home / "catalog.yml").write_text(CATALOG.partition("datasets:")[0])
    story, revenue = Story(), entry("revenue", owner="finance", tags={"tier": 0})
    for day, outcome in enumerate(["passed", "failed", "passed"]):
        story.run("load", at(1, days=day), [], ["noisy", "raw"])
        story.check("noisy", at(2, days=day), "failed")
        story.check("raw", at(2, days=day), outcome)
        story.run("build", at(3, days=day), ["noisy", "raw"], [revenue])
        send(sqlite_store, story, at(5, days=day))
    bodies = [body for _, body in receiver.take()]
    told = [(body["type"], body["message"].partition(":")[0]) for body in bodies]
    assert told == [("failure", "noisy"), ("failure", "raw"), ("success", "raw")]
    assert fnmatch(bodies[-1]["message"], "*\nStill open for the same data: incident *, in noisy.*")


def test_a_recovery_of_figures_names_the_commit_that_put_them_right(sqlite_store, receiver, home):
    (home / "catalog.yml").write_text(CATALOG.partition("  - ")[0] + "  - {match: revenue, owner: finance, tier: 0}")
    shop = MeasuredShop().build(edits=[DISCOUNT], sha=BAD)
    send(sqlite_store, shop, at(5, days=4))
    (notice,) = send(sqlite_store, shop.build(sha="c" * 40), at(5, days=5))
    assert fnmatch(notice.body, "*\nChanged since: stg: SQL * commit ccccccc*; that put its figures right.*")


@pytest.mark.parametrize(
    ("more", "tier", "told"), [("", 1, []), ("", 0, ["revenue"]), (", notify_unusual: true", 1, ["revenue"])]
)
def test_unusual_figures_are_told_for_tier_0_or_on_request_and_miss_no_deadline(
    sqlite_store, receiver, home, monkeypatch, more, tier, told
):
    (home / "catalog.yml").write_text(
        f"owners: {{finance: {{notify: [{{env: FINANCE_URL}}]{more}}}}}\n"
        f"datasets: [{{match: revenue, owner: finance, tier: {tier}, sla: {{ready_by: '0 6 * * *'}}}}]"
    )
    monkeypatch.setenv("RUNLINK_PAGES_URL", "https://lineage.example.com/")
    notices = send(sqlite_store, MeasuredShop().build(HALF), at(7, days=4))
    assert [(it.to, it.title) for it in notices] == [("env:FINANCE_URL", f"{it} has unusual figures") for it in told]
    assert all("\nhttps://lineage.example.com/incident?id=" in it.body for it in notices)


@pytest.mark.parametrize("sla", ["ready_by: '5 2 * * *'", "max_age: 65m"])
def test_the_scheduler_passes_over_an_idle_store_until_a_deadline_or_a_late_event(
    sqlite_store, receiver, home, monkeypatch, sla
):
    (home / "catalog.yml").write_text(f"datasets: [{{match: orders, sla: {{{sla}}}}}]")
    monkeypatch.setenv("RUNLINK_ALERT_URL", receiver.url("all"))
    story, made = Story(), []
    story.run("build", at(1), writes=["orders"])
    story.save(sqlite_store)
    passes = Passes(load_settings(), receiver.url)
    monkeypatch.setattr(
        "runlink.alerts.schedule.alerts",
        lambda *it, **more: made.append(minute) or alerts(*it, at(2, minutes=minute), **more),
    )
    monkeypatch.setattr("runlink.alerts.schedule.now", lambda: at(2, minutes=minute))
    for minute in (0, 1, 2, 3, 4, 7, 8, 16, 18):
        if minute == 3:
            story.check("orders", at(0), "passed")
            story.save(sqlite_store)
        passes.step()
    assert made == [0, 3, 7, 18]


def test_the_scheduler_tries_again_what_it_could_not_deliver(sqlite_store, receiver, home):
    (home / "catalog.yml").write_text("owners: {finance: {notify: [{conn: chat}]}}")
    broken_shop().save(sqlite_store)
    known = {}

    def read_connection(conn_id):
        if conn_id not in known:
            raise RunlinkError("No such connection.")
        return known[conn_id]

    passes = Passes(load_settings(), read_connection)
    passes.step()
    known["chat"] = receiver.url("chat")
    passes.step()
    assert titles(receiver) == [("chat", "revenue is bad")]


def test_the_scheduler_and_the_operator_do_not_both_tell(sqlite_store, receiver, home):
    (home / "catalog.yml").write_text("owners: {finance: {notify: [{conn: chat}]}}")
    broken_shop().save(sqlite_store)
    asked, settings = [], load_settings()
    passes = Passes(settings, lambda conn_id: asked.append(conn_id) or receiver.url(conn_id))
    assert [passes.step() < 60 for _ in range(2)] == [True, True]
    assert alerts(settings, Channels(home, receiver.url)) == []
    assert (titles(receiver), set(asked)) == ([("chat", "revenue is bad")], {"chat"})
