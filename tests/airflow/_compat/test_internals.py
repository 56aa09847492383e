from airflow.listeners.listener import ListenerManager

from runlink.airflow._compat import internals
from runlink.airflow.listener import listener


def test_airflows_own_answer_stands_when_its_listener_manager_has_changed(monkeypatch):
    monkeypatch.setattr(ListenerManager, "has_listeners", property(lambda self: "Airflow's"))
    internals.allow_end_from_trigger(listener)
    assert ListenerManager.__new__(ListenerManager).has_listeners == "Airflow's"
    monkeypatch.delattr(ListenerManager, "has_listeners")
    internals.allow_end_from_trigger(listener)
    assert not hasattr(ListenerManager, "has_listeners")
