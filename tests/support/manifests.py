"""Small dbt target folders, written without running dbt. `{name}` in SQL is a ref, or a source if it starts raw_."""

import json
import re
from pathlib import Path

_REFERENCE = re.compile(r"\{(\w+)\}")


def _metadata(kind, **more):
    url = f"https://schemas.getdbt.com/dbt/{kind}.json"
    return {"dbt_schema_version": url, "generated_at": "2027-01-01T00:00:00Z", "project_name": "shop", **more}


def _id(name):
    return f"source.shop.raw.{name}" if name.startswith("raw_") else f"model.shop.{name}"


def write_target(folder, models, *, catalog=None, exposures=None, adapter="duckdb", schema="analytics", **manifest):
    """A model is its SQL, or a dict of `sql` and further keys of its node. `catalog` maps names to columns."""

    def relation(name):
        return f'"db"."{"raw" if name.startswith("raw_") else schema}"."{name}"'

    def node(name, sql="", **more):
        return {
            "unique_id": _id(name),
            "name": name,
            "package_name": "shop",
            "database": "db",
            "schema": "raw" if name.startswith("raw_") else schema,
            "relation_name": relation(name),
            "raw_code": sql,
            "compiled_code": _REFERENCE.sub(lambda match: relation(match[1]), sql) or None,
            "depends_on": {"nodes": [_id(parent) for parent in _REFERENCE.findall(sql)]},
            "config": {"materialized": "table"},
            **more,
        }

    nodes = [node(name, **(entry if isinstance(entry, dict) else {"sql": entry})) for name, entry in models.items()]
    sources = {name for entry in nodes for name in _REFERENCE.findall(entry["raw_code"]) if name.startswith("raw_")}
    by_id = {entry["unique_id"]: entry for entry in [*map(node, sorted(sources)), *nodes]}
    manifest |= {
        "metadata": _metadata("manifest/v12", adapter_type=adapter, **manifest.get("metadata", {})),
        "nodes": {key: entry for key, entry in by_id.items() if not key.startswith("source.")},
        "sources": {key: entry for key, entry in by_id.items() if key.startswith("source.")},
        "exposures": {
            f"exposure.shop.{name}": {
                "unique_id": f"exposure.shop.{name}",
                "name": name,
                "type": "dashboard",
                "owner": {"name": "analysts"},
                "depends_on": {"nodes": [_id(model)]},
            }
            for name, model in (exposures or {}).items()
        },
    }
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    if catalog:
        tables = {
            _id(name): {"columns": {column: {"index": at, "type": "INT"} for at, column in enumerate(columns.split())}}
            for name, columns in catalog.items()
        }
        (folder / "catalog.json").write_text(json.dumps({"metadata": _metadata("catalog/v1"), "nodes": tables}))
    return folder
