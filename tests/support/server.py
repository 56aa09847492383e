"""A real `runlink serve` on loopback."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

import httpx

from tests.support.cli import RUNLINK


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    client: httpx.Client


@contextmanager
def serving(*arguments, **settings):
    """`settings` are Runlink's, by key, on top of this process's environment."""
    env = os.environ | {f"RUNLINK_{key.upper()}": str(value) for key, value in settings.items()}
    command = [RUNLINK, "serve", "--port", "0", *arguments]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip().rpartition(" ")[2]
            assert url.startswith("http://"), "the server did not start"
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                yield Server(url, process, client)
        finally:
            process.kill()
