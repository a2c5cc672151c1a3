"""Progress reports from long jobs. Nothing is shown unless a caller listens."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[int], None]  # takes the number of steps just done
Listener = Callable[[str, int], Advance]  # takes a stage's name and its total of steps

_listener: ContextVar[Listener] = ContextVar("listener", default=lambda name, total: lambda n: None)


def stage(name: str, total: int) -> Advance:
    """Announce a stage of `total` steps. Any thread may call the result with the steps it took."""
    return _listener.get()(name, total)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Hand the stages announced in this context to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def silenced() -> AbstractContextManager[None]:
    """Hide the stages that begin in the block from any listener."""
    return listening(lambda name, total: lambda steps: None)
