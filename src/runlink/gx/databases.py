"""Names the tables behind a SQLAlchemy connection."""

from collections.abc import Sequence

from sqlalchemy import text
from sqlalchemy.engine import Engine

from runlink.core.errors import RunlinkError
from runlink.core.names import Dataset, table
from runlink.warehouses.places import place_of_url
from runlink.warehouses.table import warehouse

_FIND_IN_SEARCH_PATH = text(
    "select current_database(), n.nspname from pg_catalog.pg_class c"
    " join pg_catalog.pg_namespace n on n.oid = c.relnamespace where c.oid = to_regclass(quote_ident(:name))"
)


def find_table(engine: Engine, parts: Sequence[str]) -> Dataset:
    place = place_of_url(engine.url, engine.dialect.default_schema_name)
    if warehouse(place.namespace).is_file and ":memory:" in (engine.url.database or ":memory:"):
        raise RunlinkError("its database is in memory")
    if len(parts) == 1 and place.namespace.startswith("postgres:"):
        # The table may be in any schema of the search path, and only the catalog knows which.
        with engine.connect() as connection:
            parts = [*(connection.execute(_FIND_IN_SEARCH_PATH, {"name": parts[0]}).first() or ()), *parts]
    return table(place.namespace, *place.full_name(parts))
