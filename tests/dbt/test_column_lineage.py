import runpy
import subprocess
import sys

import pytest
from msgspec.structs import replace

from runlink.core.columns import column_index_of, lineage_facets, read_lineage
from runlink.dbt.column_lineage import trace_project
from runlink.dbt.project import load_project
from tests.support.manifests import write_target

NAMESPACE = "postgres://db:5432"
# The best percentage that any other tool gets, from the corpus's README.
TO_BEAT = {
    "algorand_snowflake_v6": 90.2,
    "bouncer_duckdb_dbt2": 89.8,
    "colibri_clickhouse_v12": 96.2,
    "colibri_databricks_v12": 95.7,
    "colibri_trino_v12": 96.1,
    "finance_duckdb_v12": 90.4,
    "netsuite_postgres_v8": 98.5,
    "ol_spark_v4": 100,
    "quickbooks_postgres_v12": 94.9,
    "shopify_redshift_v11": 96.1,
    "zendesk_bigquery_v12": 96.4,
    "zendesk_snowflake_v10": 99.3,
}


@pytest.fixture
def traced(tmp_path, home):
    def run(models, only=None, known=None, **options):
        project = load_project(write_target(tmp_path / "target", models, **options), NAMESPACE)
        nodes = only and [project.nodes[f"model.shop.{only}"]]
        return {key.split(".")[-1]: model for key, model in trace_project(project, nodes, known).items()}

    return run


def short(inputs):
    return sorted(f"{source.dataset.name.split('.')[-1]}.{source.column} {source.subtype}" for source in inputs)


def fields(model):
    return {column: short(inputs) for column, inputs in model.lineage.fields.items()}


def test_schemas_pass_from_model_to_model(traced):
    models = traced({"last": "select * from {first}", "first": "select a, b + 1 as c from {raw_t}"})
    assert fields(models["last"]) == {"a": ["first.a IDENTITY"], "c": ["first.c IDENTITY"]}
    assert models["last"].lineage.unknown == []


def crossing(model, direction):
    """What a walk finds on the other side of the model, once its lineage has been through the facets."""
    facets = lineage_facets(model.lineage)
    index = column_index_of(read_lineage(facets["columnLineage"], facets.get("runlink_untraced")), direction)
    cross, tables = index.up if direction == "upstream" else index.down, {it[1]: it for it in index.sources}
    return lambda table, column: cross(next(it for name, it in tables.items() if name.endswith(table)), column)


def test_a_field_of_a_nested_struct_keeps_its_own_source_from_model_to_model(traced):
    built = "select {'inner': {'p': a, 'q': b}, 'r': c} as s from {raw_t}"
    models = traced(
        {"built": built, "passed": "select * from {built}", "read": "select s.inner.p from {passed}"},
        catalog={"raw_t": "a b c"},
    )
    assert (fields(models["read"]), models["read"].lineage.named) == ({"p": ["passed.s.inner.p IDENTITY"]}, [])
    assert crossing(models["passed"], "upstream")("built", "s.inner.p") == (("s.inner.p",), False)
    assert crossing(models["built"], "upstream")("raw_t", "s.inner.p") == (("a",), False)
    assert crossing(models["built"], "upstream")("raw_t", "s") == (("a", "b", "c"), False)
    assert crossing(models["built"], "downstream")("raw_t", "c") == (("s.r",), False)
    assert list(models["built"].columns) == ["s"]


def test_a_cte_that_nothing_reads_adds_no_input(traced):
    ctes = "with one as (select x from {other}), two as (select * from one, elsewhere.rates)"
    model = traced({"other": "select 1 as x, 2 as y", "m": f"{ctes} select a from {{raw_t}}"})["m"]
    assert (model.hard_coded, short(model.lineage.named)) == ([], ["other.x None"])
    assert crossing(model, "upstream")("other", "a") == crossing(model, "downstream")("other", "y") == ((), False)


def test_star_over_an_unknown_source_names_the_columns_read_downstream_and_admits_the_rest(traced):
    copies = {"one": "select * from {raw_t}", "two": "select * exclude (b) from {one}", "other": "from {raw_t}"}
    models = traced(copies | {"reader": "select a from {two}"})
    assert fields(models["one"]) == {"a": ["raw_t.a IDENTITY"], "b": ["raw_t.b IDENTITY"]}
    assert fields(models["two"]) == {"a": ["one.a IDENTITY"]}
    assert fields(models["other"]) == fields(models["one"])
    assert (models["one"].lineage.unknown, models["reader"].lineage.unknown) == (["*"], [])


