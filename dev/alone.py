"""Installs the package alone with pip, checks its size, and runs it without Airflow: `python -m dev.alone`."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx

from dev.cluster import free_port, wait_until
from dev.environment import CHECKOUT

LIMIT_MB = 130
INSTALLERS = ("pip", "setuptools", "pkg_resources", "_distutils_hack")
IMPORT_ALL = """
import importlib, pathlib, runlink
root = pathlib.Path(runlink.__file__).parent
for path in root.rglob("*.py"):
    parts = path.relative_to(root).with_suffix("").parts
    # These need an extra, or run inside dbt.
    if not {"airflow", "gx", "mcp", "kafka", "dbt_runlink", "__init__", "__main__"} & set(parts):
        importlib.import_module(".".join(["runlink", *parts]))
"""
RECORD = "import runlink\nwith runlink.track('copy', 'duckdb://shop#raw', 'duckdb://shop#orders'): pass"


def megabytes(site: Path) -> tuple[float, float]:
    """The bytes in its files, and the blocks that `du -m` counts. Both with bytecode."""
    tops = (top for top in site.iterdir() if top.name.partition("-")[0] not in INSTALLERS)
    found = [path.stat() for top in tops for path in (top, *top.rglob("*"))]
    return sum(it.st_size for it in found) / 2**20, sum(it.st_blocks * 512 for it in found) / 2**20


def page(url: str) -> httpx.Response | None:
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False, timeout=60).raise_for_status()
    return None


def main(folder: Path) -> None:
    subprocess.run([sys.executable, "-m", "uv", "build", "--quiet", "--wheel", "-o", folder, CHECKOUT], check=True)
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    python, runlink = folder / "env/bin/python", folder / "env/bin/runlink"
    env = os.environ | {"RUNLINK_HOME": str(folder / "home"), "PYTHONPATH": ""}
    subprocess.run([python, "-m", "pip", "install", "--quiet", *folder.glob("*.whl")], env=env, check=True)
    size, on_disk = megabytes(next(folder.glob("env/lib/*/site-packages")))
    for command in (
        [python, "-c", IMPORT_ALL],
        [python, "-c", RECORD],
        [runlink, "doctor"],
        [runlink, "impact", "raw"],
    ):
        subprocess.run(command, env=env, cwd=folder, check=True)
    port = free_port()
    with subprocess.Popen([runlink, "serve", "--port", str(port)], env=env, cwd=folder) as server:
        try:
            url = f"http://127.0.0.1:{port}/dataset?dataset=orders"
            assert "<svg" in wait_until(lambda: page(url), "the dataset's page", 60).text
        finally:
            server.terminate()
    print(f"The package alone has {size:.1f} MB of files, and takes {on_disk:.1f} MB of disk (limit {LIMIT_MB}).")
    sys.exit(on_disk > LIMIT_MB)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="runlink-alone-") as scratch:
        main(Path(scratch))
