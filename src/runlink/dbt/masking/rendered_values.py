"""Masks the values in compiled SQL that came from `env_var` or `--vars`.

It needs no values: in a node whose source reads one, a literal that the source does not spell out is masked. So the
result is the same on a machine that lacks the environment, and for a value that a filter such as `upper` has changed.
"""

import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property

import msgspec

from runlink.core.redaction import MASK, sql_tokens
from runlink.dbt.artifacts import Node
from runlink.dbt.project import Project
from runlink.dbt.templating.templates import Templates, raw_code

IS_MASKED = "RUNLINK_MASKED"
"""A key of `metadata.env` in the artifacts that Runlink has masked."""
MIN_LENGTH = 5
"""A value of this length is masked wherever it stands. A shorter one turns up by chance."""
MIN_SECRET_LENGTH = 3
"""For a whole word whose variable is named like a secret. Shorter ones cannot be told from `group by 1, 2`."""

_HINT = r"(?:pass(?:word|wd|phrase|code)?|pwd|secret|token|key|salt|pepper|pin)"
_SECRET_NAME = rf"(?:[^\W_]+[_-])*{_HINT}(?![^\W_])"
_MASKED = re.compile(rf"{re.escape(MASK)}[0-9a-f]{{4}}")
_DELIMITERS = re.compile(r"""(?s)('{3}(?!')|"{3}|['"]|\$\w*\$|--|/\*|#|)(.*?)(\1|\*/|)\Z""")
_DATE = re.compile(r"(?:19|20)\d\d[-/]?[01]\d[-/]?[0-3]\d(?:[T ]\d\d[\d:.+Z-]{0,20})?")
_VARIABLE = re.compile(r"""\bvar\s*\(\s*(?:(?:var_name\s*=\s*)?['"]([^'"]*)['"]\s*[,)])?""")
_WORD = re.compile(r"\w+")


def fingerprint(value: str) -> str:
    """16 bits: enough to tell that a value changed, and too few to find a secret by trying values."""
    if len(value) < MIN_LENGTH:  # There are too few such values.
        return f"{MASK}0000"
    return MASK + hashlib.sha256(value.encode(errors="replace")).hexdigest()[:4]


class RenderedValues:
    def __init__(self, project: Project, variables: Iterable[str] = (), project_file: str = "") -> None:
        """`variables` are the names of those whose values come from outside. `project_file` is dbt_project.yml."""
        self.found: set[str] = set()
        """The values masked so far."""
        self._project = project
        self._variables = set(variables)
        self._project_file = project_file
        self._templates = Templates(project)

    def mask(self, node: Node, sql: str, mask_known: Callable[[str], str]) -> str:
        """`mask_known` is given each string and comment that the author did not write, and that remains."""
        source = self._source(node)
        reads_outside = self._reads_outside(source)
        if not reads_outside and mask_known(sql) == sql:
            return sql
        return self._without_unwritten(sql, source + self._project_file, reads_outside, mask_known)

    def mask_beside(self, node: Node, masked_sql: str) -> str:
        """A node's SQL, where what another build's masked SQL shows may be shown too."""
        source, sql = self._source(node), node.code or ""
        if self._reads_outside(source) or _MASKED.search(masked_sql):
            return self._without_unwritten(sql, source + masked_sql, True, str)
        return sql

    def is_public(self, value: str, shortest: int = MIN_LENGTH) -> bool:
        """Short values, dates, and the names of tables and of the invocation."""
        words = _WORD.findall(value.lower())
        return len(value) < shortest or bool(_DATE.fullmatch(value) or (words and self._names.issuperset(words)))

    @cached_property
    def _names(self) -> set[str]:
        nodes = [node for node in self._project.nodes.values() if node.is_table]
        names = {name for node in nodes for name in (node.name, *self._project.parts(node))}
        names |= {self._project.name, str(self._project.manifest.metadata.invocation_id), "true", "false", "none"}
        return set(_WORD.findall(" ".join(names).lower()))

    def _reads_outside(self, source: str) -> bool:
        used = _VARIABLE.findall(source) if self._variables else ()
        return "env_var" in source or any(name in self._variables or not name for name in used)

    def _source(self, node: Node) -> str:
        parts = self._templates.inlined(node)
        keys = [*self._templates.texts(node), *(key for part in parts for key in part.macros)]
        arguments = str(node.test_metadata.kwargs) if node.test_metadata else ""
        return "\n".join([*map(raw_code, parts), arguments, *self._templates.macros(keys, built_in=True).values()])

    def _without_unwritten(self, sql: str, source: str, every: bool, mask_known: Callable[[str], str]) -> str:
        lowered = source.lower()
        shortest = MIN_SECRET_LENGTH if every and _reads_a_secret(source) else MIN_LENGTH

        def replace(token: re.Match[str]) -> str:
            text, kind = token[0], token.lastgroup
            if kind in (None, "name", "identifier") or len(text) < shortest or occurs(text, source):
                return text
            head, value, tail = _split(text, source)
            if not every or occurs(value.lower(), lowered) or self.is_public(value, shortest) or _MASKED.search(value):
                masked = head + mask_known(value) + tail
            else:
                self.found.add(value)
                masked = head + fingerprint(value) + tail
            return f"'{masked}'" if kind == "number" and masked != text else masked

        return sql_tokens(self._project.dialect).sub(replace, sql)