def test_columns_in_yaml_are_hints_and_not_a_schema(traced):
    source = {"columns": {"a": {"name": "a"}}}
    model = traced({"raw_t": source, "m": "select * from {raw_t}"}, adapter="snowflake")["m"]
    assert (fields(model), model.lineage.unknown) == ({"A": ["raw_t.A IDENTITY"]}, ["*"])


@pytest.mark.parametrize(
    ("sql", "named"),
    [
        ("with s as (select a, b + 1 as n from {t}) select a from s", ["t.b"]),
        ("select a from (select a, t.B from {t} t)", ["t.b"]),
        ("with s as (select * from {t}), dead as (select a from s where c > 0) select a from s", ["t.c"]),
        ("select * exclude (c) from {t}", ["t.c"]),
        ("select a from {t} where exists (select z from {raw_u})", ["raw_u.z"]),
        ("with s as (select u.k, z from {raw_u} u, {raw_v}) select k from s", ["raw_u.z", "raw_v.z"]),
        ("with s as (select *, to_json(t) as whole from {t} t), d as (select whole from s) select a from s", []),
        ("with s as (select a, b from {t}) select a from s where b > 0", []),
    ],
)
def test_a_column_that_is_only_named_is_kept_apart_from_the_inputs(traced, sql, named):
    lineage = traced({"t": "select 1 as a, 2 as b, 3 as c", "m": sql})["m"].lineage
    facets = lineage_facets(lineage)
    listed = facets.get("runlink_untraced", {}).get("named", [])
    assert [f"{it['name'].split('.')[-1]}.{it['field']}" for it in listed] == named
    assert facets["columnLineage"] == lineage_facets(replace(lineage, named=[]))["columnLineage"]


def test_a_subset_is_traced_through_its_ancestors_with_the_source_columns_given(traced):
    project = {"first": "select * from {raw_t}", "last": "select * from {first}"}
    models = traced(project, only="last", known={"source.shop.raw.raw_t": {"a": "INT"}})
    assert list(models) == ["last"]
    assert (fields(models["last"]), models["last"].lineage.unknown) == ({"a": ["first.a IDENTITY"]}, [])


def test_the_sql_outranks_a_stale_catalog_which_still_gives_types(traced):
    models = traced({"m": "select a, b as new from {raw_t}", "n": "from {m}"}, catalog={"m": "a old", "raw_t": "a b"})
    assert (models["m"].columns, list(models["n"].columns)) == ({"a": "INT", "new": None}, ["a", "new"])


def test_the_catalog_names_what_the_sql_leaves_unnamed(traced):
    model = traced({"m": "select a, max(b) from {raw_t} group by a"}, catalog={"m": "a max"})["m"]
    assert (fields(model)["max"], model.lineage.unknown) == (["raw_t.b AGGREGATION"], [])


def test_an_incremental_model_does_not_depend_on_itself(traced):
    sql = """select s.id, s.at, s.n + old.total as total from {raw_t} s left join db.analytics.m old on old.id = s.k
        where s.at > (select max(at) from db.analytics.m)"""
    model = traced({"m": {"sql": sql, "config": {"materialized": "incremental", "unique_key": "at"}}})["m"]
    assert fields(model)["total"] == ["raw_t.n TRANSFORMATION"]
    assert short(model.lineage.rows) == ["raw_t.at FILTER", "raw_t.at JOIN", "raw_t.id JOIN", "raw_t.k JOIN"]
    assert (model.hard_coded, model.lineage.unknown) == ([], [])


@pytest.mark.parametrize(("column", "expected"), [("at", "raw_t.at FILTER"), ("day", "raw_t.made FILTER")])
def test_a_full_refresh_keeps_the_columns_of_the_incremental_filter(traced, column, expected):
    sql = "select id, made::date as day from {raw_t}"
    raw = f"{sql} {{% if is_incremental() %}} where {column} > current_date - 3 {{% endif %}}"
    model = {"sql": sql, "raw_code": raw, "config": {"materialized": "incremental"}}
    assert short(traced({"m": model}, catalog={"raw_t": "id made at spare"})["m"].lineage.rows) == [expected]


