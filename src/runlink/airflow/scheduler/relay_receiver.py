"""Takes the events that workers have relayed out of Airflow's Variables."""

import logging
import os
import time
import zlib
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
from sqlalchemy import and_, delete, func, select

from runlink.airflow._compat.internals import conf
from runlink.airflow._compat.models import Variable
from runlink.airflow.state import encryption, variables
from runlink.airflow.state.run_registry import RunRegistry
from runlink.core.events import is_closing
from runlink.core.facets import Json
from runlink.core.settings import Settings
from runlink.delivery.outbox import Outbox
from runlink.delivery.queue import as_lines, write_whole
from runlink.delivery.routes import STORE, TRANSPORT

log = logging.getLogger(__name__)

AT_ONCE = 50
MOST_WAITING = 50_000
_IS_BATCH = Variable.key.startswith(variables.BATCH)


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
    """A batch is copied to the outbox, and deleted only once it is in the store: the outbox may be on a pod's disk.

    Meanwhile its description says which outbox took it, and when. A scheduler with another outbox takes it again.
    """

    def __init__(self, settings: Settings) -> None:
        self._registry = RunRegistry(settings)
        self._outbox = Outbox(settings.home, settings.outbox_limit)
        self._destination = TRANSPORT if settings.store == "none" else STORE
        # Every scheduler has the Fernet keys, the old ones too during a rotation. A site may have none.
        secrets = [*conf.get("core", "fernet_key", fallback="").split(","), conf.get("database", "sql_alchemy_conn")]
        self._keys = [encryption.private_key(secret.strip()) for secret in secrets if secret.strip()]
        self._places: dict[str, Path] = {}
        """For a run, the folder with the STARTs of the runs under its try. Read again when one is missing."""
        self._may_reread = True

    def announce(self, session: Any, *, replace_key: bool) -> None:
        """Tell the workers of every team that a scheduler collects, and which key to encrypt to."""
        for key, value, description in (
            (variables.PUBLIC_KEY, encryption.public_key(self._keys[0]), "Workers encrypt lineage events to this."),
            (variables.COLLECTED_AT, str(int(time.time())), "When a scheduler last looked for lineage events."),
        ):
            variable = session.scalar(select(Variable).where(Variable.key == key))
            variable = variable or Variable(key=key)  # type: ignore[no-untyped-call]
            if replace_key or key != variables.PUBLIC_KEY or not variable.val:
                variable.val, variable.description = value, description
            for team in ("team_id", "team_name"):  # Airflow 3.1 has the first.
                setattr(variable, team, None)
            session.add(variable)
        session.commit()

    def collect(self, session: Any) -> int:
        """Copy the oldest batches from Airflow's database to the outbox. Returns how many there were."""
        mark = self._mark()
        is_new = ~func.coalesce(Variable.description, "").startswith(mark)
        batches = session.scalars(select(Variable).where(_IS_BATCH, is_new).order_by(Variable.id).limit(AT_ONCE)).all()
        for batch in batches:
            try:
                data = encryption.unpack(batch.val or "", self._keys)
                self._take(data, is_registered=batch.key.startswith(variables.REGISTERED_BATCH))
            except (zlib.error, ValueError, LookupError, TypeError):
                log.warning("The Variable %s holds no readable events, and is renamed to unreadable.*", batch.key)
                batch.key = f"unreadable.{batch.key}"[:250]
            else:
                batch.description = f"{mark}{time.time_ns():020}"
            session.commit()
        return len(batches)

    def delete_stored(self, session: Any) -> None:
        mark = self._mark()
        is_taken = and_(_IS_BATCH, Variable.description.startswith(mark))
        if session.scalar(select(Variable.id).where(is_taken).limit(1)) is not None:
            stored_until = time.time_ns() - int(self._outbox.backlog(self._destination).age * 1e9)
            _delete(session, is_taken, Variable.description < f"{mark}{stored_until:020}")

    def _mark(self) -> str:
        """How the description of a batch begins once this outbox has it."""
        if not (name := self._outbox.new.note("name")):
            write_whole(self._outbox.new.folder / "name.txt", (name := os.urandom(8).hex()).encode())
        return f"Lineage events, removed once they are stored. Outbox {name} took them at "

    def _take(self, data: bytes, *, is_registered: bool) -> None:
        self._may_reread = True
        for is_of_a_try, group in groupby(map(_Line.of, data.splitlines()), _Line.is_of_a_try):
            lines = list(group)
            if is_of_a_try and not is_registered:
                for line in lines:
                    self._take_own(line.event)
            else:
                self._outbox.new.append(as_lines(line.data for line in lines))
                for line in () if is_of_a_try else lines:
                    with suppress(OSError, ValueError):  # The events themselves are safe.
                        self._note_child(line)

    def _take_own(self, event: Json) -> None:
        entry, run_id = self._registry.entry_of(event), event["run"]["runId"]
        entry.record([event])
        if is_closing(event):
            self._places.pop(run_id, None)
        else:
            self._places[run_id] = entry.relayed(run_id)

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
            self._places = dict(pair for entry in self._registry.entries() for pair in entry.relayed_places())
        return self._places.get(run_id)


def trim(session: Any) -> None:
    """Keep Airflow's database from filling up while nothing can be stored.

    The copies of what an outbox has taken go first. After that, as in the outbox, the newest are lost.
    """
    surplus = select(Variable.id).where(_IS_BATCH).order_by(Variable.id).offset(MOST_WAITING).limit(1)
    if session.scalar(surplus):
        _delete(session, _IS_BATCH, Variable.description.contains(" took them at "))
    if first := session.scalar(surplus):
        _delete(session, _IS_BATCH, Variable.id >= first)
        log.warning("More than %d Variables named %s* wait, so the newest are dropped.", MOST_WAITING, variables.BATCH)


def _delete(session: Any, *conditions: Any) -> None:
    session.execute(delete(Variable).where(*conditions).execution_options(synchronize_session=False))
    session.commit()
