"""The columns that are named outside a model's query: by its hooks, and by its indexes and partitions."""

import re
from collections.abc import Iterator

from runlink.answers.check.changes.sides import Side
from runlink.dbt.artifacts import Node
from runlink.dbt.templating.jinja import NAME, TAG, plain
from runlink.sql.text import uncommented

_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"')
_NO_COLUMN = re.compile(
    r"""\b(?:ref|source|var|env_var|dispatch)\([^()]*\)
    | (?:=|<>|\blike|\bis) \s* '[^']*'  # A value.
    | \bcreate\s+(?:unique\s+)?index\b | \b(?:primary|foreign)\s+key\b""",
    re.VERBOSE,
)
_GRANT = re.compile(r"\b(?:grant|revoke)\b[^;]*")
_BRACKETED = re.compile(r"\([^()]*\)")
_THIS = re.compile(r"\bthis\b")
_WRITES = re.compile(r"\b(?:delete|update|merge|insert)\b")
_CONDITION = re.compile(r"\b(?:where|on)\b([^;]*)")
_LAYOUT = ("partition_by", "partitioned_by", "cluster_by", "clustered_by", "liquid_clustered_by", "sort", "dist")


def needed_columns(side: Side, node: Node, table: Node) -> set[str]:
    """Words that may name columns of the node's own table or of a parent, without which its build fails."""
    found = {name for hook in _hooks_on(side, node, table) for name in NAME.findall(_sql(hook))}
    return found | _layout_columns(node) if table is node else found


def deciding_columns(side: Side, node: Node, table: Node) -> set[str]:
    """Those of them by which a hook picks the rows that it writes or deletes."""
    hooks = filter(_WRITES.search, map(_sql, _hooks_on(side, node, table)))
    return {name for sql in hooks for condition in _CONDITION.findall(sql) for name in NAME.findall(condition)}


def _hooks_on(side: Side, node: Node, table: Node) -> Iterator[str]:
    for texts in side.templates.hooks(node):
        hook = ";".join(uncommented(plain(text)) for text in texts.values()).lower()
        is_named = not {table.name.lower(), side.project.parts(table)[-1].lower()}.isdisjoint(NAME.findall(hook))
        if is_named or (table is node and _THIS.search(hook)):
            yield hook


def _sql(hook: str) -> str:
    """Without the words that cannot be columns. Of Jinja only the strings remain, which a macro may put in its SQL."""
    sql = TAG.sub(lambda tag: f" {' '.join(_STRING.findall(tag[0]))} ", _NO_COLUMN.sub(" ", hook))
    return _GRANT.sub(lambda grant: " ".join(_BRACKETED.findall(grant[0])), sql)


def _layout_columns(node: Node) -> set[str]:
    if node.setting("materialized") == "view":
        return set()
    indexes = node.setting("indexes")
    values = [*map(node.setting, _LAYOUT), *(indexes if isinstance(indexes, list) else ())]
    columns = (it.get("columns") or it.get("field") if isinstance(it, dict) else it for it in values)
    return set(NAME.findall(" ".join(map(str, filter(None, columns))).lower()))
