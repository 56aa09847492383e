"""Changes to a seed's file. dbt's checksum of one over 1 MiB is only its path, so the file itself is read."""

import csv
import hashlib
from collections.abc import Iterator
from pathlib import Path

from runlink.answers.check.changes.failures import failure
from runlink.answers.check.changes.projects import ProjectPair, ProjectVersion
from runlink.dbt.artifacts import Node
from runlink.sql.comparison import Difference

_MAX_HEADER = 100_000


def seed_differences(pair: ProjectPair, old: Node, new: Node) -> Iterator[Difference]:
    """Also tells each version the seed's columns."""
    before, after = _file(pair.base, old), _file(pair.head, new)
    before = None if before == after else before  # Two target folders of one checkout.
    if before and after:
        was, now = _header(before, old), _header(after, new)
        pair.base.known[old.unique_id], pair.head.known[new.unique_id] = dict.fromkeys(was), dict.fromkeys(now)
        yield from (Difference("drop", name, "dropped") for name in was if name not in now)
        yield from (Difference("add", name, "added") for name in now if name not in was)
        # DuckDB loads the file by position, and the others by name.
        is_misfit = len(now) != len(was) if pair.head.project.dialect == "duckdb" else not set(now) <= set(was)
        if is_misfit and not new.setting("full_refresh"):
            yield failure("dbt does not alter a seed's table. It needs a full refresh")
    is_large = any(node.digest and node.digest == node.original_file_path for node in (old, new))
    hashes: list[str | None] = [old.digest, new.digest]
    if is_large:
        measured = [
            it.seed_hash if (it := v.figures.get(n.unique_id)) else None
            for v, n in ((pair.base, old), (pair.head, new))
        ]
        hashes = measured if all(measured) and not (before and after) else [_hash(before), _hash(after)]
    if is_large and not all(hashes):
        detail = (
            "the seed is over 1 MiB and may have changed. Keep both target folders in their checkouts to compare it"
        )
        yield Difference("data", None, detail, hashes)
    elif hashes[0] != hashes[1]:
        yield Difference("data", None, "the seed file changed", hashes)


def _file(version: ProjectVersion, node: Node) -> Path | None:
    checkout = version.folder.resolve().parent
    folder = (
        checkout if node.package_name == version.project.name else checkout / "dbt_packages" / str(node.package_name)
    )
    path = (folder / (node.original_file_path or "").replace("\\", "/")).resolve()
    return path if path.suffix.lower() == ".csv" and path.is_file() else None


def _hash(path: Path | None) -> str | None:
    return None if path is None else hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n").strip()).hexdigest()


def _header(path: Path, node: Node) -> list[str]:
    delimiter = (node.setting("delimiter") or ",")[0]
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return [name.lower() for name in next(csv.reader([file.readline(_MAX_HEADER)], delimiter=delimiter), [])]
