import sys
from types import SimpleNamespace

from airflow.listeners.listener import ListenerManager

from runlink.airflow._compat import patches
from runlink.airflow.listener import listener


def test_airflows_own_answer_stands_when_its_listener_manager_has_changed(monkeypatch):
    monkeypatch.setattr(ListenerManager, "has_listeners", property(lambda self: "Airflow's"))
    patches.allow_end_from_trigger(listener)
    assert ListenerManager.__new__(ListenerManager).has_listeners == "Airflow's"
    monkeypatch.delattr(ListenerManager, "has_listeners")
    patches.allow_end_from_trigger(listener)
    assert not hasattr(ListenerManager, "has_listeners")


def test_official_provider_that_has_changed_is_left_alone(monkeypatch):
    changed = SimpleNamespace()
    for module in ("adapter", "openlineage"):
        monkeypatch.setitem(sys.modules, f"airflow.providers.openlineage.plugins.{module}", changed)
    patches.mute_official_in_thread("any")
    patches.keep_official_macros([str])
    assert vars(changed) == {}
