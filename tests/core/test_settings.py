import pytest

from runlink.core.errors import RunlinkError
from runlink.core.settings import DEFAULT_OUTBOX_LIMIT, keys_in_use, load_settings, setting


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    return tmp_path / "airflow.cfg"


def test_defaults_lie_under_airflows_home(tmp_path):
    settings, home = load_settings(), tmp_path / "runlink"
    assert (settings.home, settings.store) == (home, f"sqlite:///{home}/lineage.db")
    assert (settings.artifacts, settings.catalog) == (f"{home}/artifacts", home / "catalog.yml")
    assert (settings.namespace, settings.transport, settings.disabled) == ("default", None, False)


def test_airflows_own_sections_are_read_only_to_find_the_store(config):
    config.write_text("[core]\nnot a setting\n[runlink]\nenvironment = prod\n")
    settings = load_settings()
    assert settings.environment == "prod"
    with pytest.raises(RunlinkError, match="Cannot read"):
        assert settings.store


def test_own_variable_beats_airflows_which_beats_the_file(config, monkeypatch):
    config.write_text("[runlink]\nenvironment = file\n")
    seen = [setting("environment")]
    for name in ("AIRFLOW__RUNLINK__ENVIRONMENT", "RUNLINK_ENVIRONMENT"):
        monkeypatch.setenv(name, name)
        seen.append(setting("environment"))
    assert seen == ["file", "AIRFLOW__RUNLINK__ENVIRONMENT", "RUNLINK_ENVIRONMENT"]


def test_file_is_read_as_airflow_reads_it(config, monkeypatch):
    from airflow.configuration import AirflowConfigParser

    monkeypatch.setenv("TEAM", "data")
    values = {"store": "postgresql://u:p%%40@db/x", "transport": '{"type":\n  "console"}', "git_sha": "$TEAM-1"}
    values["catalog"] = "~/catalog.yml"
    lines = "".join(f"# About {key}\n{key} = {value}\n\n" for key, value in values.items())
    config.write_text(f"[core]\nstore = other\n[runlink]\n{lines}[webserver]\ngit_sha = other\n")
    airflow = AirflowConfigParser()
    airflow.read(config)
    assert str(load_settings().catalog) == airflow.get("runlink", "catalog")
    for key in ("store", "transport", "git_sha"):
        assert setting(key) == airflow.get("runlink", key)


def test_file_saved_on_windows_and_empty_values_are_read(config):
    config.write_bytes(b"\xef\xbb\xbf[runlink]\r\nstore =\r\nnamespace = prod\r\ndisabled = True\r\n")
    settings = load_settings()
    assert (settings.store[:6], settings.namespace, settings.disabled) == ("sqlite", "prod", True)
    assert {"store", "namespace", "disabled"} <= keys_in_use()


def test_official_providers_namespace_is_used_but_not_its_transport(config, monkeypatch):
    config.write_text('[openlineage]\nnamespace = theirs\ntransport = {"type": "console"}\n')
    monkeypatch.setenv("OPENLINEAGE_URL", "unused")
    assert (load_settings().namespace, load_settings().transport) == ("theirs", None)


@pytest.mark.parametrize(("typed", "limit"), [("5", 5 * 2**20), *[(bad, DEFAULT_OUTBOX_LIMIT) for bad in ("0", "1GB")]])
def test_mistyped_outbox_limit_does_not_stop_recording(monkeypatch, typed, limit):
    monkeypatch.setenv("RUNLINK_OUTBOX_LIMIT_MB", typed)
    assert load_settings().outbox_limit == limit


def test_secrets_stay_out_of_errors_and_reprs(config, monkeypatch):
    with monkeypatch.context() as other:
        other.setenv("AIRFLOW_CONFIG", str(config.with_name("absent.cfg")))
        for key in ("STORE", "TRANSPORT", "TOKEN", "READ_TOKEN", "ARTIFACTS"):
            other.setenv(f"RUNLINK_{key}", "canary")
        assert "canary" not in repr(load_settings())
    config.write_text("[runlink]\ncanary\n")
    with pytest.raises(RunlinkError, match=r"airflow\.cfg: ParsingError\.$"):
        load_settings()
