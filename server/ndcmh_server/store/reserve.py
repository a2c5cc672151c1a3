"""Disk space that is kept back, so that deleting still works once the disk is full."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ndcmh.core.limits import MIB

FILE_NAME = "reserve"
MOST_BYTES = 32 * MIB  # holds the largest delete twice, and the write-ahead log's checkpoint
DISK_SHARE = 8  # a tiny disk keeps back no more than one part in so many


class Reserve:
    """A file that takes up room, which no other program can then fill."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.size_bytes = min(MOST_BYTES, shutil.disk_usage(folder).total // DISK_SHARE)
        self._descriptor = os.open(folder / FILE_NAME, os.O_RDWR | os.O_CREAT, 0o600)
        self._is_whole = False

    def close(self) -> None:
        os.close(self._descriptor)

    def free_bytes(self) -> int:
        """Return the room that is left on the disk."""
        disk = os.statvfs(self._descriptor)
        return disk.f_bavail * disk.f_frsize

    def leaves_room_for(self, n_bytes: int) -> bool:
        """Return whether `n_bytes` fit on the disk beside the whole reserve."""
        if not self._is_whole:
            self._refill()
        return self._is_whole and n_bytes <= self.free_bytes()

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Free the reserve for the block, and then take back as much of it as there is room for."""
        self._is_whole = False
        os.ftruncate(self._descriptor, 0)
        try:
            yield
        finally:
            self._refill()

    def _refill(self) -> None:
        held = os.fstat(self._descriptor).st_size
        size = min(self.size_bytes, held + self.free_bytes())
        with suppress(OSError):  # another program took the room first
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(self._descriptor, 0, size)
            else:
                os.pwrite(self._descriptor, bytes(size - held), held)
            self._is_whole = size == self.size_bytes
