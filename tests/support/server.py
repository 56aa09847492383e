"""The web app, as a real `runlink serve` on loopback or, quicker to start, in this process."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, replace

import httpx
from fastapi.testclient import TestClient

from runlink.core.settings import load_settings
from runlink.web.access import token_access
from runlink.web.app import create_app
from tests.support.cli import RUNLINK


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    client: httpx.Client


def app_client(access=None, **settings):
    """Use it in a `with`. `settings` replace those of the environment."""
    chosen = replace(load_settings(), **settings)
    app = create_app(chosen, access or token_access(chosen, frozenset(["localhost"])))
    return TestClient(app, base_url="http://localhost")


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
