"""A dbt command line, and the folders and warehouse that it points at."""

import json
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from runlink.core.errors import RunlinkError
from runlink.dbt import profiles
from runlink.dbt.artifacts import read_results
from runlink.dbt.build_flags import Flags
from runlink.dbt.outcomes import EXECUTING_COMMANDS
from runlink.dbt.profiles import Target, render
from runlink.dbt.variables import given_variables

_COMMANDS = {"build", "clone", "compile", "list", "ls", "parse", "retry", "run", "run-operation", "seed", "show"}
_COMMANDS |= {"clean", "debug", "deps", "docs", "init", "snapshot", "source", "test"}
_SHORT_OPTIONS = {"target": "-t", "full-refresh": "-f", "debug": "-d"}
_OLDER_VARIABLES = {"defer": "DBT_DEFER_TO_STATE", "state": "DBT_ARTIFACT_STATE_PATH"}


@dataclass(frozen=True)
class Command:
    executable: str
    arguments: Sequence[str]
    env: Mapping[str, str]
    working_dir: Path

    @property
    def name(self) -> str:
        """Such as `build` or `source freshness`; empty for `dbt --version`."""
        words = ["", *self.arguments, ""]
        for before, word, after in zip(words, words[1:], words[2:], strict=False):
            if word in _COMMANDS and before not in ("--target", "-t", "--profile"):
                return f"{word} {after}".strip() if word in ("docs", "source") else word
        return ""

    @property
    def has_lineage(self) -> bool:
        """False for the likes of `deps`, `ls` and `--help`."""
        asks_for_help = "-h" in self.arguments or "--help" in self.arguments
        return self.name in (*EXECUTING_COMMANDS, "compile", "docs generate", "parse") and not asks_for_help

    def option(self, name: str) -> str | None:
        """The value that dbt will use: the last on the command line, else the environment's."""
        spellings = f"--{name}", _SHORT_OPTIONS.get(name, f"--{name}")
        for word, following in reversed(list(pairwise([*self.arguments, ""]))):
            if word in spellings:
                return following
            if word.startswith(f"--{name}=") or word[:2] in spellings:
                return word.partition("=")[2] if word[:2] == "--" else word[2:]
        return self._from_env(name)

    def is_on(self, name: str) -> bool:
        """The last of `--name` and `--no-name` decides, and without either the environment does."""
        given = [word for word in self.arguments if word in (f"--{name}", f"--no-{name}", _SHORT_OPTIONS.get(name))]
        is_set = (self._from_env(name) or "").strip().lower() in ("1", "true", "t", "yes", "y", "on")
        return given[-1] != f"--no-{name}" if given else is_set

    def _from_env(self, name: str) -> str | None:
        variable = name.upper().replace("-", "_")
        spellings = (f"DBT_ENGINE_{variable}", f"DBT_{variable}", _OLDER_VARIABLES.get(name, ""))
        return next(filter(None, map(self.env.get, spellings)), None)

    def variables(self) -> dict[str, Any]:
        return given_variables(self.option("vars"))


class Site(NamedTuple):
    """A command, and where it works."""

    command: Command
    project_name: str
    project_dir: Path
    target_dir: Path
    profile_name: str
    target: Target
    """The profile's target. It holds secrets."""
    arguments: list[str]
    flags: Flags
    """Those that decide which rows a build writes."""
    deferred: Path | None
    """With `--defer`, the manifest that has the tables of unbuilt parents."""

    def another(self, *words: str) -> Command:
        """Another dbt command for the same project, warehouse and variables."""
        return replace(self.command, arguments=[*words, *self.arguments])


def locate(command: Command) -> Site:
    """Raises RunlinkError when there is no such project, profile or target."""
    here = command.working_dir
    named = command.option("project-dir")
    nearest = (folder for folder in (here, *here.parents) if (folder / "dbt_project.yml").is_file())
    project_dir = here / named if named else next(nearest, here)
    settings = profiles.read_project_file(project_dir)
    target_path = command.option("target-path") or render(settings.get("target-path"), command.env, command.variables())
    target_dir = project_dir / (target_path or "target")
    earlier = _retried(project_dir / (command.option("state") or target_dir)) if command.name == "retry" else {}
    variables = command.variables() or earlier.get("vars") or {}
    rendered = partial(render, env=command.env, variables=variables)
    profile = earlier.get("profile") or command.option("profile") or rendered(settings.get("profile"))
    target = earlier.get("target") or command.option("target")
    named = command.option("profiles-dir")
    usual = [here, Path.home() / ".dbt", project_dir]
    profiles_dir = profiles.find_profiles_dir([here / Path(named).expanduser()] if named else usual)
    same = {"project-dir": project_dir, "profiles-dir": profiles_dir, "profile": profile, "target": target}
    same["vars"] = variables and json.dumps(variables, default=str)
    flags = _flags(command, earlier)
    state = command.option("defer-state") or flags.get("state")
    return Site(
        command,
        str(rendered(settings.get("name")) or project_dir.name),
        project_dir,
        target_dir,
        str(profile),
        profiles.read_target(profiles_dir, str(profile), target, rendered) if profile else {},
        [f"--{name}={value}" for name, value in same.items() if value],
        flags,
        project_dir / str(state) / "manifest.json" if flags.get("defer") and state else None,
    )


def _flags(command: Command, earlier: dict[str, Any]) -> dict[str, Any]:
    """`dbt retry` takes them from the run that it retries, and ignores its own arguments."""
    own = replace(command, arguments=()) if earlier else command
    flags = {name.replace("-", "_"): own.is_on(name) for name in ("defer", "empty", "full-refresh")}
    return flags | {name: own.option(name) for name in ("sample", "state")} | earlier


def _retried(folder: Path) -> dict[str, Any]:
    """`dbt retry` goes to the warehouse of the run that it retries, whatever its own arguments say."""
    try:
        return read_results(folder / "run_results.json").args or {}
    except RunlinkError:  # dbt will explain.
        return {}


def find_executable(name: str, env: Mapping[str, str]) -> str:
    """Looks on PATH, then beside this Python, whose virtualenv need not be activated."""
    path = os.pathsep.join([env.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    if found := shutil.which(os.path.expanduser(name), path=path):  # noqa: PTH111
        return str(Path(found).absolute())
    raise RunlinkError(
        f"There is no dbt executable {name!r}. Install dbt and its adapter, "
        "or give the path of one in another virtualenv with dbt_executable or --executable."
    )
