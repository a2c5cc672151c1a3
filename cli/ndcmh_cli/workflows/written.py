"""Which of a collection's items have been written, as its change stream tells."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from typing import Self

import numpy as np

from ndcmh.client.blocking import Client
from ndcmh.core.arrays import Ids, distinct
from ndcmh.core.changes import Position, Update
from ndcmh.errors import DeadlineExceededError, UnavailableError

RECONNECT_S = 0.1
WAIT_S = 60.0  # for the stream to begin, or to reach the last write


class WrittenItems:
    """Follows a collection on a thread, from the start of a `with` block to its end.

    It reads all the time, since the cloud remembers only its newest writes.
    """

    def __init__(self, cloud: Client, collection: str) -> None:
        self._cloud, self._collection = cloud, collection
        self._changed = threading.Condition()
        self._ids = defaultdict[str, list[Ids]](list)
        self._has_gap = False
        self._position: Position | None = None
        self._is_frozen = False
        self._failure: Exception | None = None
        self._is_ended = False

    def __enter__(self) -> Self:
        threading.Thread(target=self._follow, name="ndcmh written items", daemon=True).start()
        try:
            self._wait_until(lambda: self._position is not None)
        except BaseException:
            self._is_ended = True
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._is_ended = True  # which the thread sees at the stream's next sign of life

    def take(self) -> dict[str, Ids] | None:
        """Return each modality's ids since the last call, or None if any item may have changed."""
        with self._changed:
            ids, has_gap = self._ids, self._has_gap
            self._ids, self._has_gap = defaultdict(list), False
        if has_gap:
            return None
        return {modality: distinct(np.concatenate(parts)) for modality, parts in ids.items()}

    def wait_until_current(self) -> None:
        """Return once `take` has every write that was acknowledged before this call."""
        with closing(self._cloud.follow(self._collection, with_snapshots=False)) as updates:
            newest = next(update.position.sequence for update in updates if update.position)
        self._wait_until(lambda: self._position is not None and self._position.sequence >= newest)

    def wait_until_frozen(self, check: Callable[[], object]) -> None:
        """Return once the collection is read-only, and `take` has its last write.

        `check` is called while that takes long, and may raise.
        """
        self._wait_until(lambda: self._is_frozen, check)

    def _wait_until(self, is_done: Callable[[], bool], check: Callable[[], object] = bool) -> None:
        deadline = time.monotonic() + WAIT_S
        while time.monotonic() < deadline:
            with self._changed:
                if self._changed.wait_for(lambda: self._failure or is_done(), timeout=1):
                    if self._failure:
                        raise self._failure
                    return
            check()
        raise UnavailableError(f"the changes to {self._collection!r} did not come in {WAIT_S:g} s")

    def _follow(self) -> None:
        while not self._is_ended:
            try:
                updates = self._cloud.follow(self._collection, self._position, with_snapshots=False)
                with closing(updates):
                    for update in updates:
                        if self._is_ended:
                            return
                        self._note(update)
            except (UnavailableError, DeadlineExceededError):
                time.sleep(RECONNECT_S)
            except Exception as error:
                with self._changed:
                    self._failure = error
                    self._changed.notify_all()
                return

    def _note(self, update: Update) -> None:
        with self._changed:
            self._has_gap |= update.starts_snapshot and self._position is not None
            for change in update.changes:
                self._ids[change.modality].append(change.ids)
            if update.position is not None:
                self._position, self._is_frozen = update.position, update.collection.read_only
                self._changed.notify_all()
