"""The private folder of one invocation, so that the project can be read-only and tasks can share it."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml

from runlink.dbt.masking import parse_file
from runlink.dbt.masking.secrets import Secrets
from runlink.dbt.profiles import read_project_file, render
from runlink.dbt.running.command import Command, find_executable
from runlink.dbt.running.connections import target_from
from runlink.dbt.running.options import Options
from runlink.dbt.storage import replace_file

_PACKAGE_FILES = ("packages.yml", "dependencies.yml")
_PARSE_KEPT_SECONDS = 7 * 86_400


def command_in(scratch: Path, options: Options, state: Path | None) -> Command:
    """Points dbt at the private folder through the environment, so that every command of the build shares it."""
    env = os.environ | {name: str(value) for name, value in options.env.items()}
    executable = find_executable(options.executable, env)
    project = read_project_file(options.project_dir)
    (scratch / "target").mkdir()
    places = {"TARGET_PATH": scratch / "target", "LOG_PATH": scratch / "logs", "PROJECT_DIR": options.project_dir}
    env |= {"DBT_USE_COLORS": "false", "DBT_LOG_LEVEL_FILE": "error"}  # dbt 2 refuses `none`, and dbt 1 refuses `off`.
    if options.profiles_dir:
        places["PROFILES_DIR"] = options.profiles_dir
    if options.connection:
        target, secrets = target_from(options.connection, options.profile_args)
        profile = options.profile or render(project.get("profile"), env, {}) or "runlink"
        name = options.target or "prod"
        (scratch / "profiles.yml").write_text(yaml.safe_dump({profile: {"target": name, "outputs": {name: target}}}))
        env |= secrets | {"DBT_PROFILE": profile, "DBT_TARGET": name}
        places["PROFILES_DIR"] = scratch
    if options.deps:
        packages = str(project.get("packages-install-path") or "dbt_packages")
        places["PROJECT_DIR"] = _writable_copy(options.project_dir, packages, scratch / "project")
    for name, place in places.items():
        env[f"DBT_{name}"] = str(place)
        env.pop(f"DBT_ENGINE_{name}", None)  # dbt prefers this spelling.
    return Command(executable, options.arguments(state), env, options.project_dir)


def _writable_copy(project_dir: Path, packages_dir: str, folder: Path) -> Path:
    """The project as links, with room for `dbt deps` to install its packages.

    The folders above it are linked as far up as a local package's `../` reaches.
    """
    listed = "".join(
        path.read_text(errors="replace") for name in _PACKAGE_FILES if (path := project_dir / name).is_file()
    )
    climbs = max((text.count("..") for text in re.findall(r"(?:\.\./?)+", listed)), default=0)
    top = [project_dir, *project_dir.parents][: climbs + 1][-1]
    original, copy = top, folder
    for step in project_dir.relative_to(top).parts:
        _link_all(original, copy, but={step})
        original, copy = original / step, copy / step
    _link_all(original, copy, but={*Path(packages_dir).parts[:1], "package-lock.yml", "target", "logs"})
    with suppress(FileNotFoundError):
        shutil.copyfile(original / "package-lock.yml", copy / "package-lock.yml")
    return copy


@contextmanager
def reusing_parse(kept: Path, target_dir: Path, secrets: Secrets) -> Iterator[None]:
    """A new target folder would make dbt parse the whole project each time."""
    with suppress(OSError):
        shutil.copyfile(kept, target_dir / parse_file.NAME)
    yield
    with suppress(OSError):
        data = (target_dir / parse_file.NAME).read_bytes()
        if secrets.are_in(data):  # dbt saves the environment variables that the project reads.
            return
        replace_file(kept, data, mode=0o600)
        for other in kept.parent.iterdir():
            if other.stat().st_mtime < time.time() - _PARSE_KEPT_SECONDS:
                other.unlink()


def _link_all(original: Path, copy: Path, but: set[str]) -> None:
    copy.mkdir()
    for entry in original.iterdir():
        if entry.name not in but:
            (copy / entry.name).symlink_to(entry)
