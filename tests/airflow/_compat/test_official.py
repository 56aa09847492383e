import sys
from types import SimpleNamespace

from runlink.airflow._compat import official


def test_official_provider_that_has_changed_is_left_alone(monkeypatch):
    changed = SimpleNamespace()
    for module in ("adapter", "openlineage"):
        monkeypatch.setitem(sys.modules, f"airflow.providers.openlineage.plugins.{module}", changed)
    official.mute_in_thread("any")
    official.keep_macros({"any": str})
    assert vars(changed) == {}
