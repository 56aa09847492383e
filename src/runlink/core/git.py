"""The commit that a file came from, read from the checkout on every call and without running git."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from runlink.core import reftable

_REFTABLE_HEAD = "ref: refs/heads/.invalid"
_SHA = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")
_REMOTE = re.compile(r'^\[remote "([^"]+)"\][^\[]*?^\s*url\s*=\s*(\S+)', re.MULTILINE)
_URL = re.compile(r"(\w[\w+]*)://(?:.*@)?([^?#]*).*", re.DOTALL)
_SCP_STYLE = re.compile(r"(?:[^/]*@)?([\w.-]+):/?(.*)")


class Source(NamedTuple):
    sha: str
    url: str
    """The repository, without credentials: its remote, or the checkout when it has none."""
    path: str | None = None
    branch: str | None = None


class DagCode(NamedTuple):
    """Where a task's DAG came from."""

    file: str | None = None
    bundle_folder: str | None = None
    bundle_version: str | None = None


def is_sha(text: str) -> bool:
    return _SHA.fullmatch(text) is not None


def find_source(path: str | os.PathLike[str]) -> Source | None:
    """The commit checked out around `path`, or None when there is none."""
    folder = real = os.path.realpath(path)  # git-sync publishes each commit behind a link.
    # On strings: every task does this, and pathlib takes several times as long.
    while not os.access(f"{folder}/.git", os.F_OK):
        if not folder:
            return None
        above, _, name = folder.rpartition("/")
        if above.endswith("/versions") and is_sha(name):
            return _bundle_source(Path(folder), Path(real))
        folder = above
    return _checkout_source(Path(folder or "/"), Path(real))


def resolve_source(path: str | os.PathLike[str], sha: str | None) -> Source | None:
    """As `find_source`, but a SHA known from elsewhere wins over the checkout's."""
    found = find_source(path)
    if not sha or (found and found.sha == sha):
        return found
    return Source(sha, found.url, found.path) if found else Source(sha, Path(path).absolute().as_uri())


def project_source(project_dir: Path, dag: DagCode, sha: str | None) -> Source | None:
    """The project's own checkout. One that comes with the DAG has the DAG's commit. `sha` is the setting."""
    own, of_dag = find_source(project_dir), find_source(dag.file) if dag.file else None
    if own and not (of_dag and (of_dag.url, of_dag.sha) == (own.url, own.sha)):
        return own
    if dag.bundle_folder and project_dir.is_relative_to(Path(dag.bundle_folder).resolve()):
        sha = sha or (dag.bundle_version if is_sha(dag.bundle_version or "") else None)
    return resolve_source(project_dir, sha)


def bundle_mirror(path: Path) -> Path | None:
    """The repository behind a path in a version of a git bundle, which has no .git of its own."""
    real = path.resolve()
    tops = (it for it in (real, *real.parents) if it.parent.name == "versions" and is_sha(it.name))
    return next((mirror for top in tops if (mirror := top.parent.parent / "bare").is_dir()), None)


def public_url(remote: str) -> str:
    """A remote as a URL with no user, password or query."""
    if url := _URL.fullmatch(remote):
        return f"{url[1]}://{url[2]}"
    if scp := _SCP_STYLE.fullmatch(remote):
        return f"ssh://{scp[1]}/{scp[2]}"
    return Path(remote).absolute().as_uri()


def _bundle_source(top: Path, path: Path) -> Source:
    """Airflow keeps each version of a git bundle in `versions/SHA`, without its .git, beside a `bare` mirror."""
    return _source(top.name, _remote(top.parent.parent / "bare"), top, path)


def _checkout_source(top: Path, path: Path) -> Source | None:
    git_dir = top / (_read(top / ".git").removeprefix("gitdir:").strip() or ".git")
    common = git_dir / _read(git_dir / "commondir")  # A worktree shares its refs with the main checkout.
    head, read_ref = _read(git_dir / "HEAD"), _file_ref
    if head == _REFTABLE_HEAD:
        head, read_ref = reftable.read_ref(git_dir, "HEAD"), reftable.read_ref
    ref = head.removeprefix("ref:").strip() if head.startswith("ref:") else None
    sha = read_ref(common, ref) if ref else head
    if not is_sha(sha):
        # git-sync names each worktree after its commit, and often only the worktree is mounted.
        if head or not is_sha(top.name):
            return None
        sha = top.name
    remote = _remote(common)
    if remote and remote.startswith("/"):  # Airflow's git bundles are clones of a local mirror.
        remote = _remote(Path(remote)) or remote
    return _source(sha, remote, top, path, ref.removeprefix("refs/heads/") if ref else None)


def _source(sha: str, remote: str | None, top: Path, path: Path, branch: str | None = None) -> Source:
    file = path.relative_to(top).as_posix() if path != top else None
    return Source(sha, public_url(remote) if remote else top.as_uri(), file, branch)


def _remote(git_dir: Path) -> str | None:
    remotes = dict(_REMOTE.findall(_read(git_dir / "config")))
    remote: str | None = remotes.get("origin") or next(iter(remotes.values()), None)
    return remote.strip('"') if remote else None


def _file_ref(git_dir: Path, name: str) -> str:
    return _read(git_dir / name) or _packed_ref(git_dir, name)


def _packed_ref(git_dir: Path, ref: str) -> str:
    before, found, _ = f"{_read(git_dir / 'packed-refs')}\n".partition(f" {ref}\n")
    return before.rpartition("\n")[2] if found else ""


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""
