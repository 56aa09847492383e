"""The gate on edits to hooks that act on other tables."""

import pytest

from runlink.answers.check.gate import check
from tests.support.manifests import write_target

MODELS = {
    "stage": "select id, clean(amount) as amount from {raw_t}",
    "mart": {"sql": "select id, amount from {stage}", "config": {"meta": {"tier": 0}}},
    "scratch": {"sql": "select id from {stage}", "schema": "analytics_tmp", "config": {"schema": "tmp"}},
    "runs": {"sql": "select 1 as id", "package_name": "audit"},
}
SHARE = "grant select on all tables in schema {{ target.schema }} to bi"
PURGE = "delete from {{ ref('stage') }} where age > 90"
IN_PRODUCTION = "{% if target.name == 'prod' %} {{ tidy() }} {% endif %}"


@pytest.fixture
def blocked(tmp_path, home):
    """What is blocked, and where, given each side's hooks, the body of its macro `tidy`, and its variables."""

    def run(before, after, macros=("", ""), package="shop", variables=("{}", "{}")):
        for side, hooks, macro, values in zip(("base", "head"), (before, after), macros, variables, strict=True):
            nodes = {
                f"hook{at}": {"unique_id": f"operation.shop.shop-on-run-end-{at}", "sql": sql, "compiled_code": None}
                for at, sql in enumerate(hooks)
            }
            tidy = {f"macro.{package}.tidy": {"macro_sql": f"{{% macro tidy(t) %}} {macro} {{% endmacro %}}"}}
            write_target(tmp_path / side / "target", MODELS | nodes, macros=tidy)
            (tmp_path / side / "dbt_project.yml").write_text(f"vars: {values}")
        changes = check(tmp_path / "base/target", tmp_path / "head/target").changes
        return sorted(f"{it.what} {it.name.rpartition('.')[2]}" for it in changes if it.status == "blocked")

    return run


@pytest.mark.parametrize(
    ("hook", "expected"),
    [
        ("REVOKE select ON TABLE prod.core.mart FROM bi", ["revoke mart"]),
        ("revoke select on {{ ref('scratch') }} from bi", []),
        ("revoke usage on schema core from bi", ["revoke mart", "revoke stage"]),
        ("revoke usage on schema {{ target.schema }}_tmp from bi", []),
        (
            "{% for s in schemas %} revoke usage on schema {{ s }} from bi; {% endfor %}",
            ["revoke mart", "revoke stage"],
        ),
        ("revoke role reader from user bi", ["revoke mart", "revoke stage"]),
        (SHARE, ["grant mart"]),
        ("grant select on {{ ref('stage') }} to bi", []),
        ("grant usage on schema {{ target.schema }} to bi", []),
        (PURGE, ["hook stage"]),
        ("update {{ source('raw', 'raw_t') }} set amount = 0", ["hook raw_t"]),
        ('truncate table scratch, "db"."core"."mart"', ["hook mart"]),
        ("{% do run_query('drop view if exists ' ~ ref('stage')) %}", ["hook stage"]),
        ("{% for t in ['stage'] %} delete from {{ ref(t) }}; {% endfor %}", ["hook stage"]),
        ("{% for t in ['scratch'] %} delete from {{ ref(t) }}; {% endfor %}", []),
        ("alter table mart drop column amount", ["hook mart"]),
        ("{% if var('env', 'dev') == 'prod' %} truncate mart {% endif %}", ["hook mart"]),
        ("{% if load_relation(ref('mart')) is none %} truncate stage {% endif %}", ["hook stage"]),
        ("{% do adapter.drop_relation(ref('mart')) %}", ["hook mart"]),
        ("set timezone = 'Asia/Tokyo'", ["hook mart", "hook stage"]),
        (
            "alter default privileges in schema analytics revoke select on tables from bi",
            ["revoke mart", "revoke stage"],
        ),
        ("create schema if not exists audit; create table if not exists audit.log (n int)", []),
        ("alter table mart add primary key (id)", []),
        ("create or replace function core.clean(x int) as x + 1", ["hook stage"]),
        ("create or replace function core.other(x int) as x + 1", []),
        ("insert into audit.log select count(*) from {{ ref('mart') }}", []),
        ("{% for r in results %} insert into {{ log }} select count(*) from {{ ref('mart') }}; {% endfor %}", []),
        ("drop schema if exists sandbox", []),
        ("analyze {{ ref('mart') }} -- Then delete from mart.", []),
        ("{{ log('About to delete from mart') }}", []),
    ],
)
def test_a_new_hook_changes_the_tables_that_it_acts_on(blocked, hook, expected):
    assert blocked([], [hook]) == expected


