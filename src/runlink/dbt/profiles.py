"""A project's dbt_project.yml and profiles.yml, read as far as it takes to name the warehouse."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from runlink.core.errors import RunlinkError
from runlink.warehouses.places import namespace_of_target

log = logging.getLogger(__name__)

Target = Mapping[str, Any]


def render(value: Any, env: Mapping[str, str], variables: Mapping[str, Any]) -> Any:
    """A setting with its Jinja filled in. None when it cannot be: dbt will explain why, or knows more functions."""
    if not isinstance(value, str) or "{" not in value:
        return value
    from jinja2 import StrictUndefined, TemplateError
    from jinja2.sandbox import SandboxedEnvironment

    jinja = SandboxedEnvironment(undefined=StrictUndefined)
    jinja.filters |= dict.fromkeys(("as_bool", "as_native", "as_number", "as_text"), str)
    try:
        return jinja.from_string(value).render(env_var=_lookup(env), var=_lookup(variables))
    except (TemplateError, ArithmeticError, LookupError, TypeError, ValueError):
        return None


def read_project_file(project_dir: Path) -> dict[str, Any]:
    if not (project_dir / "dbt_project.yml").is_file():
        raise RunlinkError(f"There is no dbt_project.yml in {project_dir}. Name the folder of a dbt project.")
    return _read_mapping(project_dir / "dbt_project.yml")


def find_profiles_dir(folders: Sequence[Path]) -> Path:
    for folder in folders:
        if (folder / "profiles.yml").is_file():
            return folder.absolute()
    raise RunlinkError(
        f"There is no profiles.yml in {' or '.join(map(str, dict.fromkeys(folders)))}. "
        "Name the folder that holds it, with profiles_dir or --profiles-dir."
    )


def read_target(
    profiles_dir: Path, profile_name: str, target_name: str | None, rendered: Callable[[Any], Any]
) -> Target:
    """The rendered settings of one target. Without a name, the profile's default."""
    path = profiles_dir / "profiles.yml"
    profiles = _read_mapping(path)
    profile = profiles.get(profile_name)
    if not isinstance(profile, dict) or not isinstance(outputs := profile.get("outputs"), dict):
        raise RunlinkError(f"{path} has no profile {profile_name!r} with outputs. It has: {_keys(profiles)}.")
    name = target_name or rendered(profile.get("target", "default"))
    if name is None:
        return {}
    if not isinstance(outputs.get(str(name)), dict):
        raise RunlinkError(f"The profile {profile_name!r} in {path} has no target {name!r}. It has: {_keys(outputs)}.")
    return {key: rendered(value) for key, value in outputs[str(name)].items()}


def namespace_of(target: Target, working_dir: Path, profile_name: str) -> str:
    adapter = str(target.get("type") or "dbt")
    if namespace := namespace_of_target(target, working_dir):
        return namespace
    fallback = f"{adapter}://{profile_name}"
    log.warning("Runlink cannot tell this %s warehouse's namespace, and uses %s. Give one.", adapter, fallback)
    return fallback


def _read_mapping(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise RunlinkError(f"Cannot read {path}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The parser's message quotes the line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        raise RunlinkError(f"{path} is not valid YAML{f' at line {mark.line + 1}' if mark else ''}.") from None
    if not isinstance(content, dict):
        raise RunlinkError(f"{path} is empty, or is not a YAML mapping.")
    return content


def _lookup(values: Mapping[str, Any]) -> Any:
    return lambda name, default=None: values[name] if default is None else values.get(name, default)


def _keys(mapping: Mapping[Any, Any]) -> str:
    return ", ".join(map(str, mapping)) or "none"
