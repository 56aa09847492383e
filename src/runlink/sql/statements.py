"""What each statement of a script does, and to which tables. Names are in lower case, without their schema."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from sqlglot import TokenType, exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import TokenError

from runlink.sql.parsing import UnreadableSqlError, find_dialect, parse
from runlink.sql.tables import statement_tables
from runlink.sql.text import WRITING_WORD, uncommented

Verb = Literal["grant", "revoke", "write", "fill", "other", "upkeep", "unknown"]
Target = Literal["table", "schema", "function", "all"]

_UPKEEP = (exp.Analyze, exp.Comment, exp.Transaction, exp.Commit, exp.Use)
_DROPPED: dict[str, Target] = {"SCHEMA": "schema", "DATABASE": "all", "FUNCTION": "function", "MACRO": "function"}
# sqlglot parses only the simplest grants, and keeps the others as text.
_ACCESS = re.compile(r"(?:alter default privileges .*?)?\b(grant|revoke|deny) (.*?)(?: on (.*?))? (?:to|from) (.*)")
_OBJECT = re.compile(r"^(?:\w+ )*?(?:table|view|schema|database) ")
_LEADING = re.compile(r"(?:\s++|--[^\n]*+|/\*.*?\*/)*+", re.DOTALL)
_NAME = re.compile(r"\w+")


class Statement(NamedTuple):
    text: str
    verb: Verb
    """`fill` only inserts or creates. `other` writes no rows, but may make a build fail, as a constraint does."""
    target: Target = "table"
    names: frozenset[str] = frozenset()
    """What it acts on."""
    reads: frozenset[str] = frozenset()
    columns: frozenset[str] = frozenset()
    """Those that it names, of any of its tables. `*` is all of them."""
    grants: frozenset[str] = frozenset()

    @property
    def changes_data(self) -> bool:
        return self.verb in ("write", "fill", "unknown")


def split_statements(sql: str, dialect: Dialect) -> Iterator[tuple[int, str]]:
    """The line and the text of each. A script that cannot be split comes back whole."""
    try:
        tokens = dialect.tokenize(sql)
    except TokenError:
        yield 1, sql.strip()
        return
    start, counted, line = 0, 0, 1
    for end in [*(token.start for token in tokens if token.token_type == TokenType.SEMICOLON), len(sql)]:
        if (code := end - len(_LEADING.sub("", sql[start:end], 1))) < end:
            line += sql.count("\n", counted, code)
            counted = code
            yield line, sql[code:end].rstrip()
        start = end + 1


def read_statements(sql: str, dialect: str | None) -> list[Statement]:
    return [read_statement(text, dialect) for _, text in split_statements(sql, find_dialect(dialect))]


def unknown_statement(text: str) -> Statement:
    """Any of its words may be a table or a column."""
    found = frozenset(_NAME.findall(uncommented(text).lower()))
    return Statement(text, "unknown", "table", found if WRITING_WORD.search(text) else frozenset(), found, found)


def read_statement(text: str, dialect: str | None) -> Statement:
    line = " ".join(uncommented(text).lower().split())
    if access := _ACCESS.fullmatch(line):
        return _access(text, *access.groups(default=""))
    try:
        (tree,) = parse(text, find_dialect(dialect))
        reads, writes = (frozenset(name[-1].lower() for name in it) for it in statement_tables(text, dialect))
    except (UnreadableSqlError, ValueError):
        return unknown_statement(text)
    verb, target = _effect(tree)
    if verb == "unknown":
        return unknown_statement(text)
    named = _lower(it.parts[-1] for it in tree.find_all(exp.Table) if it.parts)
    if target == "function":
        writes = _lower([next(tree.find_all(exp.Table)).parts[-1]]) if named else named
    columns = _lower(it for it in tree.find_all(exp.Identifier) if not isinstance(it.parent, exp.Table))
    if any(not isinstance(star.parent, exp.Count) for star in tree.find_all(exp.Star)):
        columns |= {"*"}
    return Statement(text, verb, target, writes or named - reads, reads, columns)


def _lower(names: Iterable[exp.Expr]) -> frozenset[str]:
    return frozenset(name.name.lower() for name in names)


def _effect(tree: exp.Expr) -> tuple[Verb, Target]:
    kind = str(tree.args.get("kind") or "").upper()
    if isinstance(tree, _UPKEEP) or (isinstance(tree, exp.Command) and tree.name.lower() == "vacuum"):
        return "upkeep", "table"
    if isinstance(tree, exp.Create | exp.Drop) and kind == "INDEX":
        return "other" if tree.args.get("unique") else "upkeep", "table"
    if isinstance(tree, exp.Drop) or (kind in ("FUNCTION", "MACRO") and tree.args.get("replace")):
        return "write", _DROPPED.get(kind, "table")
    if isinstance(tree, exp.Create):
        return "fill" if kind in ("TABLE", "VIEW") else "other", "table"
    if isinstance(tree, exp.Alter):
        adds = all(isinstance(it, exp.AddConstraint | exp.ColumnDef) for it in tree.args.get("actions") or ())
        return "other" if adds else "write", "table"
    if tree.find(exp.Delete, exp.Update, exp.Merge, exp.TruncateTable) or tree.args.get("overwrite"):
        return "write", "table"
    if tree.find(exp.Insert, exp.Copy, exp.Into):
        return "fill", "table"
    if isinstance(tree, exp.Query):  # `select 1` is how a hook does nothing.
        return "other" if tree.find(exp.Table, exp.Column, exp.Func) else "upkeep", "table"
    return "unknown", "table"


def _access(text: str, verb: str, privileges: str, objects: str, roles: str) -> Statement:
    """Usage of a schema, or a role, shows nobody a table by itself, but taking it away hides them all."""
    if verb == "grant" and (privileges == "usage" or not objects):
        return Statement(text, "other")
    kind = found[0] if (found := _OBJECT.match(objects)) else ""
    names = frozenset(name.rpartition(".")[2].strip('"` ') for name in objects.removeprefix(kind).split(","))
    is_wide = objects in ("", "tables") or "database" in kind
    target: Target = "all" if is_wide else "schema" if "schema" in kind else "table"
    grants = (f"{it.strip()} for {role.strip()}" for it in privileges.split(",") for role in roles.split(","))
    columns = frozenset(_NAME.findall(privileges.partition("(")[2]))
    action: Verb = "grant" if verb == "grant" else "revoke"
    return Statement(text, action, target, names, columns=columns, grants=frozenset(grants))
