"""Finds the secrets that an invocation can see, and removes them from its SQL, messages and artifacts.

What the project's author wrote is never changed, so the artifacts still serve as dbt's `--state`.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from runlink.core.redaction import MASK, redact
from runlink.dbt.artifacts import Node
from runlink.dbt.masking.parse_file import ParseFile
from runlink.dbt.masking.rendered_values import (
    IS_MASKED,
    MIN_LENGTH,
    RenderedValues,
    fingerprint,
    is_masked,
    is_short_secret,
    occurs,
    replaced,
)
from runlink.dbt.project import Project
from runlink.dbt.templating.templates import raw_code
from runlink.dbt.variables import project_files, variables_from_env

_SECRET_NAME = re.compile(
    r"^DBT_ENV_SECRET|(?:^|[_-])(?:pass|pwd)$"
    r"|(?:password|passwd|passphrase|secret|token|(?:api|access|secret|private|account)[_-]?key)(?:_content)?$",
    re.IGNORECASE,
)
_ENV_VAR = re.compile(r"""env_var\s*\(\s*\\?['"]([^'"\\]+)""")
# Names are public, and other tools join on them. A password that equals one, such as `postgres`, must not break them.
_NAMES = {"unique_id", "name", "alias", "identifier", "database", "schema", "relation_name", "package_name", "fqn"}
_NAMES |= {"adapter_type", "project_name", "dbt_schema_version", "nodes", "macros", "attached_node", "status"}
_AS_WRITTEN = {"raw_code", "raw_sql", "macro_sql", "test_metadata", "path", "original_file_path", "checksum"}
_COMPILED = {"compiled_code", "compiled_sql", "extra_ctes"}
# In other settings, such as `materialized` or `grants`, a variable only chooses, and is masked if it is a known secret.
_FREE_TEXT = {"description", "meta", "source_meta", "external", "sql_header", "where", "incremental_predicates"}
_FREE_TEXT |= {"pre-hook", "post-hook", "pre_hook", "post_hook"}


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


class Secrets:
    def __init__(self, env: Mapping[str, str], variables: Mapping[str, Any], target: Mapping[str, Any]) -> None:
        self._env = {name: value for name, value in env.items() if name != "PWD"}
        self._variables = variables
        self._public = {text for name, text in _texts(target) if not is_secret_name(name)} | {"false"}
        given = [*_texts(self._env), *_texts(variables), *_texts(target)]
        # The host's masker knows secrets by value, such as an Airflow Variable rendered into `vars`.
        self._named = self._usable(text for name, text in given if is_secret_name(name) or redact(text) != text)
        self._read: set[str] = set()
        """Every value that the project reads from outside."""
        self._written = ""
        self._project: Project | None = None
        self._rendered: RenderedValues | None = None

    def learn(self, project: Project, target_dir: Path, project_dir: Path, *, is_dbts_env: bool = True) -> None:
        """Find out from the project's source which values it reads. Until then, only names tell what is secret."""
        if is_masked(project):
            return
        project_file = "\n".join(project_files(project_dir))
        nodes = project.nodes.values()
        sources = [*map(raw_code, nodes), *(str(node.test_metadata.kwargs) for node in nodes if node.test_metadata)]
        parsed = ParseFile.read(target_dir)
        written = "\n".join([*sources, *parsed.written(), project_file, bytes(project.manifest.macros).decode()])
        read = {name: self._env[name] for name in _ENV_VAR.findall(written) if name in self._env} | parsed.env_vars
        rendered = RenderedValues(project, [*self._variables, *variables_from_env(project_dir)], project_file)
        given = [*_texts([read, self._variables])]
        values = self._usable(text for _, text in given) - {"DBT_DEFAULT_PLACEHOLDER"}
        if not is_dbts_env:
            described = parsed.rendered_in_descriptions(nodes)
            values |= self._usable(text for text in described if not any(value in text for value in values))
        values = {value for value in values if not rendered.is_public(value)}
        values |= {text for name, text in given if is_short_secret(name, text)} - self._public
        self._read = {value for value in values if not occurs(value, written)}
        self._named |= self._read & {value for name, value in read.items() if is_secret_name(name)}
        self._project, self._written = project, written
        if read or self._variables or "env_var" in written:
            self._rendered = rendered

    def mask(self, text: str) -> str:
        """For messages."""
        values = self._named | self._read | self._found()
        return _replace(text, values) if values else text

    def sql(self, node: Node, code: str | None) -> str | None:
        """Compiled code, with a fingerprint for each value that came from outside the project."""
        if not code or not self._rendered:
            return code
        values = {value for value in self._named | self._read if value in code and not occurs(value, self._written)}
        if node.language != "python":
            code = self._rendered.mask(node, code, lambda text: _replace(text, values, fingerprint))
            values = {value for value in values & self._named if not self._rendered.is_public(value)}
        return _replace(code, values)

    def are_in(self, data: bytes) -> bool:
        return any(value.encode(errors="replace") in data for value in self._named | self._read)

    def scrub(self, artifact: bytes) -> bytes:
        """A JSON artifact with no secrets, row values or values of `--vars`. Other bytes are kept as they are."""
        sections: dict[str, Any] = msgspec.json.decode(artifact, type=dict[str, msgspec.Raw])
        for key, raw in sections.items():
            if key == "args":
                sections[key] = _redacted(_without_vars(msgspec.json.decode(raw) or {}), self.mask)
            elif key == "results":
                sections[key] = [self._clean_result(result) for result in msgspec.json.decode(raw)]
            elif key == "metadata":
                sections[key] = metadata = msgspec.json.decode(raw)
                if isinstance(env := metadata.get("env"), dict):
                    own = {name: value for name, value in env.items() if name.startswith("RUNLINK_")}
                    metadata["env"] = _redacted(env, self.mask) | own | {IS_MASKED: "true"}
            elif key not in ("parent_map", "child_map", "group_map", "macros") and memoryview(raw)[0] == ord("{"):
                sections[key] = self._clean_section(msgspec.json.decode(raw, type=dict[str, msgspec.Raw]))
        return msgspec.json.encode(sections)

    def _clean_result(self, result: dict[str, Any]) -> dict[str, Any]:
        code = self._compiled(result.get("unique_id", ""), result)
        return dict(_redacted({key: result[key] for key in result if key not in code}, self.mask)) | code

    def _clean_section(self, entries: dict[str, msgspec.Raw]) -> dict[str, Any]:
        """An entry with nothing to mask is copied unread, which is nearly all of them."""
        nodes = self._project.nodes if self._project else {}
        changed = {key for key in entries if (node := nodes.get(key)) and self.sql(node, node.code) != node.code}
        known = {value for value in self._named | self._found() if not occurs(value, self._written)}
        spellings = (json.dumps(text, ensure_ascii=flag)[1:-1] for text in known | self._read for flag in (True, False))
        clues = {text.encode(errors="replace") for text in spellings}
        cleaned: dict[str, Any] = dict(entries)
        for key, raw in entries.items():
            if key in changed or any(clue in bytes(raw) for clue in clues):
                entry = msgspec.json.decode(raw)
                cleaned[key] = self._clean(entry, known)
                if isinstance(entry, dict):
                    cleaned[key] |= self._compiled(key, entry)
        return cleaned

    def _compiled(self, key: str, entry: dict[str, Any]) -> dict[str, Any]:
        """The fields of a node or a result that hold compiled code, masked."""
        if not self._project or not (node := self._project.nodes.get(key)):
            return {}
        return {
            name: [cte | {"sql": self.sql(node, cte.get("sql"))} for cte in code]
            if isinstance(code, list)
            else self.sql(node, code)
            for name, code in entry.items()
            if name in _COMPILED
        }

    def _clean(self, value: Any, secrets: set[str], name: str = "") -> Any:
        if name in _NAMES or name in _AS_WRITTEN:
            return value
        secrets = secrets | self._read if name in _FREE_TEXT else secrets
        if isinstance(value, dict):
            return {key: self._clean(item, secrets, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self._clean(item, secrets, name) for item in value]
        return _replace(value, secrets) if isinstance(value, str) else value

    def _found(self) -> set[str]:
        return self._rendered.found.copy() if self._rendered else set()

    def _usable(self, texts: Iterable[str]) -> set[str]:
        return {text for text in texts if len(text) >= MIN_LENGTH and text not in self._public}


def _replace(text: str, values: set[str], mask: Callable[[str], str] = lambda _: MASK) -> str:
    for value in sorted((value for value in values if value in text), key=lambda value: (-len(value), value)):
        text = replaced(text, value, mask(value))
    return text


def _redacted(value: Any, mask: Callable[[str], str], name: str = "") -> Any:
    """For what dbt or the warehouse wrote, where a secret is also known by its shape and by its key."""
    if isinstance(value, dict):
        return {key: _redacted(item, mask, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, mask, name) for item in value]
    if not value or not isinstance(value, str) or name in _NAMES:
        return value
    return MASK if is_secret_name(name) else redact(mask(value))


def _without_vars(arguments: dict[str, Any]) -> dict[str, Any]:
    """Their names stay, so that a retry can tell which ones it must be given again."""
    names = arguments.get("vars")
    kept = {key: value for key, value in arguments.items() if key != "invocation_command"}
    return kept | {"vars": dict.fromkeys(names, MASK) if isinstance(names, dict) else {}}


def _texts(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _texts(item, str(key))
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, name)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        yield name, str(value)
