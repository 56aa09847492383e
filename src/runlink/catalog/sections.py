"""The sections of catalog.yml, and the keys that each allows."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from runlink.catalog import values
from runlink.catalog.aliases import Aliases
from runlink.catalog.document import Node, read_document
from runlink.catalog.model import NAMESPACE, Catalog, Link, Rule
from runlink.catalog.patterns import Pattern, qualified
from runlink.catalog.plan import read_plans
from runlink.core.names import Dataset, dataset
from runlink.core.near_names import choices
from runlink.store.parts import PartRule

MAX_PATTERN_LENGTH = 1000

_SECTIONS = ("owners", "datasets", "assets", "edges", "aliases", "parts", "tracking_plans")
_SYNONYMS = {"owners": "owner", "description": "definition", "type": "kind", "column": "columns"}
_PROPERTIES: dict[str, Callable[[Node], Any]] = {
    "owner": Node.words,
    "tier": values.tier,
    "domain": Node.text,
    "definition": Node.text,
    "kind": lambda node: node.text().lower(),
    "url": Node.text,
    "pii": lambda node: _pii(node),
    "sla": values.sla,
    "protected": Node.flag,
    "retired": values.retired,
}
_PROVENANCE = ("evidence", "via", "by", "date")


class Sections:
    def __init__(self, path: Path) -> None:
        found = read_document(path).fields(_SECTIONS, synonyms={"tracking_plan": "tracking_plans"})
        self._sections = {name: found.get(name, Node(path, 1, None)) for name in _SECTIONS}
        self.plan_files = [path.parent / name for name in self._sections["tracking_plans"].texts()]

    def catalog(self) -> Catalog:
        owners = [values.owner(*pair) for pair in self._sections["owners"].pairs()]
        rules = [rule for entry in self._sections["datasets"].items() for rule in _rules(entry)]
        links = [link for entry in self._sections["edges"].items() for link in _edges(entry)]
        described = [*map(_asset, self._sections["assets"].items()), read_plans(self.plan_files)]
        assets = [rule for asset_rules, _ in described for rule in asset_rules]
        links += [link for _, asset_links in described for link in asset_links]
        names = [rule.pattern.dataset for rule in assets if rule.pattern.dataset]
        parts = [rule for entry in self._sections["parts"].items() for rule in _parts(entry)]
        return Catalog(owners, assets + rules, links, names, _aliases(self._sections["aliases"].items()), parts)


def _rules(entry: Node) -> list[Rule]:
    fields = entry.fields(("match", *_PROPERTIES), ["match"], _SYNONYMS)
    properties = _properties(fields)
    return [Rule(_pattern(item), item.where, **properties) for item in fields["match"].items()]


def _asset(entry: Node) -> tuple[list[Rule], list[Link]]:
    fields = entry.fields(("name", "reads", "feeds", *_PROPERTIES, *_PROVENANCE), ["name"], _SYNONYMS)
    name = fields["name"].text()
    asset, provenance = Pattern.of(qualified(name) or Dataset(NAMESPACE, name)), _provenance(fields)
    links = [Link(_pattern(item), asset, item.where, **more, **provenance) for item, more in _ends(fields.get("reads"))]
    links += [
        Link(asset, _pattern(item), item.where, **more, **provenance) for item, more in _ends(fields.get("feeds"))
    ]
    return [Rule(asset, entry.where, **{"kind": "asset", **_properties(fields)})], links


def _ends(node: Node | None) -> Iterator[tuple[Node, dict[str, Any]]]:
    """What an asset reads or feeds: a name, or a `dataset` with `columns`."""
    for item in node.items() if node else ():
        fields = item.fields(("dataset", "columns"), ["dataset"], _SYNONYMS) if item.is_mapping else {"dataset": item}
        yield fields["dataset"], _columns(fields.get("columns"))


def _edges(entry: Node) -> list[Link]:
    fields = entry.fields(("from", "to", "columns", *_PROVENANCE), ["from", "to"], _SYNONYMS)
    sources, targets = ([_pattern(item) for item in fields[end].items()] for end in ("from", "to"))
    if len(sources) > 1 and len(targets) > 1:
        raise entry.error("only one of `from` and `to` can be a list. Write an entry for each target.")
    details = _columns(fields.get("columns")) | _provenance(fields)
    return [Link(source, target, entry.where, **details) for source in sources for target in targets]


def _columns(node: Node | None) -> dict[str, Any]:
    if node is None:
        return {}
    if node.is_mapping:
        return {"fields": {target.text(): sources.words() for target, sources in node.pairs()}}
    return {"reads": node.words()}


def _provenance(fields: dict[str, Node]) -> dict[str, Any]:
    found = {key: fields[key].text() for key in _PROVENANCE if key in fields}
    if "date" in found:
        found["date"] = values.time(fields["date"]).date().isoformat()
    evidence = found["evidence"] = found.get("evidence", "curated").lower()
    if evidence not in ("curated", "confirmed"):
        raise fields["evidence"].error(f"unknown evidence. {choices(evidence, ('curated', 'confirmed'))}")
    if evidence == "confirmed" and not {"by", "date"} <= found.keys():
        raise fields["evidence"].error("a confirmed edge says who confirmed it and when. Add `by` and `date`.")
    return found


def _properties(fields: dict[str, Node]) -> dict[str, Any]:
    return {
        "owners" if key == "owner" else key: read(fields[key]) for key, read in _PROPERTIES.items() if key in fields
    }


def _pii(node: Node) -> tuple[str, ...]:
    if isinstance(node.value, str) and node.is_flag():
        return ("*",) if node.flag() else ()
    return node.words()


def _pattern(node: Node) -> Pattern:
    if len(node.text()) > MAX_PATTERN_LENGTH:
        raise node.error(f"a pattern has at most {MAX_PATTERN_LENGTH:,} characters.")
    return Pattern(node.text())


def _aliases(entries: list[Node]) -> Aliases | None:
    names: list[tuple[Dataset, Dataset]] = []
    namespaces: list[tuple[str, str]] = []
    for entry in entries:
        fields = entry.fields(("name", "namespace", "same_as"), ["same_as"])
        if ("name" in fields) == ("namespace" in fields):
            raise entry.error("an alias has either `name` or `namespace`, and `same_as`.")
        for other in fields["same_as"].items():
            if "name" in fields:
                names.append((_full_name(fields["name"]), _full_name(other)))
            else:
                namespaces.append((_namespace(fields["namespace"]), _namespace(other)))
    return Aliases(names, namespaces) if names or namespaces else None


def _parts(entry: Node) -> list[PartRule]:
    fields = entry.fields(("match", "of", "scratch", "separate"))
    if fields.keys() == {"match", "of"}:
        return [PartRule(_full_pattern(it), "part", *_full_name(fields["of"])) for it in fields["match"].items()]
    if fields.keys() in ({"scratch"}, {"separate"}):
        return [PartRule(_full_pattern(it), kind) for kind, node in fields.items() for it in node.items()]
    raise entry.error("an entry of `parts` has `match` and `of`, or `scratch`, or `separate`.")


def _full_pattern(node: Node) -> str:
    name, text = _full_name(node), _pattern(node).text
    return text if "*" in name.namespace else str(name)  # A default port must not be added to a wildcard.


def _full_name(node: Node) -> Dataset:
    name = qualified(node.text())
    if name is None:
        raise node.error("this needs the whole NAMESPACE#NAME, like postgres://db:5432#shop.public.orders.")
    return name


def _namespace(node: Node) -> str:
    return dataset(node.text(), "").namespace
