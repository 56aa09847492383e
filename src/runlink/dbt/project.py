"""A dbt project's graph, with a dataset for each node that has one."""

import hashlib
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from runlink.core import names
from runlink.core.errors import RunlinkError
from runlink.core.names import Dataset
from runlink.core.reach import parents_first
from runlink.dbt.artifacts import DependsOn, Manifest, Node, read_catalog, read_manifest
from runlink.dbt.variables import has_flag
from runlink.warehouses.table import warehouse

Columns = dict[str, str | None]
"""Names, in order, and their types where known."""

CONSUMERS = ("exposure", "metric", "semantic_model", "saved_query")
_POINTER_FLAG = "latest_version_pointer_enabled_by_default"


class Project:
    def __init__(
        self,
        manifest: Manifest,
        namespace: str,
        columns: Mapping[str, Columns] | None = None,
        folder: Path | None = None,
    ) -> None:
        """`folder` holds dbt_project.yml, whose flags are not in the manifest."""
        self.manifest = manifest
        self.namespace = namespace
        self.warehouse = warehouse(manifest.metadata.adapter_type)
        self.nodes = manifest.all_nodes()
        """Every node of every kind, by unique ID."""
        self.columns = dict(columns or {})
        """The full list of columns, by unique ID, of those nodes for which it is known. `Node.columns` are hints."""
        self.name = manifest.metadata.project_name or _guess_name(manifest)
        self._groups = {group.name: group for group in (manifest.groups or {}).values()}
        self._datasets: dict[str, Dataset] = {}
        self._add_latest_version_views(by_default=folder is not None and has_flag(folder, _POINTER_FLAG))

    @property
    def dialect(self) -> str | None:
        return self.warehouse.dialect

    @cached_property
    def target_name(self) -> str:
        """Tells this target from the project's others, by where it builds the models that choose no schema."""
        models = [node for node in self.nodes.values() if node.kind == "model" and node.package_name == self.name]
        places = [(bool(node.setting("schema")), self.parts(node)[:-1]) for node in models]
        return "/".join((self.namespace, *min(places, default=(False, ()))[1]))

    def parts(self, node: Node) -> tuple[str, ...]:
        """The unquoted database, schema and name of a node's table, without those that the warehouse lacks."""
        database = node.database if self.warehouse.has_database else None
        parts = (database, node.schema, node.identifier or node.alias or node.name)
        return tuple(self._as_stored(part, node) for part in parts if part)

    def dataset(self, node: Node) -> Dataset:
        """The name of a node for which `is_table` holds, or of a consumer, such as an exposure."""
        if node.unique_id not in self._datasets:
            self._datasets[node.unique_id] = (
                Dataset(f"dbt://{node.package_name or self.name}", f"{node.kind}.{node.name}")
                if node.kind in CONSUMERS
                else names.table(self.namespace, *self.parts(node))
            )
        return self._datasets[node.unique_id]

    def relocate(self, node: Node, like: Node) -> None:
        """Give a node the table that it has in another manifest, as `--defer` does."""
        node.database, node.schema, node.alias = like.database, like.schema, like.alias
        node.relation_name = like.relation_name
        self._datasets.pop(node.unique_id, None)

    def parents(self, node: Node) -> list[Node]:
        """What a node reads. An ephemeral model or a function stands for its own parents."""
        found: list[Node] = []
        seen = {node.unique_id}
        waiting = node.needs[::-1]
        while waiting:
            key = waiting.pop()
            if key in seen or (parent := self.nodes.get(key)) is None:
                continue
            seen.add(key)
            if parent.is_table or parent.kind in CONSUMERS:
                found.append(parent)
            else:
                waiting += parent.needs[::-1]
        return found

    def in_build_order(self, nodes: Iterable[Node] | None = None) -> list[Node]:
        """These nodes (by default, all), each after those of them that it depends on."""
        wanted = self.nodes if nodes is None else {node.unique_id: node for node in nodes}
        order = parents_first(wanted, lambda key: self.nodes[key].needs if key in self.nodes else ())
        return [wanted[key] for key in order if key in wanted and key in self.nodes]

    def meta(self, node: Node) -> dict[str, Any]:
        """A node's `meta`, wherever its version of dbt keeps it, with keys in lower case."""
        return merged_meta(node.source_meta, node.meta, node.setting("meta"))

    def tier(self, node: Node) -> str | None:
        tier = self.meta(node).get("tier")
        return None if tier is None else str(tier)

    def group(self, node: Node) -> str | None:
        return node.group or _one_line(node.setting("group")) or None

    def owners(self, node: Node) -> list[dict[str, str]]:
        """An exposure's owner, else `meta.owner`, else the group's: a `name`, and maybe `email` and `slack`."""
        meta = self.meta(node)
        group = self._groups.get(self.group(node) or "")
        group_owner = group and {"name": group.name} | {k: v for k, v in (group.owner or {}).items() if v}
        return _owners(node.owner) or _owners(meta.get("owner") or meta.get("owners")) or _owners(group_owner)

    def selector(self, node: Node) -> str:
        """What to give `--select` to get this node alone."""
        if node.kind == "source":
            return f"source:{node.package_name}.{node.source_name}.{node.name}"
        if node.kind in CONSUMERS:
            return f"{node.kind}:{node.name}"
        return ".".join(node.fqn or [node.name])

    def _add_latest_version_views(self, *, by_default: bool) -> None:
        """From 1.12, dbt can make a view over a model's latest version, and leaves it out of the manifest.

        It is a node, not a second name: the next version takes it over, and is another table.
        """
        for node in [node for node in self.nodes.values() if node.latest_version is not None]:
            setting = node.setting("latest_version_pointer")
            setting = setting if isinstance(setting, dict) else {"enabled": bool(setting)}
            wanted = by_default if setting.get("enabled") is None else setting["enabled"]
            if not (wanted and node.relation_name and str(node.version) == str(node.latest_version)):
                continue
            view = Node(
                f"model.{node.package_name}.{node.name}.latest",
                node.name,
                node.package_name,
                fqn=node.fqn,
                database=node.database,
                schema=node.schema,
                alias=(alias := str(setting.get("alias") or node.name).strip()),
                relation_name=alias.join(node.relation_name.rsplit(node.alias or node.name, 1)),
                compiled_code=f"select * from {node.relation_name}",
                depends_on=DependsOn(nodes=[node.unique_id]),
                config={"materialized": "view"},
            )
            built = (it for it in self.nodes.values() if it.is_table and it.kind != "source")
            if self.parts(view) not in map(self.parts, built):
                self.nodes[view.unique_id] = view

    def _as_stored(self, part: str, node: Node) -> str:
        is_quoted = not node.relation_name or f'"{part}"' in node.relation_name
        return part if is_quoted else self.warehouse.fold_unquoted(part)


