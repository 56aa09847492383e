import json

import pytest

from runlink.answers.check.changes.comparison import Comparison
from runlink.answers.check.changes.projects import ProjectPair
from runlink.core.errors import RunlinkError
from runlink.sql.cache import TraceCache
from tests.support.manifests import write_target

PLAIN = "select a, b + 1 as c from {raw_t} where d > 0"
INCREMENTAL = "select a from {raw_t} {% if is_incremental() %} where b > (select max(a) from this) {% endif %}"
FULL = 'select a from "db"."raw"."raw_t"'


@pytest.fixture
def compare(tmp_path):
    def run(before, after, base=None, head=None):
        old = write_target(tmp_path / "base", before, **base or {})
        new = write_target(tmp_path / "head", after, **head or {})
        return Comparison(ProjectPair(old, new, None, TraceCache(None)))

    return run


def listed(comparison):
    return [" ".join(filter(None, (c.kind, c.what, c.name.split(".")[-1], c.column))) for c in comparison.changes]


def configured(sql=PLAIN, **config):
    return {"sql": sql, "config": {"materialized": "table", **config}}


def macros(**texts):
    def macro(text):
        return {"macro_sql": text, "depends_on": {"macros": [f"macro.shop.{n}" for n in texts if f"{n}()" in text]}}

    return {"macros": {f"macro.shop.{name}": macro(text) for name, text in texts.items()}}


def calling(macro, sql="select {{ outer() }} as x from {raw_t}", **more):
    return {"sql": sql, "depends_on": {"nodes": ["source.shop.raw.raw_t"], "macros": [f"macro.shop.{macro}"]}, **more}


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ("-- Why.\nSELECT t.b+1 c,\n  t.a FROM {raw_t} AS t WHERE (d > 0);", []),
        ("select a, b + 1 as c, e from {raw_t} where d > 0", ["additive add m e"]),
        ("select a from {raw_t} where d > 0", ["breaking drop m c"]),
        ("select a, b + 1 as e from {raw_t} where d > 0", ["breaking rename m c"]),
        ("select a::text as a, b + 1 as c from {raw_t} where d > 0", ["breaking type m a"]),
        ("select a, b + 2 as c from {raw_t} where d > 0", ["semantic expression m c"]),
        ("select a, b + 1 as c from {raw_t} where d > 1", ["semantic filter m"]),
        ("select t.a, t.b + 1 as c from {raw_t} t join {raw_u} using (k) where t.d > 0", ["semantic join m"]),
        ("select distinct a, b + 1 as c from {raw_t} where d > 0", ["semantic grouping m"]),
        ("select *, b + 1 as c from {raw_t} where d > 0", ["additive add m"]),
        ("select (( from {raw_t}", ["semantic code m"]),
        (configured(grants={"select": ["bi"]}), ["access grant m"]),
        (configured(alias="other"), ["breaking rename m"]),
        (configured(materialized="view", tags=["new"]), []),
        (configured(materialized="incremental", unique_key="a"), ["semantic config m"]),
        (configured(materialized="ephemeral"), ["breaking drop m"]),
        (configured(**{"post-hook": [{"sql": "delete from {{ this }}"}]}), ["semantic hook m"]),
    ],
)
def test_an_edit_is_classified_by_column(compare, after, expected):
    assert listed(compare({"m": PLAIN}, {"m": after})) == expected


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ("select *, 1 as n from {raw_t}", ["additive add m n"]),
        ("select * exclude (a) from {raw_t}", ["breaking drop m a"]),
        ("select * replace (a + 1 as a) from {raw_t}", ["semantic expression m a"]),
        ("select * rename (a as b) from {raw_t}", ["breaking rename m a"]),
        ("select a from {raw_t}", ["breaking drop m"]),
    ],
)
def test_a_star_over_a_source_of_unknown_schema_is_compared(compare, after, expected):
    assert listed(compare({"m": "select * from {raw_t}"}, {"m": after})) == expected


