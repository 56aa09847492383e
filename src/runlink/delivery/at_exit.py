"""The process that delivers the outbox for a producer that is exiting.

Its argument is its deadline. It exits 1 if events are left.
"""

import os
import sys
import time

from runlink.core.settings import load_settings
from runlink.delivery.sender import Sender


def main() -> int:
    settings = load_settings()
    sender, started = Sender(settings), time.time()
    try:
        sender.drain(float(sys.argv[1]) - started)
        left = sender.statuses()
    except OSError:
        return 1
    # Newer events are those of other producers, which deliver their own.
    return any(each.waiting and each.oldest_seconds >= int(time.time() - started) for each in left)


if __name__ == "__main__":
    # Nothing is left to save, and a transport's own exit handler may wait for a dead backend.
    os._exit(main())
