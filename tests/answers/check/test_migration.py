import json

import pytest

from runlink.answers.check.migration import check_sql
from runlink.core import facets
from runlink.core.errors import RunlinkError
from tests.support.cli import runlink
from tests.support.history import Story, at, entry
from tests.support.server import serving

RAW = "shop.raw.orders"


@pytest.fixture
def migrate(tmp_path, sqlite_store, monkeypatch):
    monkeypatch.chdir(tmp_path)
    story = Story()
    stage = entry("shop.core.stage", columns={name: [f"{RAW}.{name}"] for name in ("id", "amount", "note")})
    story.run("stage", at(1), [RAW], [stage], job_facets=facets.sql("select id, amount, note from raw.orders"))
    kpi = entry("shop.core.kpi", columns={"total": ["shop.core.stage.amount"]}, owner="finance", tags={"tier": 0})
    story.run("kpi", at(2), ["shop.core.stage"], [kpi])
    copy = entry("shop.core.logs", columns={"line": ["shop.raw.logs.line"]})
    story.run("logs", at(3), ["shop.raw.logs"], [copy], job_facets=facets.sql("select * from raw.logs"))
    story.save(sqlite_store)

    def run(sql, **options):
        (tmp_path / "up.sql").write_text(sql)
        return check_sql([tmp_path / "up.sql"], **options)

    return run


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("alter table raw.orders drop column amount", ["blocked drop amount kpi"]),
        ("ALTER TABLE ONLY raw.orders DROP IF EXISTS spare, ADD n int", ["passed drop spare", "passed add n"]),
        ("alter table orders drop column note", ["blocked drop note kpi"]),
        ("alter table raw.orders alter column note type text", ["passed type note"]),
        ('alter table "raw"."orders" alter amount type bigint using amount::bigint', ["blocked type amount kpi"]),
        ("alter table raw.orders rename amount to total", ["blocked rename amount kpi"]),
        ("alter table raw.orders rename to sales", ["blocked rename kpi"]),
        ("alter table `orders` change amount total int", ["blocked rename amount kpi"]),
        ("alter table orders modify column amount decimal(9, 2) not null", ["blocked type amount kpi"]),
        ("rename table raw.orders to raw.old", ["blocked rename kpi"]),
        ("drop schema raw cascade", ["blocked drop", "blocked drop kpi"]),
        ("drop table raw.logs", ["blocked drop"]),
        ("alter table raw.logs drop column line", ["passed drop line"]),
        ("update raw.orders set amount = amount * 100", ["blocked data kpi"]),
        ("revoke select on raw.orders from dbt", ["blocked revoke kpi"]),
        ("begin; set lock_timeout = '1s'; create index i on raw.orders (id); drop index j; commit;", []),
        ("alter table raw.orders add constraint c check (id > 0), alter id set not null", []),
        (
            "create table raw.t (a int); alter table raw.t drop a\n-- migrate:down\ndrop table raw.orders",
            ["passed add"],
        ),
        ("do $$ begin execute 'drop table raw.orders'; end $$;", ["blocked unreadable"]),
        ("alter table raw.orders set schema old", ["blocked unreadable"]),
    ],
)
def test_a_migration_is_followed_through_the_store(migrate, sql, expected):
    rows = ([it.status, it.what, it.column, *(name[-3:] for name in it.guarded)] for it in migrate(sql).changes)
    assert [" ".join(filter(None, row)) for row in rows] == expected


def test_what_cannot_be_read_or_found_is_named(migrate):
    verdict = migrate("-- First.\ndrop table raw.typo;\n\n-- Second.\nfrobnicate the orders;")
    assert (verdict.changes[0].name, verdict.changes[0].after) == ("up.sql, line 5", "frobnicate the orders")
    assert [it.name for it in verdict.affected] == ["raw.typo"]
    assert verdict.notes == ["The store does not know these tables, so nothing is known to read them: raw.typo."]


def test_a_column_that_the_store_does_not_know_is_named(migrate):
    verdict = migrate("alter table raw.orders add n int, drop amont; alter table raw.orders drop n, drop note")
    assert [note.partition(": ")[2] for note in verdict.notes] == [f"{RAW}.amont (did you mean amount?)."]


def test_a_file_with_nothing_in_it_does_not_pass_in_silence(migrate):
    assert migrate("-- To do.").notes[0].startswith("These files change no table")
    with pytest.raises(RunlinkError, match=r"up\.sql is empty"):
        migrate(" \n")


def test_colour_codes_from_a_terminal_are_left_out(migrate):
    (change,) = migrate("\x1b[33mALTER TABLE\x1b[0m raw.orders drop amount;\x1b[0m").changes
    assert (change.what, change.column) == ("drop", "amount")


def test_a_migration_is_approved_like_any_change(migrate, tmp_path):
    sql = "alter table raw.orders drop column amount"
    (change,) = migrate(sql).changes
    assert (change.breaks, change.needs[-1]) == (["stage"], "sign-off by finance")
    approval = {"change": change.id, "migration_plan": "Soon.", "backfill_estimate": "1 h", "signed_off_by": "finance"}
    (tmp_path / "runlink-approvals.yml").write_text(json.dumps({"approvals": [approval]}))
    assert not migrate(f"-- Why.\n{sql.upper()};").blocked
    assert migrate("alter table raw.logs alter line type int", protect=["core.logs"]).blocked


def test_the_command_asks_a_server_too(migrate, monkeypatch):
    migrate("alter table raw.orders drop column note")
    with serving() as server:
        monkeypatch.setenv("RUNLINK_STORE", server.url)
        assert migrate("alter table raw.orders drop column note").changes[0].breaks == ["stage"]
    monkeypatch.delenv("RUNLINK_STORE")
    assert "shop.raw.orders.note: dropped; still read by stage" in runlink("check", "--sql", "up.sql", code=1).stdout


def test_a_migration_without_a_store_is_refused(tmp_path, home):
    (tmp_path / "up.sql").write_text("drop table t")
    with pytest.raises(RunlinkError, match="there is no store"):
        check_sql([tmp_path / "up.sql"])
