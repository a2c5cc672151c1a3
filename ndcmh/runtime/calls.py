"""Call: what a service's method is told about its request, and how it asks for memory."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

from ndcmh.runtime.admission import Load, check_fits

R = TypeVar("R")


@dataclass(slots=True, eq=False)
class Call:
    """One request in progress. As a context manager, it releases its memory at the end.

    Attributes:
        load: The server's work in progress, of which this is part.
        token: The caller's bearer token, if there is one.
        held_bytes: The memory that is held for this request.
        request_bytes: The size of the serialised request.
        fingerprint: For a write, the CRC-32 of the request, by which a repeat is recognised.
    """

    load: Load
    token: str | None
    held_bytes: int = 0
    request_bytes: int = 0
    fingerprint: int = 0

    def hold(self, n_bytes: int) -> None:
        """Count memory against the server's budget until the reply is sent.

        Raises:
            LimitExceededError: This request alone would exceed the budget.
            ResourceExhaustedError: Other requests hold too much of it now.
        """
        check_fits(self.held_bytes + n_bytes)
        self.load.hold(n_bytes)
        self.held_bytes += n_bytes

    def release(self, down_to: int = 0) -> None:
        """Give back all the memory, or what was added since `held_bytes` was `down_to`."""
        self.load.release(self.held_bytes - down_to)
        self.held_bytes = down_to

    async def in_thread(self, n_bytes: int, work: Callable[[], R]) -> R:
        """Run `work` in a thread once `n_bytes` are free, and hold them until it ends.

        Raises what `hold` does.
        """
        check_fits(self.held_bytes + n_bytes)
        await self.load.hold_for_thread(n_bytes)
        running = asyncio.get_running_loop().run_in_executor(None, work)
        running.add_done_callback(lambda _: self.load.release_from_thread(n_bytes))
        return await asyncio.shield(running)  # a thread cannot be cancelled

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
