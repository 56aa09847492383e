"""Reads the `transport` setting, without loading the client."""

import json
import re
from collections.abc import Iterator
from typing import Any

from runlink.core.errors import RunlinkError
from runlink.core.facets import Json

_EXAMPLE = '{"type": "http", "url": "http://marquez:5000"}'
_SECRET_KEY = re.compile(r"key$|secret|password|token$|headers|jaas", re.IGNORECASE)


def parse_transport(text: str) -> Json:
    try:
        config = json.loads(text)
    except json.JSONDecodeError as error:
        fault = f"{error.msg}, at character {error.pos + 1}"
        raise RunlinkError(f"The `transport` setting is not JSON ({fault}). Write it like {_EXAMPLE}.") from None
    return _checked(config)


def split(config: Json, name: str = "transport") -> dict[str, Json]:
    """The destinations in a config, by name. Each member of a composite is its own, so that none holds up another."""
    if _checked(config)["type"] == "transform":
        return {key: config | {"transport": inner} for key, inner in split(config.get("transport", {}), name).items()}
    if config["type"] != "composite" or not config.get("continue_on_success", True):
        return {name: config}
    parts = (split(member, f"{name}.{key}") for key, member in members(config).items())
    return {key: leaf for part in parts for key, leaf in part.items()}


def members(composite: Json) -> dict[str, Json]:
    listed = composite.get("transports")
    if isinstance(listed, dict):
        listed = [_checked(config) | {"name": name} for name, config in listed.items() if config]
    if not listed or not isinstance(listed, list):
        raise RunlinkError('A composite transport needs "transports", a list of transports.')
    named: dict[str, Json] = {}
    for config in map(_checked, listed):
        name = re.sub(r"[^A-Za-z0-9_-]", "_", str(config.get("name") or config["type"]))[:60]
        named[f"{name}-{len(named) + 1}" if name in named else name] = config
    return named


def secrets(config: Any, is_secret: bool = False) -> Iterator[str]:
    """The values in a config that no message may quote."""
    if isinstance(config, dict):
        for key, value in config.items():
            yield from secrets(value, is_secret or bool(_SECRET_KEY.search(key)))
    elif isinstance(config, list):
        for value in config:
            yield from secrets(value, is_secret)
    elif is_secret and isinstance(config, str) and len(config.strip()) > 3:
        yield config.strip()


def _checked(config: Any) -> Json:
    if not isinstance(config, dict) or not isinstance(config.get("type"), str):
        raise RunlinkError(f'A transport is a JSON object with a "type", like {_EXAMPLE}.')
    return config
