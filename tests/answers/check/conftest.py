import pytest

from runlink.answers.check.gate import check
from tests.support.manifests import write_target


@pytest.fixture
def judged(tmp_path, home, monkeypatch):
    """The verdict on a project and its edits. An edit to None deletes the node."""
    monkeypatch.chdir(tmp_path)

    def run(project, edits, **manifest):
        base = write_target(tmp_path / "base/target", project, **manifest)
        edited = {name: node for name, node in (project | edits).items() if node}
        return check(base, write_target(tmp_path / "head/target", edited, **manifest))

    return run
