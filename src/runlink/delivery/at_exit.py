"""The process that delivers the outbox for a producer that is exiting. It reads the settings from standard input."""

import logging
import os
import sys
from pathlib import Path

import msgspec

from runlink.core.errors import RunlinkError
from runlink.core.settings import Settings
from runlink.delivery.emit import EXIT_SECONDS
from runlink.delivery.sender import Sender


def main() -> None:
    settings = msgspec.json.decode(sys.stdin.buffer.read(), type=Settings, dec_hook=lambda _, text: Path(text))
    try:
        Sender(settings).drain(EXIT_SECONDS - 2)
    except (OSError, RunlinkError) as error:
        logging.getLogger(__name__).warning("Runlink could not deliver its outbox: %s", error)
    # Nothing is left to save, and a transport's own exit handler may wait for a dead backend.
    os._exit(0)


if __name__ == "__main__":
    main()
