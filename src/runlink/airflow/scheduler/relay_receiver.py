"""The scheduler's end of the relay: takes workers' events out of Airflow's database."""

import logging
import time
import zlib
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
from airflow.models.variable import Variable
from sqlalchemy import delete, select

from runlink.airflow.state.run_registry import RunRegistry
from runlink.airflow.task import relay
from runlink.core.events import is_closing
from runlink.core.facets import Json
from runlink.delivery.outbox import Outbox

log = logging.getLogger(__name__)

BATCH = 50
MOST_WAITING = 50_000
_IS_PARCEL = Variable.key.startswith(relay.PREFIX)


class _Line(NamedTuple):
    data: bytes
    event: Json

    @classmethod
    def of(cls, data: bytes) -> "_Line":
        try:
            return cls(data, msgspec.json.decode(data, type=Json))
        except (ValueError, msgspec.DecodeError, RecursionError):  # The sender makes it a dead letter.
            return cls(data, {})

    def is_of_a_try(self) -> bool:
        match self.event:
            case {"eventType": str(), "run": {"facets": {"runlink_airflow": {"dagId": str(), "dagRunId": str()}}}}:
                return True
        return False


class RelayReceiver:
    def __init__(self, ledger: RunRegistry, outbox: Outbox) -> None:
        self._ledger = ledger
        self._outbox = outbox
        self._places: dict[str, Path] = {}
        """For a run, where the ledger keeps the STARTs of the runs under its try. Read again when one is missing."""
        self._may_reread = True

    def collect(self, session: Any) -> int:
        """Move the oldest parcels from Airflow's database to the outbox. Returns how many there were."""
        parcels = session.scalars(select(Variable).where(_IS_PARCEL).order_by(Variable.id).limit(BATCH)).all()
        for parcel in parcels:
            try:
                self._take(relay.unpack(parcel.val), as_they_are=parcel.key.startswith(relay.AS_THEY_ARE))
            except (zlib.error, ValueError, LookupError, TypeError):
                log.warning("The Variable %s holds no readable events, and is renamed to unreadable.*", parcel.key)
                parcel.key = f"unreadable.{parcel.key}"[:250]
            else:
                session.execute(delete(Variable).where(Variable.id == parcel.id))
            session.commit()
        return len(parcels)

    def _take(self, data: bytes, *, as_they_are: bool) -> None:
        self._may_reread = True
        for is_of_a_try, group in groupby(map(_Line.of, data.splitlines()), _Line.is_of_a_try):
            lines = list(group)
            if is_of_a_try and not as_they_are:
                for line in lines:
                    self._take_own(line.event)
            else:
                self._outbox.append_bytes(b"\n".join(line.data for line in lines))
                for line in () if is_of_a_try else lines:
                    with suppress(OSError, ValueError):  # The events themselves are safe.
                        self._note_child(line)

    def _take_own(self, event: Json) -> None:
        page, run_id = self._ledger.page_of(event), event["run"]["runId"]
        page.record([event])
        if is_closing(event):
            self._places.pop(run_id, None)
        else:
            self._places[run_id] = page.relayed(run_id)

    def _note_child(self, line: _Line) -> None:
        match line.event:
            case {
                "eventType": "START",
                "run": {"runId": str(run_id), "facets": {"parent": {"run": {"runId": str(parent)}}}},
            } if folder := self._place(parent):
                folder.mkdir(exist_ok=True)
                (folder / str(UUID(run_id))).write_bytes(line.data)
                self._places[run_id] = folder
            case {"run": {"runId": str(run_id)}} if is_closing(line.event) and (folder := self._place(run_id)):
                del self._places[run_id]
                (folder / str(UUID(run_id))).unlink()

    def _place(self, run_id: str) -> Path | None:
        if run_id not in self._places and self._may_reread:
            self._may_reread = False
            self._places = dict(pair for page in self._ledger.pages() for pair in page.relayed_places())
        return self._places.get(run_id)


def show_presence(session: Any) -> None:
    """Workers stop sending when this is an hour old. A site without such workers never has the Variable."""
    if presence := session.scalar(select(Variable).where(Variable.key == relay.PRESENCE)):
        presence.val = str(int(time.time()))
        session.commit()


def trim(session: Any) -> None:
    """Keep Airflow's database from filling up while nothing can be collected. As in the outbox, the newest are lost."""
    surplus = select(Variable.id).where(_IS_PARCEL).order_by(Variable.id).offset(MOST_WAITING)
    if first := session.scalar(surplus.limit(1)):
        newest = delete(Variable).where(_IS_PARCEL, Variable.id >= first)
        session.execute(newest.execution_options(synchronize_session=False))
        session.commit()
        log.warning("More than %d Variables named %s* wait, so the newest are dropped.", MOST_WAITING, relay.PREFIX)
