"""How old a replica's state is, without comparing the node's clock with the cloud's."""

import math
import time
from typing import NamedTuple, Self

DRIFT = 1e-4  # the most that two machines' clocks part by, in a second
CLOCK_SLACK_S = 60.0  # a stored time further ahead than this shows that the clock was reset


class Moment(NamedTuple):
    """A time by two clocks, since one stops while the machine sleeps, and the other can be set."""

    steady_s: float
    wall_s: float

    @classmethod
    def ago(cls, seconds: float) -> Self:
        return cls(time.monotonic() - seconds, time.time() - seconds)

    @classmethod
    def stored(cls, wall_s: float) -> Self:
        """Return a time that an earlier process noted. One in the future is infinitely old."""
        age_s = time.time() - wall_s
        return cls.ago(max(age_s, 0) if age_s > -CLOCK_SLACK_S else math.inf)

    @property
    def age_s(self) -> float:
        return max(time.monotonic() - self.steady_s, time.time() - self.wall_s)


class StreamClock:
    """Places the times in one stream's replies, so that a reply which was held up counts as old.

    The cloud counts from when the call reached it. That was after the call was made, and before any
    reply's arrival less its time. So an age is right to within the link's least delay.
    """

    def __init__(self) -> None:
        self._began_at = self._read_at = time.monotonic()

    def moment(self, clock_ms: int) -> Moment:
        """Return when the cloud's clock showed a time that has just arrived."""
        now, elapsed_s = time.monotonic(), clock_ms / 1000
        drifted = self._began_at + DRIFT * (now - self._read_at)
        self._began_at, self._read_at = min(drifted, now - elapsed_s), now
        return Moment.ago(now - self._began_at - elapsed_s)