@pytest.mark.parametrize(
    ("after", "catalog", "expected"),
    [
        ("a", {"raw_t": "a"}, []),
        ("a", None, ["breaking type m a"]),
        ("cast(a as bigint)", {"raw_t": "a"}, ["breaking type m a"]),
        ("cast(a + 1 as int)", {"raw_t": "a"}, ["semantic expression m a"]),
        ("coalesce(cast(a as int), 0) * 2", None, ["semantic expression m a"]),
        ("cast(a as int) * 0.5", None, ["breaking type m a"]),
    ],
)
def test_a_type_that_the_catalog_or_the_expression_keeps_is_no_new_type(compare, after, catalog, expected):
    sides = ({"m": f"select {value} as a from {{raw_t}}"} for value in ("cast(a as int)", after))
    assert listed(compare(*sides, {"catalog": catalog})) == expected


def test_a_new_alias_may_not_hide_a_column_of_an_unlisted_source(compare):
    sides = ({"m": f"select {columns} from {{raw_t}}"} for columns in ("a as x", "a as b, b as x"))
    assert listed(compare(*sides)) == ["semantic expression m x", "additive add m b"]


def test_models_that_come_and_go_are_changes_but_a_new_name_for_the_same_table_is_not(compare):
    before = {"gone": PLAIN, "old": PLAIN}
    assert listed(compare(before, {"new": {"sql": PLAIN, "alias": "old"}, "more": PLAIN})) == [
        "breaking drop gone",
        "additive add more",
    ]


def test_another_target_is_no_change(compare):
    def project(schema, invocation, now):
        sql = (
            f"select {schema}.clean(a) as a, '{{first}}' as origin, '{invocation}' as run, '{now}' as at from {{first}}"
        )
        written = {"unrendered_config": {"grants": "{{ target.name }}"}, "raw_code": "{{ run_started_at }}"}
        return {"first": PLAIN, "m": configured(sql, grants={"select": [schema]}) | written}

    base = {"metadata": {"invocation_id": "1111-aaaa"}}
    head = {"schema": "pr_7", "metadata": {"invocation_id": "2222-bbbb", "generated_at": "2027-02-01T10:00:00Z"}}
    before = project("analytics", "1111-aaaa", "2027-01-01 00:00:00.1+00:00")
    assert listed(compare(before, project("pr_7", "2222-bbbb", "2027-02-01 09:59:58.5+00:00"), base, head)) == []


def test_a_changed_macro_is_named_with_the_column_that_it_changes(compare):
    def model(rate):
        return {"m": calling("outer", compiled_code=f'select a, b * {rate} as x from "db"."raw"."raw_t"')}

    found = compare(model(1), model(2), macros(outer="inner()", inner="b * 1"), macros(outer="inner()", inner="b * 2"))
    assert (listed(found), found.changes[0].macros) == (["semantic expression m x"], ["shop.inner"])


def test_a_changed_macro_behind_a_hook_is_a_change(compare):
    model = {"m": calling("share", PLAIN, config={"post-hook": [{"sql": "{{ share() }}"}]})}
    found = compare(model, model, macros(share="grant select to a"), macros(share="grant select to b"))
    assert listed(found) == ["access revoke m"]


def test_uncompiled_models_are_compared_by_their_templates(compare):
    def project(edited):
        sql = {"same": PLAIN, "tidied": PLAIN.upper().replace("RAW_T", "raw_t") + " {# note #}" if edited else PLAIN}
        models = {name: {"sql": text, "compiled_code": None} for name, text in sql.items()}
        return models | {"m": calling("outer", compiled_code=None)}

    found = compare(project(False), project(True), macros(outer="a"), macros(outer="b"))
    assert (listed(found), found.uncompiled) == (["semantic code m"], ["model.shop.m"])


