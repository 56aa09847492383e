"""Edits that weaken the gate itself. Unless they are changes, one pull request could clear the way for the next."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import MAXYEAR, datetime
from pathlib import Path
from typing import NamedTuple

from runlink.catalog.file import load_catalog
from runlink.catalog.model import Catalog, Link, Rule
from runlink.catalog.profiles import Profile
from runlink.core.errors import RunlinkError
from runlink.dbt.project import target_folder
from runlink.sql.comparison import Difference

_EVERY_COLUMN = ("*", "*")


class Catalogs(NamedTuple):
    base: Catalog
    head: Catalog


def load_catalogs(path: Path, base: Path, head: Path, *, is_required: bool) -> Catalogs:
    """One version's file is enough, since the change may add the catalog or delete it."""
    files = _versions(path, base, head)
    if is_required and not any(file.exists() for file in files):
        raise RunlinkError(
            f"There is no catalog file at {path}. Correct `--catalog` or the `catalog` setting (RUNLINK_CATALOG),"
            " or leave both out to check without a catalog."
        )
    return Catalogs(*map(load_catalog, files))


def _versions(path: Path, base: Path, head: Path) -> tuple[Path, Path]:
    """A catalog in one version's checkout has its other version at the same place in the other's."""
    projects = [target_folder(version).resolve().parent for version in (base, head)]
    roots, file = projects, path.resolve()
    while roots[0] != roots[1] and roots[0].name == roots[1].name:
        roots = [root.parent for root in roots]
    around = [root for root in roots if file.is_relative_to(root)]
    if roots[0] == roots[1] or not around:
        return path, path
    # One checkout may lie inside the other.
    before, after = (root / file.relative_to(max(around)) for root in roots)
    are_checkouts = all((project / "dbt_project.yml").exists() for project in projects)
    is_deleted = are_checkouts and not roots[1].is_relative_to(roots[0])
    return before if before.exists() else after, after if after.exists() or is_deleted else before


def is_guarded(profile: Profile) -> bool:
    return (profile.tier == 0 or profile.protected) and not profile.retired


def is_guard(rule: Rule) -> bool:
    return rule.tier == 0 or bool(rule.protected)


class Declaration(NamedTuple):
    """What one version says of a dataset."""

    profile: Profile
    rules: Sequence[Rule]

    @property
    def retires(self) -> datetime | None:
        date = next((rule.retired for rule in reversed(self.rules) if rule.retired), None)
        return date if date and date.year < MAXYEAR else None


def weakening(before: Declaration, after: Declaration) -> Difference | None:
    old, new = before.profile, after.profile
    if not is_guarded(old):
        return None
    if not (new.tier == 0 or new.protected):
        now = "is not" if new.tier is None else f"is tier {new.tier}"
        detail = f"it was {'tier 0' if old.tier == 0 else 'protected'}, and now {now}"
        return Difference("guard", None, detail, (old.tier, old.protected, new.tier))
    if after.retires and (not before.retires or after.retires < before.retires):
        return Difference("guard", None, "it is retired, which ends its protection", after.retires)
    was, owners = (sorted(owner.name.lower() for owner in profile.owners) for profile in (old, new))
    detail = f"its owners change from {', '.join(was)} to {', '.join(owners) or 'nobody'}"
    return Difference("owner", None, detail, (was, owners)) if was and was != owners else None


def lost_links(catalogs: Catalogs) -> list[Link]:
    """The catalog's edges that the head drops, or narrows to fewer columns."""
    if catalogs.base is catalogs.head:
        return []
    kept: dict[tuple[str, str], set[tuple[str, str]]] = {}
    for link in catalogs.head.links:
        kept.setdefault(_ends(link), set()).update(_columns(link))
    return [
        link
        for link in catalogs.base.links
        if _EVERY_COLUMN not in (columns := kept.get(_ends(link), set())) and not _columns(link) <= columns
    ]


def _ends(link: Link) -> tuple[str, str]:
    return link.source.text.lower(), link.target.text.lower()


def _columns(link: Link) -> set[tuple[str, str]]:
    feeds = link.fields | {"*": link.reads}
    return {(name.lower(), target.lower()) for target, names in feeds.items() for name in names} or {_EVERY_COLUMN}