def test_removing_a_grant_revokes_it(blocked):
    assert blocked([SHARE], []) == ["revoke mart", "revoke stage"]


def test_hooks_can_be_restyled_reordered_and_added_to(blocked):
    assert blocked([SHARE, PURGE], ["vacuum", f"analyze; {PURGE.replace('{{', '{{-')};", SHARE]) == []


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (PURGE.replace("90", "9"), ["hook stage"]),
        (f"{{% if false %}} analyze; {PURGE} {{% endif %}}", ["hook stage"]),
        (f"analyze; {PURGE}; {{% if x %}} delete from scratch; {{% endif %}}", []),
    ],
)
def test_an_edit_to_a_macro_counts_though_dbt_did_not_run_it(blocked, after, expected):
    assert blocked([IN_PRODUCTION], [IN_PRODUCTION], (PURGE, after)) == expected


@pytest.mark.parametrize(("table", "expected"), [("stage", ["hook stage"]), ("scratch", [])])
def test_a_macro_acts_on_the_table_that_it_is_given(blocked, table, expected):
    assert blocked([], [f"{{{{ tidy(ref('{table}')) }}}}"], ["truncate {{ t }}"] * 2) == expected


@pytest.mark.parametrize(("package", "expected"), [("shop", ["hook mart", "hook stage"]), ("audit", [])])
def test_a_loop_over_tables_reaches_all_unless_it_is_a_packages_housekeeping(blocked, package, expected):
    loop = "{% for old in find() %} drop table {{ old }}; {% endfor %}"
    assert blocked([], [f"{{{{ {package}.tidy() }}}}"], [loop] * 2, package) == expected


@pytest.mark.parametrize(("after", "expected"), [("{days: 9}", ["hook stage"]), ("{days: 90, other: 1}", [])])
def test_a_changed_variable_edits_the_hook_that_uses_it(blocked, after, expected):
    hooks = [SHARE, PURGE.replace("90", "{{ var('days') }}")]
    assert blocked(hooks, hooks, variables=("{days: 90}", after)) == expected


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (IN_PRODUCTION.replace("==", "!="), ["hook stage"]),
        (IN_PRODUCTION.replace("}}", "}} {{ log(1) }}"), []),
        (IN_PRODUCTION.replace("}}", "}}; {{ not_in_the_project(1) }}"), ["hook mart", "hook stage"]),
        (IN_PRODUCTION.replace("'prod'", "'prod' or flags.FULL_REFRESH"), ["hook stage"]),
    ],
)
def test_the_calls_that_lead_to_a_statement_are_part_of_it(blocked, after, expected):
    assert blocked([IN_PRODUCTION], [after], [PURGE] * 2) == expected


@pytest.mark.parametrize(
    ("hook", "macro"),
    [
        ("delete from stage where {{ tidy() }}", "age > 90"),
        ("{{ tidy() }}", "{% set days = 90 %} analyze; delete from stage where age > {{ days }}"),
        ("{{ tidy() }}", "{% set sql %} delete from stage where age > 90 {% endset %} {% do run_query(sql) %}"),
        ("{{ tidy() }}", "{% set sql = 'delete from stage where age > 90' %} {% do run_query(sql) %}"),
        ("{{ tidy() }}", "{% set days %} 90 {% endset %} delete from stage where age > {{ days }}"),
    ],
)
def test_what_fills_a_statement_is_part_of_it(blocked, hook, macro):
    assert blocked([hook], [hook], (macro, macro.replace("90", "9"))) == ["hook stage"]
    assert blocked([hook], [hook], (macro, f"{{# Why. #}} {macro}")) == []


