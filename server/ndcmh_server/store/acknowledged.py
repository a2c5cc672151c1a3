"""The newest acknowledged sequence number, kept outside SQLite to notice if writes go missing.

The file is rewritten after each commit, but flushed only when the server starts and stops. The
system's cache outlives a crash of the server, so until the machine restarts the number is exact.
After a crash of the machine it may be too low, and is never too high.
"""

import os
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

FILE_NAME = "acknowledged"
STOPPED = 0  # in place of the machine's boot time, once the server has stopped in good order


class Acknowledged(NamedTuple):
    """A sequence number that was acknowledged, and whether it is certainly the last."""

    sequence: int = 0
    is_exact: bool = False


def _line(sequence: int, boot_time: int) -> bytes:
    numbers = b"%020d %020d" % (sequence, boot_time)
    return b"%s %010d\n" % (numbers, zlib.crc32(numbers))


def read_acknowledged(folder: Path) -> Acknowledged:
    """Return what the folder's file says. One that is missing or damaged proves nothing."""
    path = folder / FILE_NAME
    line = path.read_bytes() if path.exists() else b""
    numbers = re.match(rb"(\d{20}) (\d{20})", line)
    if numbers is None or line != _line(int(numbers[1]), int(numbers[2])):
        return Acknowledged()
    return Acknowledged(int(numbers[1]), int(numbers[2]) in (STOPPED, int(psutil.boot_time())))


class AcknowledgedFile:
    """The file of a folder that is open for writing at `sequence`."""

    def __init__(self, folder: Path, sequence: int) -> None:
        self._descriptor = os.open(folder / FILE_NAME, os.O_WRONLY | os.O_CREAT, 0o600)
        self._boot_time, self.sequence = int(psutil.boot_time()), sequence
        line = _line(sequence, self._boot_time)
        os.pwrite(self._descriptor, line, 0)
        os.ftruncate(self._descriptor, len(line))
        os.fsync(self._descriptor)

    def record(self, sequence: int) -> None:
        """Note a commit before it is acknowledged. It cannot fail, since the commit has not."""
        self.sequence = sequence
        with suppress(OSError):
            os.pwrite(self._descriptor, _line(sequence, self._boot_time), 0)

    def close(self) -> None:
        self._boot_time = STOPPED
        self.record(self.sequence)
        with suppress(OSError):
            os.fsync(self._descriptor)
        os.close(self._descriptor)
