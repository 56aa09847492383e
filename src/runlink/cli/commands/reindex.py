"""`runlink reindex`."""

import click

from runlink.catalog.file import load_catalog
from runlink.cli.progress import progress
from runlink.core.settings import load_settings
from runlink.store.database import Store
from runlink.store.dataset_cache import renew_cache
from runlink.store.derive import reindex as reindexing


@click.command()
def reindex() -> None:
    """Apply the catalog's `parts` to all history, and to events yet to come."""
    settings = load_settings()
    rules = load_catalog(settings.catalog).parts
    with Store(settings.store) as store, progress() as show:
        show("Reading every event again")
        with store.writing() as connection:
            reindexing.reindex(connection, rules)
        renew_cache(store)
    print(f"Reindexed. Rules for parts: {len(rules)}.")
