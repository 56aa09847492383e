"""Measures tables over a plain database cursor, with no dbt."""

import json
import threading
import time
from datetime import timedelta

from runlink.core.times import now
from runlink.measure.measurement import Measurement
from runlink.measure.reader import NotRead


def day(back):
    return now().date() - timedelta(back)


class CursorReader:
    def __init__(self, connection, type_name=str):
        self.connection, self.type_name, self.asked = connection, type_name, []
        self._lock = threading.Lock()

    def types(self, sql, seconds):
        return {column[0]: self.type_name(column[1]) for column in self._run(sql)[0]}

    def rows(self, sql, seconds):
        self.asked.append(sql)
        return json.loads(json.dumps(self._run(sql)[1], default=str))

    def _run(self, sql):
        with self._lock:
            try:
                cursor = self.connection.cursor().execute(sql)
                return cursor.description, cursor.fetchall()
            except Exception as error:  # noqa: BLE001
                raise NotRead("unreadable", str(error)) from None


def measure(reader, *tables, memory=None, dialect="duckdb", threads=1, seconds=300, **options):
    memory = {} if memory is None else memory
    return Measurement(reader, dialect, memory, deadline=time.monotonic() + seconds, **options).run(tables, threads)


def postgres_target(postgres, database):
    login = {key: getattr(postgres, key) for key in ("host", "port", "user", "password")}
    return {"type": "postgres", "dbname": database, "schema": "public", "threads": 2, **login}
