"""The statements in a hook that change data or access. A hook is a template, so it is read by pattern, not parsed."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from runlink.dbt.templating.jinja import TAG, plain
from runlink.sql.text import uncommented

UNKNOWN = "?"
"""Stands in a name for what Jinja fills in."""
TARGET_SCHEMA = "target_schema"
THIS = "this"

_NAME = r"""[\w$?"`.-]+"""
_NAMES = rf"(?:if\s+exists\s+|only\s+)?(?P<names>{_NAME}(?:\s*,\s*{_NAME})*)"
_OBJECT = r"(?:\w+\s+){0,2}?(?:table|view)"
_HARMFUL_ALTER = r"(?=.*\b(?:drop(?!\s+constraint)|rename|swap|owner|policy|type|security)\b)"
# The first that matches counts: what the statement does, and the kind of thing that it names.
_FORMS = [
    (verb, kind, re.compile(pattern, re.DOTALL))
    for verb, kind, pattern in (
        ("revoke", "schema", rf"(?=.*\b(?:revoke|deny)\s).*?\bschema\s+{_NAMES}"),
        ("grant", "schema", rf"(?=.*\bgrant\s(?!\s*usage\s+on)).*?\bschema\s+{_NAMES}"),
        ("revoke", "table", rf".*?\b(?:revoke|deny)\s.*?\bon\s+(?!(?:all|future|database)\s)(?:{_OBJECT}\s+)?{_NAMES}"),
        ("grant", "table", rf".*?\bgrant\s.*?\bon\s+(?!(?:all|future|database|schema)\s)(?:{_OBJECT}\s+)?{_NAMES}"),
        ("revoke", "all", r".*?\b(?:revoke\s.*\bfrom|deny\s.*\bto)\s"),
        ("grant", "all", r".*?\bgrant\s.*?\bin\s+database\s"),
        ("revoke", "table", rf".*?\b(?:create|alter|drop)\s+policy\s.*?\bon\s+{_NAMES}"),
        (
            "write",
            "function",
            rf".*?\b(?:drop|create\s+or\s+replace)\s+(?:\w+\s+){{0,2}}?(?:function|macro)\s+{_NAMES}",
        ),
        ("write", "schema", rf".*?\bdrop\s+schema\s+{_NAMES}"),
        ("write", "table", rf".*?\b(?:delete\s+from|update|merge\s+into|truncate(?:\s+table)?)\s+(?!set\s){_NAMES}"),
        ("write", "table", rf".*?\b(?:drop|alter{_HARMFUL_ALTER})\s+{_OBJECT}\s+{_NAMES}"),
        ("fill", "table", rf".*?\b(?:insert\s+(?:into|overwrite)(?:\s+table)?|copy\s+into)\s+{_NAMES}"),
        ("fill", "table", rf".*?\bcreate\s+or\s+replace\s+{_OBJECT}\s+{_NAMES}"),
    )
]
_VERB = re.compile(r"\b(?:revoke|deny|grant|create|alter|drop|delete|update|merge|truncate|insert|copy)\s")
_REF = re.compile(r"""(?:\{\{|"[~+])(?:ref|source)\((?:"[^"]*",)?"([^"]*)"[^()]*\)(?:\}\}|[~+]")?""")
_JOINED = re.compile(r'"[~+][\w.]+(?:[~+]")?')
_STATEMENT = re.compile(r"(?:'[^';]*;'|[^;])+")
_READ = re.compile(rf"(?:\b(?:from|join|using)\s|,)\s*({_NAME})")
_COLUMN = re.compile(r"\w+|(?<!\()\*")
LITERAL = re.compile(r"'[^']*'")
_BLOCK = re.compile(r"\{%(if|for|elif|else|endif|endfor)\b.*?%\}", re.DOTALL)


class Action(NamedTuple):
    verb: str
    """`grant`, `revoke`, `write`, or `fill` for one that only inserts or creates."""
    kind: str
    """`table`, `schema`, `function`, or `all` if it concerns a role or a database."""
    names: tuple[str, ...]
    """In lower case, without their database or schema."""
    code: str
    """The statement, after the `{% if %}` and `{% for %}` tags around it."""

    @property
    def is_open(self) -> bool:
        """Whether Jinja fills in one of its names."""
        return any(UNKNOWN in name for name in self.names)

    @property
    def changes_data(self) -> bool:
        return self.verb in ("write", "fill")

    @property
    def read(self) -> set[str]:
        """Words that may name the other tables that it reads."""
        return set(map(_last_part, _READ.findall(self._sql))).difference(self.names)

    @property
    def columns(self) -> set[str]:
        """Words that may name the columns that it reads. `*` is all of them."""
        return set(_COLUMN.findall(self._sql))

    @property
    def _sql(self) -> str:
        return LITERAL.sub("", self.code.lower().replace("{{this}}", THIS))


def read_actions(template: str) -> tuple[list[Action], list[str]]:
    """A template's actions, and the Jinja tags outside them."""
    actions, tags = [], []
    blocks: list[str] = []
    for statement in _STATEMENT.findall(_REF.sub(r"\1", uncommented(plain(template)))):
        verb = _VERB.search(statement.lower())
        start = verb.start() if verb else len(statement)
        tags += _enter(blocks, statement[:start])
        opening = TAG.sub(
            lambda tag: "" if tag[0].startswith("{%") and tag[0].endswith("%}") else tag[0], statement[:start]
        )
        sql = opening + _without_closing_tags(statement[start:])
        found = list(_actions(statement, " ".join([*blocks, sql]))) if verb else []
        actions += found
        inner = _enter(blocks, statement[start:])
        tags += [] if found else inner
    return actions, tags


def _enter(blocks: list[str], code: str) -> list[str]:
    """Open and close blocks as the code does. Gives each of its other tags, after the blocks around it."""
    others = []
    for text in TAG.findall(code):
        tag = _BLOCK.match(text)
        if not tag:
            others.append(" ".join([*blocks, text]))
        elif tag[1] in ("if", "for"):
            blocks.append(tag[0])
        elif blocks and tag[1].startswith("end"):
            blocks.pop()
        elif blocks:
            blocks[-1] += tag[0]
    return others


def _without_closing_tags(code: str) -> str:
    while (code := code.rstrip()).endswith("%}") and code.startswith("{%end", start := code.rfind("{%")):
        code = code[:start]
    return code


def _actions(statement: str, code: str) -> Iterator[Action]:
    """Without a semicolon, one piece may hold a statement in each of several blocks."""
    sql = statement.lower().replace("{{target.schema}}", TARGET_SCHEMA).replace("{{this}}", THIS)
    for piece in re.split(r"\{%(?:else|elif|endif|endfor|endset|endcall)\b", sql):
        piece = TAG.sub(lambda tag: tag[0] if _VERB.search(tag[0]) else UNKNOWN * tag[0].startswith("{{"), piece)
        piece = _JOINED.sub(UNKNOWN, piece)
        for verb, kind, form in _FORMS:
            if found := form.match(piece):
                names = map(_last_part, found.groupdict().get("names", "").split(","))
                yield Action(verb, kind, tuple(names), code)
                break


def _last_part(name: str) -> str:
    return name.rpartition(".")[2].strip('"` \n')
