"""Web links to commits, for hosts whose kind shows in their name."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from runlink.core.facets import Json
from runlink.store.reads.facets import text


class _Host(NamedTuple):
    commit: str
    compare: str


_GITHUB = _Host("commit/{bad}", "compare/{good}...{bad}")
_HOSTS = {
    "github": _GITHUB,
    "ghe.com": _GITHUB,
    "gitea": _GITHUB,
    "forgejo": _GITHUB,
    "codeberg.org": _GITHUB,
    "gitlab": _Host("-/commit/{bad}", "-/compare/{good}...{bad}"),
    "bitbucket.org": _Host("commits/{bad}", "branches/compare/{bad}%0D{good}"),
}
_REMOTE = re.compile(r"(?:(https?|ssh|git)://)?(?:[^/@]*@)?([a-z0-9.-]+)(:\d+(?=/))?[:/]([\w.~/-]+?)(?:\.git)?/?", re.I)


class Code(msgspec.Struct):
    repository: str | None
    path: str | None
    commit_url: str | None
    sql: str | None


def code_of(job_facets: dict[str, Json], sha: str | None) -> Code:
    place = job_facets.get("sourceCodeLocation")
    repository = text(place, "repoUrl") or text(place, "url")
    sql = text(job_facets.get("sql"), "query")
    return Code(repository, text(place, "path"), commit_links(repository, None, sha)[0], sql)


@lru_cache(maxsize=256)  # One commit passes over every job.
def commit_links(repository: str | None, good: str | None, bad: str | None) -> tuple[str | None, str | None]:
    """The page of the commit `bad`, and the page that compares it with `good`."""
    remote = _REMOTE.fullmatch((repository or "")[:500])
    host = remote and next((host for name, host in _HOSTS.items() if name in remote[2].lower()), None)
    if not remote or not host or not bad:
        return None, None
    scheme, name, port, path = remote.groups()
    # The port of an SSH remote is not that of its web pages.
    site = f"{scheme}://{name}{port or ''}" if scheme in ("http", "https") else f"https://{name}"
    shas = {"good": quote(good or "", safe=""), "bad": quote(bad, safe="")}
    commit, compare = (f"{site}/{path}/{page.format_map(shas)}" for page in host)
    return commit, compare if good and good != bad else None
