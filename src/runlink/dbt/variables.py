"""dbt's variables: those given with `--vars`, and those that a project defines."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from runlink.core.errors import RunlinkError
from runlink.dbt.artifacts import read_results

PROJECT_FILES = ("dbt_project.yml", "vars.yml")
"""Those that can define variables."""


def given_variables(given: Any) -> dict[str, Any]:
    """From the text of `--vars`, or the mapping that dbt saves for it. Empty for a bad one, which dbt explains."""
    if isinstance(given, str):
        import yaml  # Here, since many projects have no variables.

        with suppress(yaml.YAMLError, ValueError, RecursionError):
            given = yaml.load(given, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return {str(name): value for name, value in given.items()} if isinstance(given, dict) else {}


def last_variables(target_dir: Path) -> dict[str, Any]:
    """The `--vars` of the last invocation that left results, whether it executed or only compiled."""
    path = target_dir / "run_results.json"
    return given_variables((read_results(path).args or {}).get("vars") if path.exists() else None)


def defined_variables(text: str) -> list[tuple[str, str]]:
    """Each name and definition in a project's file: first those that it sets for one package, then its own."""
    own = given_variables(given_variables(text).get("vars")) if "vars" in text else {}
    scoped = [pair for scope in own.values() if isinstance(scope, dict) for pair in scope.items()]
    return [(str(name), str(value)) for name, value in (*scoped, *own.items())]


def project_files(project_dir: Path) -> list[str]:
    texts = []
    for name in PROJECT_FILES:
        with suppress(OSError):
            texts.append((project_dir / name).read_text("utf-8-sig", "replace"))
    return texts


def has_flag(project_dir: Path, name: str) -> bool:
    texts = (text for text in project_files(project_dir) if name in text)
    return any(given_variables(given_variables(text).get("flags")).get(name) is True for text in texts)


def variables_from_env(project_dir: Path) -> set[str]:
    texts = (text for text in project_files(project_dir) if "env_var" in text)
    return {name for text in texts for name, definition in defined_variables(text) if "env_var" in definition}


def outside_variables(target_dir: Path) -> set[str]:
    """The names of the variables whose values a build took from `--vars` or the environment, as far as files tell."""
    names = variables_from_env(target_dir.resolve().parent)
    with suppress(RunlinkError):
        names.update(last_variables(target_dir))
    return names