@pytest.mark.parametrize("model", ["scratch", "archive"])
@pytest.mark.parametrize(
    ("hook", "expected"),
    [
        (PURGE, ["hook stage"]),
        ("delete from {{ ref('mart') }} where id in (select id from {{ this }})", ["hook mart"]),
        ("revoke select on {{ ref('mart') }} from bi", ["revoke mart"]),
        ("delete from {{ this }} where id in (select id from {{ ref('mart') }})", []),
        ("{% for role in roles %} grant select on {{ this }} to {{ role }}; {% endfor %}", []),
        ("insert into audit.log select '{{ this }}'", []),
    ],
)
def test_the_hook_of_an_old_or_a_new_model_changes_the_other_tables_that_it_names(
    tmp_path, home, model, hook, expected
):
    write_target(tmp_path / "base", MODELS)
    hooked = {"sql": "select id from {stage}", "config": {"schema": "tmp", "post-hook": [{"sql": hook}]}}
    write_target(tmp_path / "head", MODELS | {model: MODELS["scratch"] | hooked})
    blocked = [it for it in check(tmp_path / "base", tmp_path / "head").changes if it.status == "blocked"]
    if model == "scratch" and expected == ["hook mart"]:  # The hook makes it feed `mart`, so its own edit blocks too.
        own = blocked.pop()
        assert (own.node, own.detail) == ("model.shop.scratch", "the post-hook changed")
    assert [f"{it.what} {it.name.rpartition('.')[2]}" for it in blocked] == expected
    assert all(it.detail.startswith(f"a hook of {model} changed") for it in blocked)


def test_a_new_model_that_inherits_a_grant_on_its_schema_changes_no_other(tmp_path, home):
    sharing = {"sql": "select id from {stage}", "config": {"post-hook": [{"sql": SHARE}]}}
    write_target(tmp_path / "base", MODELS | {"old": sharing})
    write_target(tmp_path / "head", MODELS | {"old": sharing, "new": sharing})
    assert [it.what for it in check(tmp_path / "base", tmp_path / "head").changes] == ["add"]


@pytest.fixture
def verdict(tmp_path, home):
    """Given the models that each side adds, and the body of the macro `tidy(t)`."""

    def run(before, after, macro=""):
        macros = {"macro.shop.tidy": {"macro_sql": f"{{% macro tidy(t) %}} {macro} {{% endmacro %}}"}}
        for side, models in (("base", before), ("head", after)):
            write_target(tmp_path / side, MODELS | models, macros=macros)
        return check(tmp_path / "base", tmp_path / "head")

    return run


def hooked(hook, sql="select id from {raw_flags}"):
    return {"flags": {"sql": sql, "config": {"post-hook": [{"sql": hook}]}}}


@pytest.mark.parametrize(
    ("call", "macro", "is_blocked"),
    [
        ("tidy(ref('mart'))", "delete from {{ t }}", True),
        ("tidy(t='mart')", "delete from {{ target.schema }}.{{ t }}", True),
        ("tidy(1)", "{% set it = ref('mart') %} truncate {{ it.include(database=false) }}", True),
        ("tidy(['scratch', 'mart'])", "{% for it in t %} delete from {{ ref(it) }}; {% endfor %}", True),
        ("tidy(ref('mart'))", "{% if target.name == 'prod' %} {% do run_query('truncate ' ~ t) %} {% endif %}", True),
        ("tidy(ref('mart'))", "{% call statement('x') %} update {{ t }} set id = 0 {% endcall %}", True),
        ("shop.tidy(ref('mart'))", "{% if not execute %} {{ return('') }} {% endif %} delete from {{ t }}", True),
        ("tidy('mart')", "{% set it = adapter.get_relation('db', 'core', identifier=t) %} delete from {{ it }}", True),
        ("tidy(var('table', 'mart'))", "delete from core.{{ t }}", True),
        ("tidy(this)", "delete from {{ t }}", False),
        ("tidy(ref('scratch'))", "delete from {{ t }}", False),
        ("tidy(ref('mart'))", "delete from {{ this }} where id in (select id from {{ t }})", False),
    ],
)
def test_a_models_hook_changes_the_table_that_its_macro_is_given(verdict, call, macro, is_blocked):
    found = verdict(hooked("analyze"), hooked(f"{{{{ {call} }}}}"), macro)
    assert (found.blocked, found.notes) == (is_blocked, [])


