"""Things outside the project that tests need."""

import os
import shutil
from pathlib import Path

import pytest


def missing(reason):
    """Skip for want of something, except in CI, which must have everything."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def corpus_folder():
    folder = os.environ.get("RUNLINK_CORPUS")
    if not folder or not Path(folder, "spec").is_dir():
        missing("RUNLINK_CORPUS does not name the folder of public test data")
    return Path(folder)


def program(name, *also_in):
    path = os.pathsep.join([*map(str, also_in), os.environ["PATH"]])
    return shutil.which(name, path=path) or missing(f"{name} is not installed")
