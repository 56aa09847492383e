"""Shows how far a long command is, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_LOG_LINES = 10


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yields a function to call with each new state. A terminal shows the last; a log gets one now and then."""
    is_terminal, logged_at = sys.stderr.isatty(), time.monotonic()

    def show(state: str) -> None:
        nonlocal logged_at
        if is_terminal:
            # The cursor goes back to the start, so that any other line takes this one's place.
            print(f"\x1b[K{state}", end="\r", file=sys.stderr, flush=True)
        elif state and time.monotonic() - logged_at >= _SECONDS_BETWEEN_LOG_LINES:
            logged_at = time.monotonic()
            print(state, file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        show("")
