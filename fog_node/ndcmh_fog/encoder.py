"""Reading and encoding a request's items off the event loop, and within the memory budget."""

import asyncio
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ndcmh import limits
from ndcmh.errors import InvalidInputError
from ndcmh.hashing.model import HashModel
from ndcmh.query import Queries
from ndcmh.rpc.batching import Batcher
from ndcmh.rpc.calls import Call
from ndcmh.rpc.status import error_message
from ndcmh.threads import thread_count
from ndcmh.v1.fog_pb2 import RawItem
from ndcmh_fog import encoding
from ndcmh_fog.encoding import Errors, Raw

SLICE_BYTES = 64 * limits.MIB  # about the most that a request's readings take at once
ITEM_BYTES = 2000  # the objects around an item's code, or its error
QUERY_BYTES_PER_BIT = 5  # its weights: made, gathered, packed and serialised
HEADER_BYTES = 16 * limits.MIB  # enough to read any header, or the whole of a small item
INLINE_ITEMS = 4  # so few are encoded sooner than they are handed to a thread
INLINE_LENGTH = 20_000  # features or distinct words


class _Slice(NamedTuple):
    items: deque[tuple[int, Raw]]
    n_bytes: int
    is_last: bool


class Encoder:
    """Shares the cores among callers, one slow item at a time."""

    def __init__(self) -> None:
        self.readers = Batcher(_read_slow_item, thread_count())

    async def read(
        self, model: HashModel, modality: str, messages: Mapping[int, RawItem], call: Call
    ) -> tuple[dict[int, Raw], Errors]:
        """Return the readings of the good items, in order, and the errors of the rest.

        `call` holds their memory. If that would be much, all but the last slice are encoded
        already, and their readings are codes.
        """
        call.hold(len(messages) * (ITEM_BYTES + QUERY_BYTES_PER_BIT * model.code_bits))
        readings, errors = dict[int, Raw](), Errors()
        for items, n_bytes, is_last in _slices(model, modality, messages, errors):
            held_before = call.held_bytes
            call.hold(n_bytes)
            part = await self._read_slice(model, modality, items, errors, call)
            if not is_last:
                rows, queries = await encode_rows(model, modality, part, errors, call)
                part = {row: Raw("code", queries[n : n + 1]) for n, row in enumerate(rows)}
                call.release(down_to=held_before)
            readings |= part
        return readings, errors

    async def _read_slice(
        self,
        model: HashModel,
        modality: str,
        waiting: deque[tuple[int, Raw]],
        errors: Errors,
        call: Call,
    ) -> dict[int, Raw]:
        readings = {}

        async def read_waiting() -> None:
            while waiting:
                row, item = waiting.popleft()
                try:
                    if encoding.is_slow_to_read(model, modality, item):
                        job = item, call
                        readings[row] = await self.readers.submit((model, modality), job, 1)
                    else:
                        readings[row] = encoding.read_item(model, modality, item)
                except InvalidInputError as error:
                    errors[row] = error_message(error)
                if len(waiting) % 64 == 63:
                    await asyncio.sleep(0)

        try:
            if len(waiting) > 1 and encoding.is_slow_to_read(model, modality, waiting[0][1]):
                await asyncio.gather(*(read_waiting() for _ in range(thread_count())))
            else:
                await read_waiting()
        finally:
            waiting.clear()  # if one reader failed, the others stop
        return dict(sorted(readings.items()))


def _slices(
    model: HashModel, modality: str, messages: Mapping[int, RawItem], errors: Errors
) -> Iterator[_Slice]:
    """Copy the items out of their messages, a slice at a time. Those of no use go to `errors`."""
    items, n_bytes = deque[tuple[int, Raw]](), 0
    for row, message in messages.items():
        if n_bytes >= SLICE_BYTES:
            yield _Slice(items, n_bytes, is_last=False)
            items, n_bytes = deque(), 0
        item = encoding.raw_of(message)
        try:
            n_bytes += encoding.kept_bytes(model, modality, item)
        except InvalidInputError as error:
            errors[row] = error_message(error)
        else:
            items.append((row, item))
    yield _Slice(items, n_bytes, is_last=True)


async def _read_slow_item(key: tuple[HashModel, str], jobs: list[tuple[Raw, Call]]) -> list[Raw]:
    """Read one item in a thread, once the memory that decoding it takes is free."""
    (model, modality), ((item, call),) = key, jobs
    extractor = encoding.extractor_for(model, modality, item)

    def read_if_small() -> Raw | int:
        """Return the reading, or else the memory that it needs beyond what `call` holds."""
        needed = extractor.memory_needed(item.content) - extractor.reading_bytes(item.content)
        return needed if needed > HEADER_BYTES else encoding.read_item(model, modality, item)

    outcome = await call.in_thread(HEADER_BYTES, read_if_small)
    if isinstance(outcome, Raw):
        return [outcome]
    return [await call.in_thread(outcome, lambda: encoding.read_item(model, modality, item))]


async def encode(
    model: HashModel, modality: str, readings: Sequence[Raw], call: Call
) -> tuple[Queries, Errors]:
    """Return what `encoding.encode` does: at once if that is quick, and otherwise from a thread."""
    is_few = len(readings) <= INLINE_ITEMS
    if is_few and all(len(reading.content) <= INLINE_LENGTH for reading in readings):
        return encoding.encode(model, modality, readings)
    n_bytes = encoding.encoding_bytes(model, len(readings))
    return await call.in_thread(n_bytes, lambda: encoding.encode(model, modality, readings))


async def encode_rows(
    model: HashModel, modality: str, readings: Mapping[int, Raw], errors: Errors, call: Call
) -> tuple[list[int], Queries]:
    """Return the rows that the model encodes, and their queries. The rest go to `errors`."""
    rows = list(readings)
    queries, refused = await encode(model, modality, list(readings.values()), call)
    errors.update((rows[position], error) for position, error in refused.items())
    return [row for row in rows if row not in errors], queries
