import gc
from unittest.mock import Mock

from runlink.airflow.scheduler import sidecar


def test_starting_the_sidecar_leaves_the_schedulers_garbage_collector_alone(monkeypatch):
    monkeypatch.setattr(sidecar, "_start", Mock())
    before = gc.isenabled(), gc.get_freeze_count()
    sidecar.keep_alive()()
    assert (gc.isenabled(), gc.get_freeze_count()) == before
