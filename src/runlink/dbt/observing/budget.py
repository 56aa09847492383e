"""One time budget for measuring, shared by all the dbt commands of a DAG run."""

from contextlib import suppress

import msgspec

from runlink.core.errors import RunlinkError
from runlink.dbt.measuring.step import allowed_seconds
from runlink.dbt.project_cache import digest
from runlink.dbt.storage import Storage


class _Seconds(msgspec.Struct):
    building: float = 0
    measuring: float = 0


class Budget:
    """It lies beside the artifacts, where workers share it. Commands that measure at once may each use what is left."""

    def __init__(self, storage: Storage, dag_run_id: str, least: float) -> None:
        self._storage = storage
        self._name = f".memory/attempts/{digest(['budget', dag_run_id])}.json"  # `prune` removes these.
        self._least = least

    def left(self, building: float) -> float:
        """For a command that has just built for so long."""
        so_far = self._read()
        return allowed_seconds(self._least, so_far.building + building) - so_far.measuring

    def add(self, building: float, measuring: float) -> None:
        so_far = self._read()
        total = _Seconds(so_far.building + building, so_far.measuring + measuring)
        self._storage.write({self._name: msgspec.json.encode(total)})

    def _read(self) -> _Seconds:
        with suppress(RunlinkError, msgspec.DecodeError):
            return msgspec.json.decode(self._storage.read(self._name) or b"{}", type=_Seconds)
        return _Seconds()
