"""Keeps the artifacts of an unchanged project once on a disk, while each run's folder still has files that dbt reads.

When a job runs again, the manifest of its previous run becomes a hard link to an earlier one that says the same. What
differs, its `metadata`, goes in a small file beside it.
"""

import hashlib
import os
from pathlib import Path
from typing import Any

import msgspec

from runlink.dbt.artifacts import OWN_METADATA
from runlink.dbt.origin import recorded_origin
from runlink.dbt.storage import replace_file

SHARED = ".memory/manifests"
_RESULTS = ("run_results.json", "sources.json")
# When and in which scratch folder dbt parsed or compiled a node.
_INCIDENTAL = ("created_at", "compiled_path", "build_path", "root_path")


def share_previous(root: Path, job: str) -> None:
    """Call it before `latest` is replaced."""
    try:
        # After a partial parse, a manifest names an earlier run, and only results name their own.
        results = max(filter(Path.exists, (root / job / "latest" / name for name in _RESULTS)), key=os.path.getmtime)
        if origin := recorded_origin(msgspec.json.decode(results.read_bytes())["metadata"].get("env")):
            folder = root / job / origin.context.run.run_id
            manifest = msgspec.json.decode((folder / "manifest.json").read_bytes())
            metadata = manifest.pop("metadata")
            _drop_repeated_code(folder / "run_results.json", manifest["nodes"])
            _share(folder / "manifest.json", root / SHARED / f"{_digest(manifest)}.json", metadata)
    except (OSError, ValueError, msgspec.DecodeError, KeyError):  # No previous run, or no hard links.
        return


def _share(own: Path, shared: Path, metadata: Any) -> None:
    written_at = own.stat().st_mtime
    if (own.parent / OWN_METADATA).exists():
        return
    if not shared.exists():
        shared.parent.mkdir(parents=True, exist_ok=True)
        os.link(own, shared)
    # A folder is pruned by its oldest file, and a shared manifest by its last use.
    _write_as_of(own.parent / OWN_METADATA, metadata, written_at)
    if not own.samefile(shared):
        os.link(shared, link := own.with_suffix(f".{os.getpid()}.part"))
        link.replace(own)
    shared.touch()


def _drop_repeated_code(path: Path, nodes: dict[str, Any]) -> None:
    """The manifest has it too."""
    if path.exists():
        saved = msgspec.json.decode(path.read_bytes())
        for result in saved["results"]:
            if result.get("compiled_code") == nodes.get(result["unique_id"], {}).get("compiled_code"):
                result["compiled_code"] = None
        _write_as_of(path, saved, path.stat().st_mtime)


def _write_as_of(path: Path, content: Any, at: float) -> None:
    replace_file(path, msgspec.json.encode(content))
    os.utime(path, (at, at))


def _digest(manifest: dict[str, Any]) -> str:
    sections = (section for section in manifest.values() if isinstance(section, dict))
    for value in (value for section in sections for value in section.values()):
        for entry in (entry for entry in (value if isinstance(value, list) else [value]) if isinstance(entry, dict)):
            entry |= dict.fromkeys(_INCIDENTAL)
            (entry.get("depends_on") or {}).get("macros", []).sort()  # In the order in which threads called them.
    return hashlib.sha256(msgspec.json.encode(manifest, order="sorted")).hexdigest()[:32]
