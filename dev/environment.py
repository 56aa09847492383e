"""Makes the virtualenv that `dev/demo` and `dev/test` run in, outside the checkout. Standard library only."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

from dev.bench.harness import CACHE

CHECKOUT = Path(__file__).resolve().parent.parent
CONSTRAINTS = CHECKOUT / "dev" / "constraints.txt"


def prepare(group: str) -> Path:
    """Install Runlink and a dependency group of pyproject.toml, unless that is done. Returns the `bin` folder."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"Runlink needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    folder = CACHE / f"env-{_digest(f'{CHECKOUT}{sys.version}'.encode())}"
    done = folder / f"{group}-{_digest(CONSTRAINTS.read_bytes() + (CHECKOUT / 'pyproject.toml').read_bytes())}"
    python = folder / "bin" / "python"
    if not done.exists():
        print(f"Installing Runlink, Airflow, dbt and Great Expectations into {folder}", flush=True)
        if not (folder / "bin" / "uv").exists():
            venv.create(folder, with_pip=True, symlinks=True, clear=True)
            _run(python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-c", CONSTRAINTS, "uv")
        install = ["pip", "install", "--quiet", "--compile-bytecode", "--python", python, "-c", CONSTRAINTS]
        _run(python, "-m", "uv", *install, "--editable", ".", "--group", group)
        done.touch()
    os.environ["PATH"] = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or every command that a test runs would compile Runlink anew.
    return python.parent


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def _run(*command: object) -> None:
    if subprocess.run([str(part) for part in command], cwd=CHECKOUT, check=False).returncode:
        sys.exit("The installation failed; the installer's message is above.")
