"""What is being done to the index, for the page to show."""

import time
from dataclasses import dataclass, field
from typing import Any

from ndcmh.core.progress import Advance

LEAST_TIMED_S = 3.0  # of a stage, before its pace says much
NOTES_SHOWN = 100


@dataclass
class _Stage:
    name: str
    total: int
    n_before: int
    n_done: int = 0
    began_at: float = field(default_factory=time.monotonic)
    advanced_at: float = 0.0

    def advance(self, n_steps: int) -> None:
        self.n_done += n_steps
        self.advanced_at = time.monotonic()

    def left_s(self) -> float | None:
        taken_s = self.advanced_at - self.began_at
        if taken_s < LEAST_TIMED_S or not 0 < self.n_done < self.total:
            return None
        return (self.total - self.n_done) * taken_s / self.n_done


class Activity:
    """One thread reports here, and another reads.

    Attributes:
        error: Why the index is not being brought up to date, or "".
        notes: Sentences about the indexing, such as one for each file that was left out.
    """

    def __init__(self) -> None:
        self._stage: _Stage | None = None
        self.error = ""
        self.notes: list[str] = []

    def begin(self, name: str, total: int = 0, n_before: int = 0) -> Advance:
        """Begin a stage of `total` steps, or 0 if unknown. It continues one that did `n_before`."""
        self._stage = _Stage(name, total, n_before)
        return self._stage.advance

    def end(self) -> None:
        """Say that nothing more is being done."""
        self._stage = None

    def as_json(self) -> dict[str, Any]:
        """Return the present state. Its `stage` is None when nothing is being done."""
        stage = self._stage
        return {
            "stage": stage
            and {
                "name": stage.name,
                "done": stage.n_before + stage.n_done,
                "total": stage.n_before + stage.total,
                "left_s": stage.left_s(),
            },
            "error": self.error,
            "notes": self.notes[:NOTES_SHOWN],
            "n_notes": len(self.notes),
        }
