"""What every question is asked of: one snapshot of the store, with the catalog."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime

from sqlalchemy.engine import Connection

from runlink.core.names import Dataset
from runlink.core.settings import Settings
from runlink.store.database import Store
from runlink.store.reads.facets import Facets
from runlink.store.reads.graph import Graph
from runlink.store.reads.names import Names
from runlink.store.reads.runs import Runs
from runlink.store.reads.versions import Versions


class History:
    """Made for one question, or one page: it remembers what it has read."""

    def __init__(
        self, connection: Connection, settings: Settings, may_read_dag: Callable[[str], bool] | None = None
    ) -> None:
        self.connection = connection
        self.settings = settings
        self.names = Names(connection)
        self.facets = Facets(connection, self.names)
        self.runs = Runs(connection, self.names, self.facets, may_read_dag)
        self.versions = Versions(connection, self.names, self.facets)

    def graph(self, at: datetime | None = None) -> Graph:
        return Graph(self.connection, self.names, self.facets, at)

    def resolve(self, text: str) -> Dataset:
        return self.names.resolve(text)


@contextmanager
def read_history(
    store: Store, settings: Settings, may_read_dag: Callable[[str], bool] | None = None
) -> Iterator[History]:
    with store.reading() as connection:
        yield History(connection, settings, may_read_dag)
