"""The `runlink_code` facet of a node: a digest of all the code behind it, and the last commits that changed that."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from runlink.core import facets
from runlink.core.facets import Json
from runlink.core.git import Source
from runlink.core.redaction import redact
from runlink.dbt.artifacts import Node
from runlink.dbt.commits.git_log import Commit, Edit, read_log
from runlink.dbt.project import Project
from runlink.dbt.project_cache import digest
from runlink.dbt.templating.templates import Templates, raw_code
from runlink.dbt.variables import PROJECT_FILES, defined_variables, given_variables, project_files
from runlink.sql.text import edit_marks, gist

MAX_COMMITS = 10
_MAX_MARKS = 60
_MAX_DEPTH = 8
_MACRO = re.compile(r"\{%-?\s*macro\s+(\w+).*?\{%-?\s*endmacro\s*-?%\}", re.DOTALL)
_VARIABLE = re.compile(r"""var(?<!\wvar)\s*\(\s*['"]([^'"]+)""")
_SETTINGS = ("materialized", "incremental_strategy", "unique_key", "pre-hook", "post-hook", "column_types")


class _Part(NamedTuple):
    kind: str
    """`file`, `macro`, `variable` or `setting`."""
    name: str


class CodeHistory:
    def __init__(self, project: Project, project_dir: Path, source: Source | None) -> None:
        self._project = project
        self._dir = project_dir
        self._source = source
        self._templates = Templates(project)

    def facet(self, node: Node) -> Json:
        """It stays the same from commit to commit until one touches this node, so the store keeps it once."""
        parts = self._parts(node)
        settings = [node.setting(key) for key in _SETTINGS]
        touching: dict[int, list[tuple[_Part, list[str]]]] = {}
        for part in (*sorted(parts), *_settings_of(node)):
            for place, marks in self._edits.get(part, ()):
                touching.setdefault(place, []).append((part, marks))
        commits = [_entry(self._log[place], touching[place]) for place in sorted(touching)[:MAX_COMMITS]]
        return facets.custom("runlink_code", digest=digest([sorted(parts.values()), settings]), commits=commits)

    def _parts(self, node: Node) -> dict[_Part, str]:
        """Its file, the ephemeral models and macros that it uses, and their variables, each with its meaning."""
        nodes = self._templates.inlined(node)
        macros = self._templates.macros(key for it in nodes for key in it.macros)
        variables = (name for code in (*map(raw_code, nodes), *macros.values()) for name in _VARIABLE.findall(code))
        return (
            {_Part("file", self._path(it)): _meaning(raw_code(it)) or it.digest or "" for it in nodes}
            | {_Part("macro", key.rpartition(".")[2]): _meaning(code) for key, code in macros.items()}
            | {_Part("variable", name): self._variables.get(name, "") for name in variables}
        )

    def _path(self, node: Node) -> str:
        """A package's file is in no commit, and must not be taken for the project's file of that name."""
        path = node.original_file_path if node.package_name == self._project.name else None
        return (path or node.unique_id).replace("\\", "/")

    @cached_property
    def _variables(self) -> dict[str, str]:
        return dict(pair for text in project_files(self._dir) for pair in defined_variables(text))

    @cached_property
    def _log(self) -> list[Commit]:
        return read_log(self._dir, self._source.sha, self._source.path) if self._source else []

    @cached_property
    def _edits(self) -> dict[_Part, list[tuple[int, list[str]]]]:
        """The commits that changed the meaning of each part, by their place in the log."""
        found: dict[_Part, list[tuple[int, list[str]]]] = {}
        for place, commit in enumerate(self._log):
            for part, marks in _changed_parts(commit.edits):
                found.setdefault(part, []).append((place, marks))
        return found


def _changed_parts(edits: list[Edit]) -> Iterator[tuple[_Part, list[str]]]:
    """All of a commit's files together, so that a macro that only moved has not changed."""
    before: dict[_Part, str] = {}
    after: dict[_Part, str] = {}
    for path, old, new in edits:
        if old is None or new is None:
            yield _Part("file", path), []
        else:
            before |= _parts_of_file(path, old)
            after |= _parts_of_file(path, new)
    removed = {part: "" for part in before if part.kind == "setting"}
    for part, new in (removed | after).items():
        if new != (old := before.get(part, "")) and _meaning(new) != _meaning(old):
            yield part, edit_marks(old, new)


def _parts_of_file(path: str, text: str) -> dict[_Part, str]:
    if path in PROJECT_FILES:
        found = {_Part("variable", name): value for name, value in defined_variables(text)}
        return found | dict(_settings_in(given_variables(text) if path == PROJECT_FILES[0] else {}))
    return {_Part("file", path): text} | {_Part("macro", it[1]): it[0] for it in _MACRO.finditer(text)}


def _settings_of(node: Node) -> Iterator[_Part]:
    """Each place in dbt_project.yml that could give it one of the settings."""
    for place in accumulate(node.fqn or (), "{}.{}".format, initial=f"{node.kind}s"):
        yield from (_Part("setting", f"{place}.{key}") for key in _SETTINGS)


def _settings_in(tree: dict[Any, Any], place: tuple[str, ...] = ()) -> Iterator[tuple[_Part, str]]:
    for key, value in tree.items():
        if (name := str(key).lstrip("+").replace("_hook", "-hook")) in _SETTINGS:
            yield _Part("setting", ".".join((*place, name))), str(value)
        elif isinstance(value, dict) and len(place) < _MAX_DEPTH:
            yield from _settings_in(value, (*place, str(key)))


@lru_cache(maxsize=2048)  # Many nodes use the same macros.
def _meaning(code: str) -> str:
    """A digest that layout, comments and letter case do not change. Empty for no code."""
    return digest(found) if (found := gist(code)) else ""


def _entry(commit: Commit, changes: list[tuple[_Part, list[str]]]) -> Json:
    marks = [mark for _, found in changes for mark in found]
    return {
        "sha": commit.sha,
        "author": commit.author[:200],
        "subject": redact(commit.subject)[:200],
        "changed": [name if kind == "file" else f"{kind} {name}" for (kind, name), _ in changes],
        "marks": " ".join(marks) if len(marks) <= _MAX_MARKS else "",
    }
