"""Data.Rentgen, an independent OpenLineage backend, in an environment of its own."""

import os
import subprocess
import sys
from pathlib import Path

from dev.bench.harness import peer_environment

NAME = "Data.Rentgen 0.7.2"
# It imports the last two, which only its `server` extra brings.
_PACKAGES = ("data-rentgen[consumer,postgres]==0.7.2", "asgi-correlation-id", "fastapi")


def rentgen_python() -> Path:
    """It needs Python 3.12."""
    found = subprocess.run(
        [sys.executable, "-m", "uv", "python", "find", "3.12"],
        env=os.environ | {"PYENV_VERSION": "3.12"},  # pyenv's shim refuses to run a version that is not selected.
        capture_output=True,
        text=True,
        check=False,
    )
    if found.returncode:
        sys.exit(f"{NAME} needs Python 3.12 on the PATH, or from `uv python install 3.12`.")
    return peer_environment(*_PACKAGES, python=found.stdout.strip()) / "python"