def test_an_edit_in_a_branch_that_was_not_compiled_is_a_change(compare):
    before, after = ({"m": {"sql": sql, "compiled_code": FULL}} for sql in (INCREMENTAL, INCREMENTAL.replace(">", "=")))
    assert listed(compare(before, after)) == ["semantic branch m"]


def test_an_incremental_model_compiled_before_its_table_exists_is_no_change(compare):
    filtered = f'{FULL} where b > (select max(a) from "db"."analytics"."m")'
    found = compare(*({"m": {"sql": INCREMENTAL, "compiled_code": sql}} for sql in (filtered, FULL)))
    assert (listed(found), found.half_incremental) == ([], ["model.shop.m"])


@pytest.mark.parametrize(("after", "expected"), [("x  =  'A'  # Why.", []), ("X = 'A'", ["semantic code m"])])
def test_python_models_are_compared_without_layout(compare, after, expected):
    assert listed(compare(*({"m": {"sql": code, "language": "python"}} for code in ("x = 'A'", after)))) == expected


def test_seeds_sources_and_contracts_are_compared(compare):
    def project(checksum, kind, identifier):
        seed = {"unique_id": "seed.shop.s", "checksum": {"checksum": checksum}, "config": {"column_types": {"a": kind}}}
        model = configured(contract={"enforced": True}) | {"columns": {"a": {"name": "a", "data_type": kind}}}
        source = {"identifier": identifier, "relation_name": f'"db"."raw"."{identifier}"'}
        return {"s": seed, "raw_t": source, "m": model | {"compiled_code": f"select a from {source['relation_name']}"}}

    assert sorted(listed(compare(project("1", "int", "raw_t"), project("2", "text", "other")))) == [
        "breaking build m",
        "breaking type m a",
        "breaking type s a",
        "semantic data s",
        "semantic source raw_t",
    ]


def test_a_new_column_that_alters_an_unedited_child_is_reported_there(compare):
    children = {"copy": "select * from {m}", "unique": "select a from (select distinct * from {copy})"}
    found = compare({"m": "select a from {raw_t}"} | children, {"m": "select a, b from {raw_t}"} | children)
    assert listed(found) == ["additive add m b", "semantic grouping unique"]


def test_the_id_of_a_change_depends_on_its_meaning_alone(compare):
    def identity(sql, **head):
        return compare({"m": PLAIN}, {"m": sql}, head=head).changes[0].id

    edit = PLAIN.replace("+ 1", "+ 2")
    assert identity(edit) == identity(f"{edit} -- Why.", schema="pr_8") != identity(PLAIN.replace("+ 1", "+ 3"))


def test_two_different_projects_are_refused(compare):
    with pytest.raises(RunlinkError, match="different dbt projects, 'shop' and 'other'"):
        compare({"a": "select 1"}, {"b": "select 1"}, head={"metadata": {"project_name": "other"}})


@pytest.mark.parametrize("name", ["algorand_snowflake_v6", "zendesk_bigquery_v12", "bouncer_duckdb_dbt112"])
def test_a_comment_in_every_model_of_a_real_project_is_no_change(corpus, tmp_path, name):
    manifest = json.loads((corpus / "dbt" / name / "manifest.json").read_bytes())
    for node in manifest["nodes"].values():
        for key in node.keys() & {"raw_code", "raw_sql", "compiled_code", "compiled_sql"}:
            if node[key] and node.get("language") != "python":
                node[key] = f"/* Why. */\n{node[key]}"
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert listed(Comparison(ProjectPair(corpus / "dbt" / name, tmp_path, None, TraceCache(None)))) == []


def test_a_setting_that_a_variable_changes_is_a_change(compare):
    def project(reader):
        return {"m": configured(grants={"select": [reader]}) | {"unrendered_config": {"grants": "{{ var('who') }}"}}}

    assert listed(compare(project("a"), project("b"))) == ["access revoke m", "access grant m"]


