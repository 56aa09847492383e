import shutil
import subprocess
from pathlib import Path

import pytest

from runlink.core.git import Source, find_source, public_url, resolve_source
from tests.support.runs import commit


def git(folder, *arguments):
    subprocess.run(["git", "-C", folder, *arguments], check=True, capture_output=True)


@pytest.fixture
def repo(tmp_path):
    folder = tmp_path.resolve() / "repo"
    (folder / "dags").mkdir(parents=True)
    (folder / "dags/shop.py").touch()
    return folder


def test_follows_each_new_commit(repo):
    first = commit(repo)
    assert find_source(repo / "dags/shop.py") == Source(first, repo.as_uri(), "dags/shop.py", "main")
    second = commit(repo)
    assert find_source(repo).sha == second != first


def test_packed_refs_and_a_detached_head(repo):
    first = commit(repo)
    git(repo, "branch", "old/main")
    second = commit(repo)
    git(repo, "pack-refs", "--all")
    assert find_source(repo).sha == second
    git(repo, "checkout", "--detach", first)
    assert (find_source(repo).sha, find_source(repo).branch) == (first, None)


def test_worktree_behind_a_git_sync_link_even_when_mounted_alone(repo, tmp_path):
    first, _ = commit(repo), commit(repo)
    git(repo, "worktree", "add", "--detach", tmp_path / first, first)
    (tmp_path / "current").symlink_to(tmp_path / first)
    assert find_source(tmp_path / "current/dags/shop.py")[::2] == (first, "dags/shop.py")
    shutil.rmtree(repo)
    assert find_source(tmp_path / "current/dags/shop.py").sha == first


@pytest.fixture
def reftable(repo):
    """Tables that git 2.47 wrote, in blocks of 256 bytes. Both hold `main`, and the older has twelve more branches."""
    shutil.copytree(Path(__file__).with_name("reftable"), repo / ".git/reftable")
    (repo / ".git/HEAD").write_text("ref: refs/heads/.invalid\n")
    return sorted((repo / ".git/reftable").glob("*.ref"))


def test_the_newest_reftable_with_the_branch_gives_the_commit(repo, reftable):
    assert find_source(repo) == Source("031080c90fc94530dfa60eef4e43b665ec2320d1", repo.as_uri(), None, "main")
    (repo / ".git/reftable/tables.list").write_text(reftable[0].name)
    assert find_source(repo).sha == "9d3f1a36f46f8dcc8b62597851ecc2d28f682aff"


def test_a_missing_or_damaged_reftable_gives_no_older_commit_and_never_raises(repo, reftable):
    whole = reftable[1].read_bytes()
    for at in range(len(whole)):
        reftable[1].write_bytes(whole[:at] + b"\xff" + whole[at + 1 :])
        find_source(repo)
        reftable[1].write_bytes(whole[:at])
        assert (found := find_source(repo)) is None or found.sha.startswith("031080c")
    reftable[1].unlink()
    assert find_source(repo) is None


def test_no_commit_is_no_source(repo):
    assert find_source(repo) is None
    git(repo, "init")
    assert find_source(repo) is None


def test_given_sha_wins_and_needs_no_checkout(repo):
    assert resolve_source(repo, "abc123") == Source("abc123", repo.as_uri())
    commit(repo)
    assert resolve_source(repo / "dags", "abc123") == Source("abc123", repo.as_uri(), "dags")


def test_clone_of_a_local_mirror_names_the_real_remote_without_its_password(repo, tmp_path):
    commit(repo)
    git(tmp_path, "clone", "--bare", repo, "mirror")
    git(tmp_path / "mirror", "remote", "set-url", "origin", "https://me:canary@git.test/dags.git")
    git(tmp_path, "clone", tmp_path / "mirror", "clone")
    assert find_source(tmp_path / "clone").url == "https://git.test/dags.git"


def test_version_of_an_airflow_bundle_is_no_part_of_the_checkout_around_it(repo):
    commit(repo)
    git(repo, "clone", "--bare", repo, "bundle/bare")
    git(repo / "bundle/bare", "remote", "set-url", "origin", "https://me:canary@git.test/dags.git")
    found = find_source(repo / "bundle/versions" / ("a" * 40) / "dags/shop.py")
    assert found == Source("a" * 40, "https://git.test/dags.git", "dags/shop.py")


@pytest.mark.parametrize(
    ("remote", "url"),
    [
        ("https://me:can/a@ry@git.test/a.git", "https://git.test/a.git"),
        ("https://git.test/a.git?private_token=canary", "https://git.test/a.git"),
        ("git@git.test:team/a.git", "ssh://git.test/team/a.git"),
        ("ssh://git@git.test:2222/a.git", "ssh://git.test:2222/a.git"),
        ("/srv/a.git", "file:///srv/a.git"),
    ],
)
def test_remote_becomes_a_public_url(remote, url):
    assert public_url(remote) == url