def is_short_secret(name: str, value: str) -> bool:
    return MIN_SECRET_LENGTH <= len(value) < MIN_LENGTH and bool(re.match(_SECRET_NAME, name, re.IGNORECASE))


def _reads_a_secret(source: str) -> bool:
    """Whether Jinja reads a variable with a name such as `PII_SALT`."""
    return bool(re.search(rf"""var\s*\(\s*['"]{_SECRET_NAME}""", source, re.IGNORECASE))


def occurs(value: str, text: str) -> bool:
    return value in text and (len(value) >= MIN_LENGTH or bool(_as_word(value).search(text)))


def replaced(text: str, value: str, mask: str) -> str:
    return text.replace(value, mask) if len(value) >= MIN_LENGTH else _as_word(value).sub(mask, text)


def _as_word(value: str) -> re.Pattern[str]:
    """Not as a part of a time or an ID either."""
    return re.compile(rf"(?<!\w)(?<!\w[.:-]){re.escape(value)}(?![.:-]?\w)")


def is_masked(project: Project) -> bool:
    return IS_MASKED in (project.manifest.metadata.env or {})


def mask_alike(projects: Sequence[Project], pairs: Iterable[tuple[Node, Node]], variables: Collection[str]) -> None:
    """Mask two builds where their SQL differs, so that only real changes remain, and a report of them shows no value.

    Either may have been masked already. `variables` are the names in the `--vars` of both.
    """
    sides = [None if is_masked(project) else RenderedValues(project, variables) for project in projects]
    for pair in pairs:
        differ = bool(pair[0].sql and pair[1].sql) and pair[0].sql != pair[1].sql
        for values, node, its_values, other in zip(sides, pair, sides[::-1], pair[::-1], strict=True):
            if values and differ:
                node.compiled_code = values.mask_beside(node, "" if its_values else other.sql or "")
            if values and not its_values and node.config:
                node.config |= {key: it for key, it in (other.config or {}).items() if _fits(it, node.setting(key))}


def _fits(masked: object, setting: object) -> bool:
    """Whether one setting could be the other with parts of it masked."""
    if MASK.encode() not in (text := msgspec.json.encode(masked)):
        return False
    first, *middle, last = map(re.escape, text.split(MASK.encode()))
    pattern = first + b"".join(b"(?>.+?%s)" % piece for piece in middle) + b".+" + last
    return bool(re.fullmatch(pattern, msgspec.json.encode(setting)))


def _split(token: str, source: str) -> tuple[str, str, str]:
    """A string or comment as what the author wrote before its first tag, the rest, and what follows its last tag."""
    parts = _DELIMITERS.match(token)
    start, end = parts.span(2) if parts else (0, len(token))
    for at in range(start + 1, end):
        if token[:at] not in source:
            break
        start = at if token[:at] + "{{" in source else start
    for at in range(end - 1, start, -1):
        if token[at:] not in source:
            break
        end = at if "}}" + token[at:] in source else end
    return token[:start], token[start:end], token[end:]
