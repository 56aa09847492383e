"""Finds the secrets that an invocation can see, and removes them from its artifacts."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from runlink.core.redaction import MASK, redact

MIN_LENGTH = 5
"""Masking a shorter text would garble more than it hides."""

_SECRET_NAME = re.compile(
    r"^DBT_ENV_SECRET|(?:^|[_-])(?:pass|pwd)$"
    r"|(?:password|passwd|passphrase|secret|token|(?:api|access|secret|private|account)[_-]?key)(?:_content)?$",
    re.IGNORECASE,
)
# An entry of an artifact with none of these is copied unread, which is nearly all of them.
_CLUES = (
    *(b"pass", b"pwd", b"secret", b"token", b"credential", b"bearer ", b"authorization", b"identified by", b"@"),
    *(b"signature=", b"sig=", b"key=", b"key '", b"key_id", b"private", b"apikey", b"api_key", b"-key", b"slack.com"),
    *(b"accesskey", b"access_key", b"accountkey", b"account_key"),
)
# Names are public, and other tools join on them. A password that equals one, such as `postgres`, must not break them.
_NAMES = {"unique_id", "name", "alias", "identifier", "database", "schema", "relation_name", "package_name", "fqn"}
_NAMES |= {"adapter_type", "project_name", "dbt_schema_version", "nodes", "macros", "attached_node", "status"}


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


class Secrets:
    def __init__(self, env: Mapping[str, str], variables: Mapping[str, Any], target: Mapping[str, Any]) -> None:
        env = {name: value for name, value in env.items() if name != "PWD"}
        given = [*_texts(env), *_texts(variables), *_texts(target)]
        public = {text for name, text in _texts(target) if not is_secret_name(name)}
        # The host's masker knows secrets by value, such as an Airflow Variable rendered into `vars`.
        found = {text for name, text in given if is_secret_name(name) or redact(text) != text}
        usable = (text for text in found - public - {"false"} if len(text) >= MIN_LENGTH)
        self._values = sorted(usable, key=len, reverse=True)
        spellings = (json.dumps(text, ensure_ascii=escaped)[1:-1] for text in self._values for escaped in (True, False))
        self._clues = (*_CLUES, *{text.encode(errors="replace").lower() for text in spellings})

    def mask(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MASK)
        return text

    def are_in(self, data: bytes) -> bool:
        return any(value.encode(errors="replace") in data for value in self._values)

    def scrub(self, artifact: bytes) -> bytes:
        """A JSON artifact with no secrets, row values or values of `--vars`. Other bytes are kept as they are."""
        sections: dict[str, Any] = msgspec.json.decode(artifact, type=dict[str, msgspec.Raw])
        for key, raw in sections.items():
            if key == "args":
                sections[key] = self._clean(_without_vars(msgspec.json.decode(raw) or {}))
            elif key == "results":
                sections[key] = self._clean(msgspec.json.decode(raw))
            elif key not in ("parent_map", "child_map", "group_map") and memoryview(raw)[0] == ord("{"):
                entries = msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
                sections[key] = {name: self._clean_entry(name, entry) for name, entry in entries.items()}
        return msgspec.json.encode(sections)

    def _clean_entry(self, name: str, entry: msgspec.Raw) -> Any:
        return self._clean(msgspec.json.decode(entry), name) if self._has_clue(bytes(entry)) else entry

    def _clean(self, value: Any, name: str = "") -> Any:
        if isinstance(value, dict):
            return {key: self._clean(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self._clean(item, name) for item in value]
        if not value or not isinstance(value, str) or name in _NAMES:
            return value
        return MASK if is_secret_name(name) else redact(self.mask(value))

    def _has_clue(self, data: bytes) -> bool:
        lowered = data.lower()
        return any(clue in lowered for clue in self._clues)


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
