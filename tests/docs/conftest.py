import pytest

pytest.register_assert_rewrite("tests.docs.manual")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, home, monkeypatch):
    """Each example starts as a new user does."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
