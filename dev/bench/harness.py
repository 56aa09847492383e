"""What the benchmarks share: peers' environments, timing and the report line."""

import hashlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

RUNLINK = str(Path(sys.executable).with_name("runlink"))
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "runlink-dev"


def corpus() -> Path:
    """The public test data. Its generators and scorers are in `corpus().parent / "tools"`."""
    return Path(os.environ.get("RUNLINK_CORPUS") or sys.exit("Set RUNLINK_CORPUS to the folder of public test data."))


def peer_environment(*requirements: str, python: str = sys.executable) -> Path:
    """The `bin` folder of a cached virtualenv that holds these packages."""
    folder = CACHE / hashlib.sha256(" ".join(requirements).encode()).hexdigest()[:12]
    if not (folder / "ready").exists():
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", python, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", folder, *requirements], check=True)
        (folder / "ready").touch()
    return folder / "bin"


def median_seconds(action: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def report(what: str, ours: float, unit: str, *, peer: tuple[str, float] | None = None, target: str = "") -> None:
    """Print one figure. Less is better, so the ratio is the peer's figure over ours."""
    against = f"  {peer[0]} {peer[1]:.4g} {unit}  {peer[1] / ours:.1f}x" if peer and ours else ""
    print(f"{what:<64} {ours:.4g} {unit}{against}{f'  (target {target})' if target else ''}", flush=True)
