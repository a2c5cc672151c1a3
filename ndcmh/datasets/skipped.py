"""What was left out of a data set, and why."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

MOST_SHOWN = 3  # names, for each reason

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


def describe_skipped(skipped: Iterable[Skipped], where_listed: str = "") -> list[str]:
    """Return a line for each reason, with its first names. `where_listed` follows a cut list."""
    names_by_reason = defaultdict(list)
    for name, reason in skipped:
        names_by_reason[reason].append(name)
    lines = []
    for reason, names in sorted(names_by_reason.items()):
        shown = ", ".join(name.replace("\n", "\\n") for name in names[:MOST_SHOWN])
        n_more = len(names) - MOST_SHOWN
        more = f" and {n_more:,} more{where_listed}" if n_more > 0 else ""
        lines.append(f"Skipped {len(names):,} ({reason}): {shown}{more}")
    return lines