def test_the_defaults_of_another_version_of_dbt_are_no_change(corpus):
    sides = ProjectPair(
        corpus / "dbt/bouncer_duckdb_dbt112", corpus / "dbt/bouncer_duckdb_dbt2", None, TraceCache(None)
    )
    assert listed(Comparison(sides)) == ["breaking drop py_order_stats", "additive add orders total_order_amount"]


WINDOW = "{% if is_incremental() %} where b > now() - interval '{{ days }} days' {% endif %}"


@pytest.mark.parametrize(
    ("sql", "macro", "expected"),
    [
        ("{% if is_incremental() %} {{ recent() }} {% endif %}", "where b > now() - 3", ["semantic branch m"]),
        ("{% set days = 3 %}" + WINDOW, "", ["semantic branch m"]),
        ("{% set days %} 3 {% endset %}" + WINDOW, "", ["semantic branch m"]),
        ("{% set again = is_incremental() %} {% if again %} where b > 3 {% endif %}", "", ["semantic branch m"]),
        ("{{ recent(3) }}", WINDOW, ["semantic branch m"]),
        ("{% set other = 3 %} {{ config(tags=['3']) }}" + WINDOW, "", []),
    ],
)
def test_an_edit_to_what_fills_an_uncompiled_branch_is_a_change(compare, sql, macro, expected):
    ran = "recent" if sql.startswith("{{ recent") else "other"  # dbt lists no macro of a branch that it skipped.
    before, after = ({"m": calling(ran, sql.replace("3", days), compiled_code=FULL)} for days in "31")
    assert listed(compare(before, after, *(macros(recent=macro.replace("3", days)) for days in "31"))) == expected


@pytest.mark.parametrize(
    ("macro", "expected"),
    [
        ("{{ custom or target.schema }}", ["breaking rename moved"]),
        ("{% if target.name == 'prod' %} x {% endif %}", ["breaking rename m", "breaking rename moved"]),
    ],
)
def test_a_macro_that_names_schemas_moves_tables(compare, macro, expected):
    before, after = ({"m": PLAIN, "moved": {"sql": PLAIN, "schema": schema}} for schema in ("analytics_x", "x"))
    naming = macros(generate_schema_name=macro)
    assert listed(compare(before, after, head=naming)) == expected
    assert listed(compare(before, after, naming, naming)) == []


@pytest.mark.parametrize(
    ("template", "expected"), [("{{ var('raw') }}", ["semantic source raw_t"]), ("{{ env_var('RAW') }}", [])]
)
def test_a_variable_can_point_a_source_elsewhere(compare, template, expected):
    before, after = ({"raw_t": {"schema": schema, "unrendered_schema": template}} for schema in ("raw", "other"))
    assert listed(compare(before, after)) == expected


@pytest.mark.parametrize(("strategy", "expected"), [("insert_overwrite", ["semantic config m"]), ("merge", [])])
def test_partitions_matter_where_they_decide_what_is_overwritten(compare, strategy, expected):
    before, after = ({"m": configured(incremental_strategy=strategy, partition_by=column)} for column in "ac")
    assert listed(compare(before, after)) == expected


@pytest.mark.parametrize(
    ("adapter", "name", "expected"),
    [
        ("snowflake", '"total"', ["breaking rename m TOTAL"]),
        ("snowflake", '"TOTAL"', []),
        ("postgres", '"Total"', ["breaking rename m total"]),
        ("postgres", "TOTAL", []),
        ("duckdb", '"Total"', []),
    ],
)
def test_quotes_rename_a_column_where_the_warehouse_keeps_their_case(compare, adapter, name, expected):
    before, after = ({"m": f"select a as {it} from {{raw_t}}"} for it in ("total", name))
    assert listed(compare(before, after, {"adapter": adapter}, {"adapter": adapter})) == expected


