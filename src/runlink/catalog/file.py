"""Loads catalog.yml, again only when it or one of its tracking plans has changed."""

from pathlib import Path

from runlink.catalog.model import Catalog
from runlink.core.errors import RunlinkError

_Stamp = tuple[int, int, int, int] | None

_EMPTY = Catalog()
_loaded: dict[Path, tuple[dict[Path, _Stamp], Catalog]] = {}


def load_catalog(path: Path) -> Catalog:
    """A missing file is an empty catalog. A fault is raised with its file and line."""
    stamps, catalog = _loaded.get(path, ({}, _EMPTY))
    if stamps and all(_stamp(file) == stamp for file, stamp in stamps.items()):
        return catalog
    stamps = {path: _stamp(path)}
    if stamps[path] is None:
        return _EMPTY

    # With no catalog, a command does not pay for importing YAML.
    from runlink.catalog.sections import Sections

    sections = Sections(path)
    stamps |= {plan: _stamp(plan) for plan in sections.plan_files}
    catalog = sections.catalog()
    _loaded[path] = (stamps, catalog)
    return catalog


def _stamp(path: Path) -> _Stamp:
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise RunlinkError(f"Cannot read {path}: {error.strerror}.") from None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
