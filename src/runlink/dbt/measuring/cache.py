"""What measuring keeps beside the artifacts, so that a build of some models knows their parents."""

import logging
from collections.abc import Collection, Mapping
from typing import TypeVar

import msgspec

from runlink.core.errors import RunlinkError
from runlink.dbt.measuring.tables import Marks
from runlink.dbt.project import Project
from runlink.dbt.project_cache import cache_name
from runlink.dbt.storage import Storage
from runlink.measure.tables import Remembered

log = logging.getLogger(__name__)

_T = TypeVar("_T")


class _Saved(msgspec.Struct):
    tables: dict[str, Remembered] = {}
    pii_digest: str = ""
    private: dict[str, Marks] = {}


class MeasuringCache:
    def __init__(self, storage: Storage, project: Project) -> None:
        self._storage = storage
        self._nodes = project.nodes
        self._name = cache_name(f"{project.name}-measured", project.target_name)

    def read(self, pii_digest: str) -> tuple[dict[str, Remembered], dict[str, Marks]]:
        """What is known of each table, and its private columns unless the PII tags have changed."""
        try:
            saved = msgspec.json.decode(self._storage.read(self._name) or b"{}", type=_Saved)
        except (RunlinkError, msgspec.DecodeError):
            saved = _Saved()
        return saved.tables, saved.private if saved.pii_digest == pii_digest else {}

    def update(
        self, keys: Collection[str], tables: Mapping[str, Remembered], private: Mapping[str, Marks], pii_digest: str
    ) -> None:
        """Of these tables only: another task may have built others meanwhile."""

        def merged(ours: Mapping[str, _T], others: dict[str, _T]) -> dict[str, _T]:
            both = others | {key: ours[key] for key in keys if key in ours}
            return {key: value for key, value in both.items() if key in self._nodes}

        other_tables, other_private = self.read(pii_digest)
        saved = _Saved(merged(tables, other_tables), pii_digest, merged(private, other_private))
        try:
            self._storage.write({self._name: msgspec.json.encode(saved)})
        except RunlinkError as error:
            log.warning("The next build will choose its time columns afresh. %s", error)
