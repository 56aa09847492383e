"""Delivery for a command that exists to store events. Unlike a pipeline, it waits, and fails when it cannot."""

import time
from collections.abc import Iterable
from itertools import islice

from runlink.core.errors import RunlinkError
from runlink.core.facets import Json
from runlink.core.settings import Settings
from runlink.delivery.emit import is_left_to_airflow
from runlink.delivery.outbox import Outbox
from runlink.delivery.routes import STORE
from runlink.delivery.sender import Sender

_BATCH = 1000
_STORE_SECONDS = 300


def deliver_now(events: Iterable[Json], settings: Settings) -> int:
    """Returns how many there were."""
    if settings.disabled:
        raise RunlinkError("Runlink is disabled. Unset `disabled`, or use --print.")
    outbox, count, remaining = Outbox(settings.home, settings.outbox_limit), 0, iter(events)
    try:
        while batch := list(islice(remaining, _BATCH)):
            outbox.append(batch)
            count += len(batch)
        if is_left_to_airflow():
            return count
        deadline = time.monotonic() + _STORE_SECONDS / 10
        if Sender(settings).drain(_STORE_SECONDS) is None:  # Another sender has the outbox.
            while outbox.is_waiting(STORE) and time.monotonic() < deadline:
                time.sleep(0.1)
    except OSError as error:
        raise RunlinkError(f"Cannot write events under {settings.home}: {error.strerror}.") from None
    if settings.store != "none" and outbox.is_waiting(STORE):
        raise RunlinkError("The store has not taken the events. They wait in the outbox: `runlink send` tries again.")
    return count