STYLED = "{% if is_incremental() and target.name == 'prod' %} where b > '{{ f('x', [1]) }}' {% endif %}"


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (STYLED.replace("{%", "{%-").replace("}}", "-}}"), []),
        (STYLED.replace("'prod'", '"prod"').replace("{{ f('x', [1]) }}", '{{f( "x", [1,], )}}'), []),
        (STYLED.replace("where", "{{ log('filtering', info=true) }} where"), []),
        (STYLED.replace("'x'", "'X'"), ["breaking rename m", "semantic hook m", "semantic branch m"]),
    ],
)
def test_the_style_of_jinja_is_no_change(compare, after, expected):
    model = {"m": calling("outer", compiled_code=FULL, config={"post-hook": [{"sql": "{{ outer() }}"}]})}
    sides = (macros(outer=text, generate_schema_name=text) for text in (STYLED, after))
    assert listed(compare(model, model, *sides)) == expected


def test_deleting_a_branch_that_is_commented_out_is_no_change(compare):
    before = {"sql": f"select a from {{raw_t}} {{# {WINDOW} #}}", "compiled_code": FULL}
    assert listed(compare({"m": before}, {"m": "select a, b from {raw_t}"})) == ["additive add m b"]


def test_a_packages_naming_macro_moves_only_its_own_tables(compare):
    project = {"m": PLAIN, "theirs": {"sql": PLAIN, "package_name": "audit"}}
    macro = {"macro.audit.generate_schema_name": {"macro_sql": "{% if target.name == 'prod' %} x {% endif %}"}}
    assert listed(compare(project, project, head={"macros": macro})) == ["breaking rename theirs"]


@pytest.mark.parametrize(
    ("macro", "config", "is_used"),
    [
        ("shop.materialization_own_default", {"materialized": "own"}, True),
        ("tools.materialization_own_duckdb", {"materialized": "own"}, True),
        ("shop.materialization_table_duckdb", {}, True),
        ("shop.get_incremental_own_sql", {"materialized": "incremental", "incremental_strategy": "own"}, True),
        ("shop.materialization_own_default", {}, False),
        ("shop.materialization_own_snowflake", {"materialized": "own"}, False),
        ("shop.materialization_table_default", {}, False),
        ("tools.materialization_table_duckdb", {}, False),
    ],
)
def test_an_edited_materialization_changes_the_models_that_dbt_builds_with_it(compare, macro, config, is_used):
    def manifest(body):
        found = macros(body=body, built_in=body, entry="{{ body() }}")["macros"]
        names = {"built_in": "dbt_duckdb.materialization_table_duckdb", "entry": macro, "body": "shop.body"}
        return {"macros": {f"macro.{name}": found[f"macro.shop.{key}"] for key, name in names.items()}}

    def edit(body):
        return listed(compare(*[{"m": configured(**config)}] * 2, manifest("insert {{ sql }}"), manifest(body)))

    assert edit("insert {{ sql }} limit 1") == ["semantic config m", "breaking build m"] * is_used
    assert edit("{% do log('Writing.') %} INSERT {{- sql }} -- Why.") == []


@pytest.mark.parametrize(
    ("macro", "expected"),
    [
        ("shop.create_table_as", ["m"]),
        ("shop.default__create_table_as", ["m"]),
        ("shop.duckdb__create_table_as", ["m"]),
        ("shop.duckdb__rename_relation", ["m", "v"]),
        ("shop.snowflake__create_table_as", []),
        ("shop.duckdb__dateadd", []),
        ("tools.create_table_as", []),
    ],
)
def test_an_override_of_a_macro_that_dbt_calls_changes_the_models_built_with_it(compare, macro, expected):
    rename = "{{ adapter.rename_relation(a, b) }}"
    texts = {"materialization_table_default": "{{ write() }}" + rename, "materialization_view_default": rename}
    texts |= {"write": "{{ create_table_as(sql) }}", "create_table_as": "", "dateadd": ""}
    own = {f"macro.dbt.{name}": {"macro_sql": text} for name, text in texts.items()}
    old, new = ({"macros": own | {f"macro.{macro}": {"macro_sql": f"limit {rows}"}}} for rows in (1, 2))
    project = {"m": PLAIN, "v": configured(materialized="view")}
    for base in (old, {"macros": own}):
        changed = [f"semantic config {name}" for name in expected]
        assert listed(compare(project, project, base, new)) == changed + ["breaking build m"] * bool(expected)


