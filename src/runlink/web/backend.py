"""The store behind an app."""

import asyncio
import logging
import threading

from runlink.core.errors import RunlinkError
from runlink.core.settings import Settings
from runlink.store.database import Store, StoreError
from runlink.store.dataset_cache import renew_cache

log = logging.getLogger(__name__)

# Together fewer than the database pool's connections, so that no thread waits for one that a queued request holds.
_READERS = 8
_WRITERS = 2
_RENEWAL_SECONDS = 2
"""Long enough that a backlog, sent in many requests, does not make each entry at every one."""


class Backend:
    """It opens on first use, so that a database that is down cannot stop Airflow starting."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.readers = asyncio.Semaphore(_READERS)
        self.writers = asyncio.Semaphore(_WRITERS)
        self._store: Store | None = None
        self._opening = threading.Lock()
        self._changed = threading.Event()
        self._closed = threading.Event()

    def store(self) -> Store:
        with self._opening:
            if self._store is None:
                try:
                    self._store = Store(self.settings.store)
                except StoreError:
                    raise
                except RunlinkError as error:  # Not the client's fault, whatever it is.
                    raise StoreError(str(error)) from error
                self.note_change()  # An upgrade, or a load that was cut short, leaves cache entries to make.
                threading.Thread(target=self._renew, args=[self._store], name="runlink-cache", daemon=True).start()
            return self._store

    def note_change(self) -> None:
        """Have the store's outdated cache entries made again soon."""
        self._changed.set()

    def close(self) -> None:
        self._closed.set()
        self._changed.set()
        if self._store:
            self._store.close()

    def _renew(self, store: Store) -> None:
        while self._changed.wait() and not self._closed.wait(_RENEWAL_SECONDS):
            self._changed.clear()
            try:
                renew_cache(store)
            except StoreError as error:
                log.warning("Answers may be slower until the next event is stored. %s", error)
