"""Semantic models, metrics and saved queries as SQL, so that they are traced, compared and explained as models are.

The SQL says how a value is calculated. It is not what MetricFlow runs, which depends on each request.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

from runlink.core.columns import ColumnLineage
from runlink.dbt.artifacts import Node
from runlink.dbt.column_lineage import ModelLineage, cache_path, column_inputs
from runlink.dbt.project import CONSUMERS, Project
from runlink.sql.cache import TraceCache
from runlink.sql.traces import Schema, Trace

_Json = dict[str, Any]
_BACKTICKS = ("bigquery", "databricks", "hive", "mysql", "spark")
_AGGREGATES = {"average": "avg({})", "count_distinct": "count(distinct {})", "sum_boolean": "sum(cast({} as int))"}
_REFERENCE = re.compile(
    r"""(?:\{\{\s*)?\b(Dimension|TimeDimension|Entity|Metric)\(\s*(?:name\s*=\s*)?['"](\w+)['"][^{}]*(?:\}\})?"""
)
_ENTITY_PATH = re.compile(r"entity_path\s*=\s*\[(.*?)\]")
_OWN_TIME = "metric_time"


class Definition:
    def __init__(self, parents: Iterable[Node]) -> None:
        self.sql = ""
        self.tables = {_name(node): node for node in parents}
        """What the SQL reads, by the last two parts of each name, in lower case."""
        self.joins: dict[str, None] = {}


class SemanticLayer:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._quote = "`" if project.dialect in _BACKTICKS else '"'
        self._metrics = [node for node in project.nodes.values() if node.kind == "metric"]
        self._models = [node for node in project.nodes.values() if node.kind == "semantic_model"]

    def definition(self, node: Node) -> Definition | None:
        """None for what cannot be put this way, such as a conversion metric. A walk then goes on by table."""
        write = {"semantic_model": self._model, "metric": self._metric, "saved_query": self._saved_query}.get(node.kind)
        query = Definition(self._project.parents(node) if write else ())
        try:
            query.sql = (write and write(node, query)) or ""
        # Each version of dbt has other shapes.
        except (AttributeError, LookupError, StopIteration, TypeError, ValueError):
            return None
        return query if query.sql else None

    def sql(self, node: Node) -> str | None:
        return defined.sql if (defined := self.definition(node)) else None

    def lineage(self, node: Node) -> ModelLineage | None:
        if node.kind not in CONSUMERS or node.unique_id not in self._traces:
            return None
        defined, trace = self._traces[node.unique_id]
        nodes = [defined.tables.get(".".join(name[-2:]).lower()) for name in trace.tables]
        tables = [self._project.dataset(it) for it in nodes if it]
        if trace.problem or len(tables) < len(nodes):
            return None
        fields = {column.name.lower(): column_inputs(column.inputs, tables) for column in trace.columns}
        unknown = [column.name.lower() for column in trace.columns if column.unknown or trace.rows.unknown]
        lineage = ColumnLineage(fields, column_inputs(trace.rows.inputs, tables), unknown)
        return ModelLineage(dict.fromkeys(fields), lineage, tables)

    @cached_property
    def _traces(self) -> dict[str, tuple[Definition, Trace]]:
        """All at once, since each use of the cache ends in a write to disk."""
        defined = {key: found for key, node in self._project.nodes.items() if (found := self.definition(node))}
        dialect = self._project.dialect
        with TraceCache(cache_path()) as cache:
            return {key: (it, cache.trace(it.sql, dialect, lambda _: Schema())) for key, it in defined.items()}

    def _model(self, node: Node, query: Definition) -> str:
        (model,) = query.tables.values()
        elements = {it["name"]: it.get("expr") or it["name"] for it in _elements(node)}
        for metric in self._metrics:  # Since dbt 1.12 a simple metric is its own measure.
            if self._own_aggregation(metric).get("semantic_model") == node.name:
                expression = metric.type_params.get("expr") or self._own_aggregation(metric).get("expr")
                elements.setdefault(metric.name, expression or metric.name)
        columns = ",\n  ".join(f"{expression} as {self._quoted(name)}" for name, expression in elements.items())
        return f"select\n  {columns}\nfrom {'.'.join(map(self._quoted, self._project.parts(model)))}"

    def _metric(self, node: Node, query: Definition) -> str | None:
        params = node.type_params
        if node.type in ("simple", "cumulative") and (params.get("measure") or self._own_aggregation(node)):
            return self._aggregated(node, query)
        inputs = {"ratio": [params.get("numerator"), params.get("denominator")], "derived": params.get("metrics")}
        cumulated = (params.get("cumulative_type_params") or {}).get("metric")
        if not (metrics := [cumulated] if node.type == "cumulative" and cumulated else inputs.get(node.type or "")):
            return None
        sources: dict[str, None] = {}
        values: dict[str, str] = {}
        for place, used in enumerate(metrics):
            offset = _period(used.get("offset_window")) or used.get("offset_to_grain")
            alias = self._quoted(used["name"] + (f"_{offset}_earlier".replace(" ", "_") if offset else ""))
            sources[f"metric.{self._quoted(used['name'])} as {alias}"] = None
            value = f"{alias}.{self._quoted(used['name'])}"
            if kept := self._conditions(query, used.get("filter")):
                value = f"case when {kept} then {value} end"
            values[(used.get("alias") or used["name"]) if node.type == "derived" else f"input{place}"] = value
        expression = {"ratio": "input0 / nullif(input1, 0)", "derived": params.get("expr")}.get(node.type or "")
        expression = expression or _cumulative(node, "input0")
        expression = re.sub(r"\w+", lambda word: values.get(word[0], word[0]), expression)
        return self._select({node.name: expression}, " cross join ".join(sources), query, node.filter)

    def _aggregated(self, node: Node, query: Definition) -> str:
        used = node.type_params.get("measure") or {"name": node.name}
        model = next(it for it in query.tables.values() if it.kind == "semantic_model")
        measure = self._own_aggregation(node) or next(it for it in model.measures if it["name"] == used["name"])
        value = _AGGREGATES.get(measure["agg"], f"{measure['agg']}({{}})").format(self._column(model, used["name"]))
        if (percentile := (measure.get("agg_params") or {}).get("percentile")) is not None:
            value = f"percentile_cont({percentile}) within group (order by {self._column(model, used['name'])})"
        if (fill := used.get("fill_nulls_with", node.type_params.get("fill_nulls_with"))) is not None:
            value = f"coalesce({value}, {fill})"
        time = measure.get("agg_time_dimension") or (model.defaults or {}).get("agg_time_dimension")
        window = measure.get("non_additive_dimension") or {}
        groups = [self._column(model, name) for name in (time, *(window.get("window_groupings") or ())) if name]
        last = None
        if window:
            picked = self._column(model, window["name"])
            condition = f"{picked} = {window['window_choice']}_of_period({picked})"
            last = {"where_filters": [{"where_sql_template": condition}]}
        value = _cumulative(node, value) if node.type == "cumulative" else value
        sql = self._select({node.name: value}, self._table(model), query, node.filter, used.get("filter"), last)
        return sql + (f"\ngroup by {', '.join(groups)}" if groups else "")

    def _saved_query(self, node: Node, query: Definition) -> str:
        params = node.query_params
        columns = {name: f"{self._quoted(name)}.{self._quoted(name)}" for name in params["metrics"]}
        groups = [self._resolved(text, query) for text in params.get("group_by") or () if _OWN_TIME not in text]
        sources = " cross join ".join(f"metric.{self._quoted(name)}" for name in columns)
        sql = self._select(columns, sources, query, params.get("where"))
        return sql + (f"\ngroup by {', '.join(groups)}" if groups else "")

    def _select(self, columns: dict[str, str], source: str, query: Definition, *filters: _Json | None) -> str:
        kept = self._conditions(query, *filters)
        listed = ",\n  ".join(f"{value} as {self._quoted(name)}" for name, value in columns.items())
        return "\n".join([f"select\n  {listed}", f"from {source}", *query.joins, *([f"where {kept}"] if kept else [])])

    def _conditions(self, query: Definition, *filters: _Json | None) -> str:
        texts = [it["where_sql_template"].strip() for given in filters if given for it in given["where_filters"]]
        return " and ".join(("({})" if len(texts) > 1 else "{}").format(self._resolved(it, query)) for it in texts)

    def _resolved(self, text: str, query: Definition) -> str:
        def column(found: re.Match[str]) -> str:
            entities = re.findall(r"\w+", "".join(_ENTITY_PATH.findall(found[0])))
            return self._reference(found[1], "__".join([*entities, found[2]]), query)

        return _REFERENCE.sub(column, text)

    def _reference(self, kind: str, path: str, query: Definition) -> str:
        """The column behind `Dimension('customer__region')`. Another semantic model is joined in for it."""
        own = [it for it in query.tables.values() if it.kind == "semantic_model"][:1]
        if kind == "Metric":
            hops = [(next(it for it in self._metrics if it.name == path), path, "")]
        elif path.startswith(_OWN_TIME):
            return "'metric time'"  # Each metric already depends on its own time.
        else:
            hops = list(self._hops(path.split("__"), own))
        for owner, _, key in hops:
            if _name(owner) not in query.tables:
                query.tables[_name(owner)] = owner
                keys = [self._column(it, key) for it in (*own, owner) if key in _names(it)]
                how = f"on {' = '.join(keys)}" if len(keys) == 2 else f"on {keys[0]} is not null" if keys else "on true"
                query.joins[f"left join {self._table(owner)} {how}"] = None
            own = [owner]
        return self._column(*hops[-1][:2])

    def _hops(self, path: list[str], first: list[Node]) -> Iterator[tuple[Node, str, str]]:
        """Each semantic model on the path, with the element that it supplies and the entity that leads there."""
        for entity, name in list(pairwise(path)) or [(path[0], path[0])]:
            for model in (*first, *self._models):
                keys = {it["name"] for it in model.entities or () if it.get("type") != "foreign" or model in first}
                if name in _names(model) and entity in (*keys, model.primary_entity):
                    yield model, name, entity
                    break

    def _own_aggregation(self, metric: Node) -> _Json:
        return (metric.type_params or {}).get("metric_aggregation_params") or {}

    def _table(self, node: Node) -> str:
        return f"{node.kind}.{self._quoted(node.name)}"

    def _column(self, node: Node, name: str | None) -> str:
        return f"{self._quoted(node.name)}.{self._quoted(name or '')}"

    def _quoted(self, name: str) -> str:
        return self._quote + name.replace(self._quote, self._quote * 2) + self._quote


def _name(node: Node) -> str:
    place = node.schema if node.is_table else node.kind
    return f"{place}.{node.identifier or node.alias or node.name}".lower()


def _elements(model: Node) -> list[_Json]:
    return [*(model.entities or ()), *(model.dimensions or ()), *(model.measures or ())]


def _names(model: Node) -> set[str]:
    return {element["name"] for element in _elements(model)}


def _period(window: _Json | None) -> str | None:
    return f"{window['count']} {window['granularity']}" if window else None


def _cumulative(metric: Node, value: str) -> str:
    cumulative = metric.type_params.get("cumulative_type_params") or {}
    params = metric.type_params | {key: it for key, it in cumulative.items() if it}
    grain = params.get("grain_to_date")
    return f"cumulative({value}, '{_period(params.get('window')) or (f'{grain} to date' if grain else 'all time')}')"