DAYS = "{{ var('days', 3) }}"


def test_a_renamed_model_that_takes_its_old_name_as_alias_is_no_change(compare):
    before = {"old": configured() | {"alias": "old"}}
    assert listed(compare(before, {"new": configured(alias="old") | {"alias": "old"}})) == []


@pytest.fixture
def compare_variables(tmp_path):
    def run(models, before, after, file="dbt_project.yml", **manifest):
        for side, variables, model in zip(("base", "head"), (before, after), models, strict=True):
            write_target(tmp_path / side / "target", {"m": model}, **manifest)
            if variables is not None:
                (tmp_path / side / "dbt_project.yml").write_text("name: shop")
                (tmp_path / side / file).write_text(f"vars: {variables}")
        return listed(
            Comparison(ProjectPair(tmp_path / "base/target", tmp_path / "head/target", None, TraceCache(None)))
        )

    return run


@pytest.mark.parametrize(
    ("model", "what"),
    [
        ({"sql": WINDOW.replace("{{ days }}", DAYS), "compiled_code": FULL}, "branch"),
        (configured(**{"post-hook": [{"sql": f"delete from t where age > {DAYS}"}]}), "hook"),
        (configured(materialized="own"), "config"),
    ],
)
@pytest.mark.parametrize(
    ("before", "after", "is_changed"),
    [
        ("{days: 3}", "{days: 1}", True),
        ("{}", "{shop: {days: 1}}", True),
        ("{days: 1}", "{}", True),
        ("{}", "{days: 3}", False),
        ("{days: 1}", "{shop: {days: 1}, other: {days: 2}, unused: 2}", False),
        (None, "{days: 1}", False),
    ],
)
def test_a_variable_counts_where_dbt_does_not_compile_it(compare_variables, model, what, before, after, is_changed):
    found = compare_variables([model] * 2, before, after, **macros(materialization_own_default=DAYS))
    assert found == [f"semantic {what} m"] * is_changed


@pytest.mark.parametrize(
    ("macro", "schema", "expected"),
    [
        (DAYS, "other", ["breaking rename m"]),
        (DAYS, "analytics", []),
        ("{% if target.name == 'prod' %}" + DAYS + "{% endif %}", "analytics", ["breaking rename m"]),
        ("{{ target.schema }}", "other", []),
    ],
)
def test_a_variable_in_a_naming_macro_moves_tables(compare_variables, macro, schema, expected):
    models = PLAIN, {"sql": PLAIN, "schema": schema}
    assert compare_variables(models, "{}", "{days: 1}", "vars.yml", **macros(generate_schema_name=macro)) == expected


def test_a_project_file_that_is_not_yaml_is_refused(compare_variables):
    with pytest.raises(RunlinkError, match=r"Cannot read the variables in .*dbt_project\.yml"):
        compare_variables([PLAIN] * 2, "{}", "{")


@pytest.mark.parametrize(("after", "expected"), [("delete from u", ["semantic hook m"]), ("DELETE FROM t", [])])
def test_a_macro_in_a_branch_of_a_hook_counts_though_dbt_does_not_list_it(compare, after, expected):
    model = {"m": configured(**{"pre-hook": [{"sql": "{% if is_incremental() %} {{ purge() }} {% endif %}"}]})}
    assert listed(compare(model, model, macros(purge="delete from t"), macros(purge=after))) == expected
