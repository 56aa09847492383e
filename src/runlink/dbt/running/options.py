"""What a DAG author asks of dbt, and the command line that says it."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runlink.core.errors import RunlinkError
from runlink.dbt.running.connections import Connection

Words = str | Sequence[str] | None

_REFRESHING = ("build", "run", "seed", "compile")


@dataclass(frozen=True)
class Options:
    project_dir: Path
    command: str = "build"
    executable: str = "dbt"
    profiles_dir: Path | None = None
    connection: Connection | None = None
    profile_args: Mapping[str, Any] = field(default_factory=dict)
    profile: str | None = None
    target: str | None = None
    select: Words = None
    exclude: Words = None
    selector: str | None = None
    vars: Mapping[str, Any] | str | None = None
    threads: int | str | None = None
    full_refresh: bool = False
    state: str | None = None
    defer: bool = False
    env: Mapping[str, Any] = field(default_factory=dict)
    extra_args: Words = None
    deps: bool = False
    namespace: str | None = None

    def arguments(self, state: Path | None) -> list[str]:
        """`state` is the local folder that holds the state's artifacts."""
        if self.defer and not self.state:
            raise RunlinkError("defer needs state: the folder or URL of the manifest.json to defer to.")
        words = _split(self.command)
        for name, selection in (("select", self.select), ("exclude", self.exclude)):
            for item in [selection] if isinstance(selection, str) else selection or ():
                words += _valued(**{name: str(item).strip()})
        words += _valued(selector=self.selector, threads=self.threads, state=state)
        refreshes = self.full_refresh and self.command.partition(" ")[0] in _REFRESHING
        words += ["--full-refresh"] * refreshes + ["--defer"] * self.defer
        variables = self.vars if isinstance(self.vars, str) else self.vars and json.dumps(self.vars, default=str)
        return words + _valued(profile=self.profile, target=self.target, vars=variables) + _split(self.extra_args)

    def retry_arguments(self) -> list[str]:
        """dbt takes the selection and the other flags from the results of the run that it retries."""
        return ["retry", *_valued(threads=self.threads), *(_split(self.extra_args) if self.command == "retry" else ())]


def _valued(**options: Any) -> list[str]:
    return [word for name, value in options.items() if value for word in (f"--{name}", str(value))]


def _split(words: Words) -> list[str]:
    try:
        return shlex.split(words) if isinstance(words, str) else [str(word) for word in words or ()]
    except ValueError as error:
        raise RunlinkError(f"Cannot split dbt's arguments: {error}. Give them as a list.") from None
