"""What was left out of a data set, and why."""

from typing import NamedTuple

UNREADABLE = "cannot be read"
LEFT_BY_A_PROGRAM = "hidden, or left by another program"
UNUSED_CAPTIONS = "may hold captions or labels, but is not used"
NOT_MEDIA = "not a picture, video or sound"


class Skipped(NamedTuple):
    """A file, a folder or a part of a file that gave no item.

    Attributes:
        name: Its full path, spelled as keys are. A folder's ends with a slash.
        reason: Why it was left out, in words.
    """

    name: str
    reason: str

    @property
    def is_unreadable(self) -> bool:
        """Whether reading failed, so that items which were there before may still be."""
        return self.reason.startswith(UNREADABLE)


def unreadable(cause: str | Exception) -> str:
    """Return the reason for skipping something that could not be read."""
    return f"{UNREADABLE}: {getattr(cause, 'strerror', None) or cause}"
