"""Exceptions as text that may leave the process, and the boundary that Runlink's own do not cross."""

import logging
import time
from collections.abc import Iterator
from contextlib import ContextDecorator
from itertools import islice
from typing import Any

from runlink.core.redaction import MASK, redact

log = logging.getLogger(__name__)

_REPEAT_SECONDS = 60
_ARGUMENTS = ("op_args", "op_kwargs", "env", "parameters")
_SHORTEST_VALUE = 5
_MOST_VALUES = 10_000


def describe_error(error: BaseException | str | None, task: Any = None, dag_run: Any = None) -> str | None:
    """The exception's type and message, without secrets, the task's arguments or the DAG run's conf values."""
    if error is None:
        return None
    text = error if isinstance(error, str) else f"{type(error).__name__}: {error}".removesuffix(": ")
    given = [getattr(dag_run, "conf", None), *(getattr(task, name, None) for name in _ARGUMENTS)]
    values = sorted(set(islice(_strings(given), _MOST_VALUES)), key=len, reverse=True)
    for value in values:
        # An exception often quotes its arguments as Python would write them.
        text = text.replace(value, MASK).replace(repr(value)[1:-1], MASK)
    return redact(text)


class Boundary(ContextDecorator):
    """Keeps an error from reaching Airflow or stopping other work. One that goes on is logged once."""

    def __init__(self, failure: str) -> None:
        self._failure = failure
        self._logged: tuple[str | None, float] = (None, 0)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        problem = describe_error(error)
        if problem != self._logged[0] or time.monotonic() > self._logged[1] + _REPEAT_SECONDS:
            self._logged = (problem, time.monotonic())
            log.warning("%s %s", self._failure, problem)
        return True


def _strings(value: Any, depth: int = 0) -> Iterator[str]:
    if isinstance(value, str | int) and not isinstance(value, bool):
        if len(text := str(value)) >= _SHORTEST_VALUE:
            yield text
    elif isinstance(value, dict | list | tuple | set) and depth < 20:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item, depth + 1)