def test_an_ephemeral_model_is_seen_through(traced):
    inlined = 'with __dbt__cte__e as (select a as b from "db"."raw"."raw_t") select b from __dbt__cte__e'
    ephemeral = {"sql": "select a as b from {raw_t}", "config": {"materialized": "ephemeral"}}
    models = traced({"e": ephemeral, "m": {"sql": "select b from {e}", "compiled_code": inlined}})
    assert (list(models), fields(models["m"]), models["m"].hard_coded) == (["m"], {"b": ["raw_t.a IDENTITY"]}, [])


def test_a_hard_coded_table_becomes_an_input(traced):
    sql = "select r.a, f.x from Legacy.Rates r, plain, analytics.first f, {raw_t}"
    model = traced({"first": "select 1 as x", "m": sql}, adapter="postgres")["m"]
    assert [table.name for table in model.hard_coded] == ["db.analytics.first", "db.legacy.rates", "db.public.plain"]
    assert fields(model) == {"a": ["rates.a IDENTITY"], "x": ["first.x IDENTITY"]}


def test_a_source_that_compiles_to_a_file_keeps_its_name(traced):
    file = "read_csv('orders.csv')"
    model = {"sql": "select a from {raw_t}", "compiled_code": f"select a from {file}"}
    assert fields(traced({"raw_t": {"relation_name": file}, "m": model})["m"]) == {"a": ["raw_t.a IDENTITY"]}


def test_one_bad_model_does_not_sink_the_rest(traced):
    python = {"sql": "def model(dbt, session): ...", "language": "python"}
    models = traced({"bad": "select (( from {raw_t}", "py": python, "good": "select a from {bad}"})
    assert models["bad"].problem.startswith("The SQL cannot be parsed at line 1")
    assert (models["bad"].lineage.unknown, models["py"].lineage.unknown) == (["a", "*"], ["*"])
    assert (fields(models["good"]), models["good"].lineage.unknown) == ({"a": ["bad.a IDENTITY"]}, [])


def test_a_rerun_does_not_import_sqlglot(tmp_path, home):
    folder = write_target(tmp_path, {"m": "select a from {raw_t} where a > (select max(a) from db.analytics.m)"})
    script = f"""if True:
        import sys, pathlib
        from runlink.dbt import column_lineage, project
        models = column_lineage.trace_project(project.load_project(pathlib.Path({str(folder)!r}), "n"))
        print(list(models["model.shop.m"].columns), "sqlglot" in sys.modules)"""
    runs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert runs == ["['a'] True\n", "['a'] False\n"]


def scored(corpus, name, with_catalog):
    project = load_project(corpus / "dbt" / name, NAMESPACE)
    if not with_catalog:
        project.columns.clear()
    outputs = [
        {"name": project.dataset(project.nodes[key]).name, "facets": lineage_facets(model.lineage)}
        for key, model in trace_project(project).items()
    ]
    score = runpy.run_path(str(corpus.parent / "tools" / "score_columns.py"))["score"]
    return score(corpus / "dbt" / name, [{"outputs": outputs}])


@pytest.mark.parametrize("name", TO_BEAT)
def test_real_projects_score_at_least_the_best_of_other_tools(corpus, home, name):
    score = scored(corpus, name, with_catalog=True)
    assert (score["traced_percent"] >= TO_BEAT[name], score["phantoms"]) == (True, 0), score


def test_real_projects_score_nine_in_ten_with_no_catalog(corpus, home):
    scores = [scored(corpus, name, with_catalog=False) for name in TO_BEAT]
    assert sum(s["columns"] * s["traced_percent"] for s in scores) / sum(s["columns"] for s in scores) >= 90
    assert sum(score["phantoms"] for score in scores) == 0


def test_a_snapshots_own_columns_are_not_taken_for_the_sources(traced):
    config = {"snapshot_meta_column_names": {"dbt_valid_to": "until"}}
    models = traced({"s": {"sql": "select * from {raw_t}", "unique_id": "snapshot.shop.s", "config": config}})
    assert models["s"].lineage.unknown == ["dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "until", "*"]
    assert not any(fields(models["s"]).values())
