"""Runs the real command."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.spec import assert_valid

RUNLINK = str(Path(sys.executable).with_name("runlink"))


def runlink(*arguments, code=0, **options):
    done = subprocess.run([RUNLINK, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def runlink_json(*arguments, **options):
    return json.loads(runlink(*arguments, "--json", **options).stdout)


def exported(**options):
    """Every event in the store, each checked against the spec."""
    return assert_valid(json.loads(line) for line in runlink("export", **options).stdout.split("\n") if line)
