"""The route through Airflow, for a task that does not share a disk with the scheduler.

Events wait in Airflow's database as Variables until the scheduler collects them. An XCom would not do: Airflow wipes
those when the next try starts, and at each poke of a sensor.
"""

import base64
import fcntl
import logging
import os
import time
import zlib
from collections.abc import Sequence
from typing import Any

import msgspec

from runlink.airflow.compat import ask_supervisor
from runlink.airflow.ledger import Ledger
from runlink.core.facets import Json
from runlink.delivery.outbox import Outbox, encode

log = logging.getLogger(__name__)

PREFIX = "runlink.outbox."
_OWN, _SPOOLED = f"{PREFIX}task.", f"{PREFIX}events."
_DESCRIPTION = "Lineage events on their way to the scheduler, which removes this."
_SPOOL_SECONDS = 10
BATCH = 50
MOST_WAITING = 50_000


def send(events: Sequence[Json]) -> None:
    """Send a try's own events, which pass through the scheduler's ledger."""
    _put(_OWN, encode(events))


def send_spooled(outbox: Outbox) -> None:
    """Send what operators and child processes have emitted on this worker, including those of a killed task."""
    if outbox.new.is_empty() or outbox.has_live_sender():
        return
    deadline = time.monotonic() + _SPOOL_SECONDS
    with (outbox.folder / "relay.lock").open("a") as lock:
        # Without waiting its turn, a task could end and take the disk with it while another is still sending.
        while not _locked(lock) and time.monotonic() < deadline:
            time.sleep(0.02)
        while parcel := outbox.take():
            _put(_SPOOLED, parcel.data)
            outbox.acknowledge(parcel)
            if time.monotonic() > deadline:
                break


def collect(session: Any, ledger: Ledger, outbox: Outbox) -> int:
    """Move the oldest parcels from Airflow's database to the outbox. Returns how many there were."""
    from airflow.models.variable import Variable
    from sqlalchemy import delete, select

    waiting = select(Variable).where(Variable.key.startswith(PREFIX)).order_by(Variable.id).limit(BATCH)
    parcels = session.scalars(waiting).all()
    for parcel in parcels:
        try:
            data = zlib.decompress(base64.b64decode(parcel.val))
            if parcel.key.startswith(_OWN):
                ledger.record(msgspec.json.Decoder().decode_lines(data))
            else:
                outbox.append_bytes(data)
        except (zlib.error, ValueError, LookupError, TypeError):
            log.warning("The Variable %s holds no readable events, and is renamed to unreadable.*", parcel.key)
            parcel.key = f"unreadable.{parcel.key}"[:250]
        else:
            session.execute(delete(Variable).where(Variable.id == parcel.id))
        session.commit()
    return len(parcels)


def trim(session: Any) -> None:
    """Keep Airflow's database from filling up while nothing can be collected. As in the outbox, the newest are lost."""
    from airflow.models.variable import Variable
    from sqlalchemy import delete, select

    ours = Variable.key.startswith(PREFIX)
    if first := session.scalar(select(Variable.id).where(ours).order_by(Variable.id).offset(MOST_WAITING).limit(1)):
        session.execute(delete(Variable).where(ours, Variable.id >= first).execution_options(synchronize_session=False))
        session.commit()
        log.warning("More than %d Variables named %s* wait, so the newest events are dropped.", MOST_WAITING, PREFIX)


def _put(kind: str, data: bytes) -> None:
    # Variable.set would first ask every secrets backend about the key.
    from airflow.sdk.execution_time.comms import PutVariable

    value = base64.b64encode(zlib.compress(data, 3)).decode()
    ask_supervisor(PutVariable(key=kind + os.urandom(12).hex(), value=value, description=_DESCRIPTION))


def _locked(file: Any) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