def test_a_dispatched_macro_is_given_its_table(tmp_path, home):
    dispatch = "{% macro tidy(t) %} {{ return(adapter.dispatch('tidy', 'shop')(t)) }} {% endmacro %}"
    macros = {
        "macro.shop.tidy": {"macro_sql": dispatch, "depends_on": {"macros": ["macro.shop.default__tidy"]}},
        "macro.shop.default__tidy": {"macro_sql": "{% macro default__tidy(t) %} delete from {{ t }} {% endmacro %}"},
    }
    write_target(tmp_path / "base", MODELS | hooked("{{ tidy(this) }}"), macros=macros)
    write_target(tmp_path / "head", MODELS | hooked("{{ tidy(ref('mart')) }}"), macros=macros)
    assert check(tmp_path / "base", tmp_path / "head").blocked


@pytest.mark.parametrize("macro", ["delete from {{ var('table') }}", "delete from {{ t | no_such_filter }}"])
def test_a_table_that_only_a_run_can_name_gets_a_note(verdict, macro):
    found = verdict(hooked("analyze"), hooked("{{ tidy(1) }}"), macro)
    assert found.notes == ["A hook changes a table whose name is known only when it runs. Review: model.shop.flags."]


@pytest.mark.parametrize(
    "more",
    [
        {"config": {"sql_header": "delete from core.mart;"}},
        {"raw_code": "{% if execute %} {% do run_query('delete from ' ~ ref('mart')) %} {% endif %} select id"},
        {"raw_code": "{% set sql %} delete from {{ ref('mart') }} {% endset %} {% do run_query(sql) %} select id"},
        {"raw_code": "{{ tidy(ref('mart')) }} select id"},
    ],
)
def test_a_header_and_a_query_from_jinja_count_as_hooks(verdict, more):
    plain, macro = {"sql": "select 1 as id"}, "{% do run_query('delete from ' ~ t) %}"
    writing = plain | more
    assert verdict({"flags": plain}, {"flags": writing}, macro).blocked
    wider = writing | {"sql": "select 1 as id, 2 as n"} | {k: f"{v}, n" for k, v in more.items() if k == "raw_code"}
    assert [it.what for it in verdict({"flags": writing}, {"flags": wider}, macro).changes] == ["add"]


FLAGS = "select id, note from {raw_flags} where kind = 'fraud'"


@pytest.mark.parametrize(
    ("old", "new", "is_blocked"),
    [("= 'fraud'", "<> 'fraud'", True), ("id,", "id + 1 as id,", True), ("note", "upper(note) as note", False)],
)
@pytest.mark.parametrize(
    "hook", ["delete from {{ ref('mart') }} where id in (select id from {{ this }})", "{{ tidy(this) }}"]
)
def test_a_change_reaches_the_table_that_an_unedited_hook_writes_from_it(verdict, hook, old, new, is_blocked):
    macro = "delete from {{ ref('mart') }} m using {{ t }} f where f.id = m.id"
    assert verdict(hooked(hook, FLAGS), hooked(hook, FLAGS.replace(old, new)), macro).blocked == is_blocked


def test_a_change_reaches_the_table_that_a_closing_hook_writes_from_it(verdict):
    sql = "insert into {{ ref('mart') }} select * from {{ ref('flags') }}"
    hook = {"hook": {"unique_id": "operation.shop.shop-on-run-end-0", "sql": sql, "compiled_code": None}}
    assert verdict(hook | {"flags": FLAGS}, hook | {"flags": FLAGS.replace("note", "upper(note) as note")}).blocked


def test_a_hook_that_logs_a_models_name_does_not_read_it(verdict):
    hook = "insert into {{ ref('mart') }} values (1, '{{ this }}')"
    assert not verdict(hooked(hook, FLAGS), hooked(hook, FLAGS.replace("fraud", "spam"))).blocked