def load_project(folder: Path, namespace: str) -> Project:
    """Read manifest.json, and catalog.json if it is there, from dbt's target folder."""
    folder = target_folder(folder)
    catalog = folder / "catalog.json"
    manifest = read_manifest(folder / "manifest.json")
    return Project(manifest, namespace, read_catalog(catalog) if catalog.exists() else None, folder.resolve().parent)


def target_folder(path: Path) -> Path:
    """People name the target folder, the project around it, or the manifest in it."""
    for folder in (path, path / "target", path.parent if path.name == "manifest.json" else path):
        if (folder / "manifest.json").is_file():
            return folder
    raise RunlinkError(
        f"There is no manifest.json in {path}. Name dbt's target folder, after `dbt compile` or a build."
    )


def merged_meta(*layers: Any) -> dict[str, Any]:
    return {key.lower(): value for layer in layers if isinstance(layer, dict) for key, value in layer.items()}


def name_key(parts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(str.lower, parts))


def _owners(value: Any) -> list[dict[str, str]]:
    if isinstance(value, list):
        return [owner for item in value for owner in _owners(item)]
    if isinstance(value, dict):
        texts = {key: _one_line(value.get(key)) for key in ("name", "email", "slack")}
        texts["name"] = texts["name"] or texts["email"] or texts["slack"]
        return [{key: text for key, text in texts.items() if text}] if texts["name"] else []
    return [{"name": name}] if (name := _one_line(value)) else []


def _one_line(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value or "").strip()


def _guess_name(manifest: Manifest) -> str:
    """Before dbt 1.6 a manifest has only the MD5 of the project's name."""
    packages = sorted({node.package_name for node in manifest.nodes.values() if node.package_name})
    hashed = {hashlib.md5(name.encode(), usedforsecurity=False).hexdigest(): name for name in packages}
    return hashed.get(manifest.metadata.project_id or "") or next(iter(packages), "dbt")
