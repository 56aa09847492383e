"""The ways in which a store fails, each with the way to recover."""

from errno import errorcode

from runlink.core.errors import RunlinkError


class StoreError(RunlinkError):
    """The database cannot be reached or written now. Trying again later may work."""

    fix = "Check the `store` setting."


class StoreUnwritable(StoreError):
    """It takes no event until someone mends it."""


class StoreFull(StoreUnwritable):
    fix = "Free some space, for example with `runlink prune --keep-days 30`, and set `keep_days`."


class StoreReadOnly(StoreUnwritable):
    fix = "Let this user write to it, and to a file's folder. A replica cannot be the `store`."


class StoreDamaged(StoreUnwritable):
    fix = "Restore a backup, or move it aside to start a new one. Recovery, in docs/guides/store.md, has the steps."


# By the start of SQLite's name for the error, or of PostgreSQL's code.
_KINDS: dict[tuple[str, ...], type[StoreError]] = {
    ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE", "SQLITE_IOERR_SHMOPEN", "53100"): StoreFull,
    ("ENOSPC", "EDQUOT", "EFBIG"): StoreFull,
    ("SQLITE_READONLY", "25006", "42501", "EROFS", "EACCES"): StoreReadOnly,
    ("SQLITE_CORRUPT", "SQLITE_NOTADB", "XX001", "XX002"): StoreDamaged,
}


def store_error(store: object, cause: object, kind: type[StoreError] | None = None) -> StoreError:
    """`cause` is a driver's exception, or a clause."""
    codes = [getattr(cause, name, None) for name in ("sqlite_errorname", "sqlstate", "pgcode")]
    code = next(filter(None, codes), errorcode.get(getattr(cause, "errno", 0), ""))
    kind = kind or next((kind for starts, kind in _KINDS.items() if code.startswith(starts)), StoreError)
    line = str(cause).strip().partition("\n")[0]
    return kind(f"Cannot use the store at {store}: {line}. {kind.fix}")