@pytest.mark.parametrize(
    "macro",
    [
        "{% for it in var('purged') %} delete from core.{{ it }} using {{ this }} f where f.id = id; {% endfor %}",
        "{% set ids = run_query('select id from ' ~ this).columns[0].values() %}"
        " {% if ids %} delete from core.mart where id in ({{ ids | join(',') }}) {% endif %}",
    ],
)
def test_a_hooks_variables_and_queries_are_followed(verdict, tmp_path, macro):
    (tmp_path / "dbt_project.yml").write_text("vars: {purged: [mart]}")
    assert verdict(hooked("{{ tidy() }}", FLAGS), hooked("{{ tidy() }}", FLAGS.replace("fraud", "spam")), macro).blocked


@pytest.mark.parametrize(("column", "is_blocked"), [("spare", False), ("key", True)])
def test_a_purge_does_not_turn_each_change_to_its_table_into_one_of_rows(verdict, column, is_blocked):
    flags = hooked("delete from {{ ref('stage') }} where key in (select id from {{ this }})")
    flags["flags"]["depends_on"] = {"nodes": ["source.shop.raw.raw_flags", "model.shop.stage"]}
    sql = "select id, amount, key, spare from {raw_t}"
    edited = sql.replace(column, f"-{column} as {column}")
    assert verdict(flags | {"stage": sql}, flags | {"stage": edited}).blocked == is_blocked


READERS = "grant select on {{ this }} to bi, ops"


@pytest.mark.parametrize(
    ("hook", "expected"),
    [
        (f"{READERS}; analyze {{{{ this }}}}; create index if not exists by_id on {{{{ this }}}} (id)", []),
        (f"{READERS}; insert into audit.log values ('{{{{ this }}}}; built', now())", []),
        ("{{ tidy(['ops', 'bi']) }}", []),
        (f"{READERS}; select 1", []),
        (f"{READERS}; select tidy_up()", ["the post-hook changed"]),
        ("{{ tidy(['ops', 'bi', 'ml']) }}", ["the post-hook grants select for ml"]),
        ("{{ tidy(['bi']) }}", ["the post-hook no longer grants select for ops"]),
        (f"{READERS}; insert into {{{{ this }}}} values (1)", ["the post-hook changed"]),
        (f"{READERS}; insert into core.flags values (1)", ["the post-hook changed"]),
        (f"{READERS}; create unique index by_id on {{{{ this }}}} (id)", ["the post-hook changed"]),
        (f"{READERS}; call tidy_up()", ["the post-hook changed"]),
        (f"{READERS}; {{{{ unknown_macro() }}}}", ["the post-hook changed"]),
        (f"{READERS} {{% do adapter.truncate_relation(this) %}}", ["the post-hook changed"]),
        (READERS + "{% for it in var('old', []) %}; truncate {{ this }} {% endfor %}", ["the post-hook changed"]),
        (f"{{% if target.name == 'dev' %}} {READERS} {{% endif %}}", ["the post-hook changed"]),
    ],
)
def test_upkeep_is_no_change_and_grants_are_compared_by_role(verdict, hook, expected):
    macro = "{% for role in t %} grant select on {{ this }} to {{ role }}; {% endfor %}"
    assert [it.detail for it in verdict(hooked(READERS), hooked(hook), macro).changes] == expected


@pytest.mark.parametrize(
    ("sql", "hook"),
    [
        (
            "select id from {raw_flags}",
            "insert into {{ this }} select * from {{ ref('scratch') }};"
            "delete from {{ ref('scratch') }} where id in (select id from {{ this }})",
        ),
        ("select id from {scratch}", "update {{ this }} set note = s.note from {{ ref('scratch') }} s"),
    ],
)
def test_a_change_reaches_a_model_whose_hook_fills_it_from_that_table(verdict, sql, hook):
    flags = hooked(hook, sql)
    flags["flags"]["config"]["meta"] = {"tier": 0}
    flags["flags"]["depends_on"] = {"nodes": ["source.shop.raw.raw_flags", "model.shop.scratch"]}
    before, after = ({"scratch": f"select id, {note} as note from {{raw_flags}}"} for note in ("note", "upper(note)"))
    assert verdict(flags | before, flags | after).blocked
