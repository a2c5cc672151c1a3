"""Disk space that is kept back, so that deleting still works once the disk is full."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ndcmh.core.limits import MIB

FILE_NAME = "reserve"
MOST_BYTES = 32 * MIB  # half holds a delete of a million ids, in the WAL and the main file
DISK_SHARE = 8  # a tiny disk keeps back no more than one part in so many


class Reserve:
    """A file that takes up room, which no other program can then fill."""

    def __init__(self, folder: Path) -> None:
        self.size_bytes = min(MOST_BYTES, shutil.disk_usage(folder).total // DISK_SHARE)
        self._descriptor = os.open(folder / FILE_NAME, os.O_RDWR | os.O_CREAT, 0o600)
        self.is_whole = False

    def close(self) -> None:
        os.close(self._descriptor)

    def _free_bytes(self) -> int:
        disk = os.statvfs(self._descriptor)
        return disk.f_bavail * disk.f_frsize

    def _held_bytes(self) -> int:
        return os.fstat(self._descriptor).st_size

    def available_bytes(self) -> int:
        """Return the room that there would be with the whole reserve lent."""
        return self._held_bytes() + self._free_bytes()

    def leaves_room_for(self, n_bytes: int) -> bool:
        """Return whether `n_bytes` fit on the disk beside the whole reserve."""
        if not self.is_whole:
            self._refill()
        return self.is_whole and n_bytes <= self._free_bytes()

    @contextmanager
    def lent(self, n_bytes: int) -> Iterator[None]:
        """Free enough of the reserve for the block to have `n_bytes`, then take back what it can.

        It frees no more, since the program that filled the disk may take whatever is free.
        """
        lacking = n_bytes - self._free_bytes()
        if lacking > 0:
            self.is_whole = False
            os.ftruncate(self._descriptor, max(0, self._held_bytes() - lacking))
        try:
            yield
        finally:
            self._refill()

    def _refill(self) -> None:
        held = self._held_bytes()
        size = min(self.size_bytes, held + self._free_bytes())
        with suppress(OSError):  # another program took the room first
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(self._descriptor, 0, size)
            else:
                os.pwrite(self._descriptor, bytes(size - held), held)
            self.is_whole = size == self.size_bytes
