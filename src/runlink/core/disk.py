"""The free space that Runlink leaves to others on a disk."""

import os
from pathlib import Path

MOST_LEFT_FREE = 512 * 2**20
OUTBOX_SHARE = 1 / 8
"""The outbox may go on until only this much of that is left, so that events wait while the store takes none."""


def lack_of_room(path: Path, needed: int, share: float = 1) -> str | None:
    """Why these bytes must not be written at a path, which need not exist. None when there is room."""
    try:
        disk = os.statvfs(path)
    except FileNotFoundError:
        return lack_of_room(path.parent, needed, share)
    free, size = disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize
    left = share * min(size / 20, MOST_LEFT_FREE)
    if not size or free - needed >= left:  # Some network file systems report no size.
        return None
    return f"the disk has {free / 2**20:,.0f} MB free, and Runlink leaves the last {left / 2**20:,.0f} MB to others"
