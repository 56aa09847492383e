"""The store, in a database or behind a Runlink server."""

from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from itertools import islice

from runlink.core.errors import RunlinkError
from runlink.core.settings import Settings
from runlink.delivery.destinations.base import Destination, Receipt, Unavailable, offer

_ENTRIES_IN_A_STEP = 1000


class DatabaseDestination(Destination):
    batch_size = 10_000  # Hashed keys touch pages all over a large store, and each commit writes them again.

    def __init__(self, url: str) -> None:
        from runlink.store.database import Store

        self._open = ExitStack()
        self._store = self._open.enter_context(Store(url))
        self._entries_due = 0

    def send(self, events: Iterable[bytes], *, live: bool | None = True) -> Receipt:
        from runlink.store.errors import StoreUnwritable
        from runlink.store.ingest import ingest

        try:
            report = ingest(self._store, events, live=live)
        except StoreUnwritable as error:
            raise Unavailable(str(error)) from None
        self._entries_due = max(self._entries_due, _ENTRIES_IN_A_STEP) + report.stored
        return Receipt(report.stored + report.duplicates + len(report.rejected), report.rejected, report.duplicates)

    def settle(self) -> None:
        """About as many cache entries as events were stored. Those that others have left follow, a step at a time."""
        from runlink.store.database import StoreError
        from runlink.store.dataset_cache import renew_cache

        due, self._entries_due = self._entries_due, 0
        with suppress(StoreError):  # No event is at stake, and the next delivery will report it.
            if due and renew_cache(self._store, due) == due:
                self._entries_due = _ENTRIES_IN_A_STEP

    def check(self) -> str:
        self._store.check()
        return f"{self._store} is open, and its tables are current"

    def close(self) -> None:
        self._open.close()


def connect_store(settings: Settings) -> Destination:
    if settings.store == "none":
        raise RunlinkError("The `store` setting is none. Unset it, or set it to a database or a Runlink server.")
    if not settings.store_is_remote:
        return DatabaseDestination(settings.store)
    from runlink.delivery.destinations.http import HttpDestination

    headers = {"Authorization": f"Bearer {settings.token}"} if settings.token else {}
    url = f"{settings.store.rstrip('/')}/api/v1/lineage"
    return HttpDestination(url, lambda: headers, timeout=10, compress=True, batch=True)


def store_events(settings: Settings, events: Iterable[bytes]) -> Receipt:
    """Put any number of events straight in the store, or raise RunlinkError."""
    with closing(connect_store(settings)) as store:
        if isinstance(store, DatabaseDestination):
            return store.send(events, live=None)
        count = duplicates = 0
        rejected: list[tuple[int, str]] = []
        stream = iter(events)
        while batch := list(islice(stream, store.batch_size)):
            while batch:
                receipt = offer(store, batch)
                rejected += [(count + position, reason) for position, reason in receipt.rejected]
                count, duplicates = count + receipt.handled, duplicates + receipt.duplicates
                del batch[: receipt.handled]
        return Receipt(count, rejected, duplicates)
