"""A TCP relay on loopback that counts bytes, and imposes a link's rate and delay."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import cycle

from ndcmh.rpc.security import split_address
from ndcmh_sim.framing import SEGMENT_BYTES, TCP_IP_BYTES, acknowledgements

READ_BYTES = 256 * SEGMENT_BYTES
WAITING_PIECES = 4096
TICK_S = 0.001  # the event loop's timers are no finer, and round up


@dataclass
class Meter:
    """What passed in one direction. `wire_bytes` adds the TCP/IP headers of an Ethernet path."""

    stream_bytes: int = 0
    wire_bytes: int = 0


@dataclass
class Pipe:
    """One direction of a channel, which carries what it is given in order, at its rate."""

    bytes_per_s: float = float("inf")
    delay_s: float = 0.0
    meter: Meter = field(default_factory=Meter)
    free_s: float = 0.0

    def carry(self, n_bytes: int, now_s: float) -> float:
        """Count `n_bytes` of a stream, and return when the last of them reaches the far end."""
        wire_bytes = n_bytes + TCP_IP_BYTES * _packets(n_bytes)
        self.meter.stream_bytes += n_bytes
        self.meter.wire_bytes += wire_bytes
        self.free_s = max(self.free_s, now_s) + wire_bytes / self.bytes_per_s
        return self.free_s + self.delay_s

    @property
    def piece_bytes(self) -> int:
        """The whole packets that take about a tick, so that a next hop can start on them."""
        most = min(self.bytes_per_s * 2 * TICK_S, READ_BYTES)
        return SEGMENT_BYTES * max(1, int(most // SEGMENT_BYTES))


Channel = tuple[Pipe, Pipe]  # up and down. Relays may share one, and pipes may share a meter


def _packets(n_bytes: int) -> int:
    return -(-n_bytes // SEGMENT_BYTES)


@asynccontextmanager
async def relaying(target: str, *channels: Channel) -> AsyncIterator[str]:
    """Yield an address whose connections reach `target`, each over the next of `channels`."""
    tasks: set[asyncio.Task[None]] = set()
    turns = cycle(channels)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tasks.add(task := asyncio.create_task(_join(reader, writer, target, *next(turns))))
        task.add_done_callback(tasks.discard)

    server = await asyncio.start_server(accept, "127.0.0.1", 0, limit=READ_BYTES)
    try:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _join(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, target: str, up: Pipe, down: Pipe
) -> None:
    writers = [writer]
    try:
        far_reader, far_writer = await asyncio.open_connection(
            *split_address(target), limit=READ_BYTES
        )
        writers.append(far_writer)
        async with asyncio.TaskGroup() as group:
            for source, sink, pipe, back in (
                (reader, far_writer, up, down),
                (far_reader, writer, down, up),
            ):
                waiting: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(WAITING_PIECES)
                group.create_task(_take(source, waiting, pipe, back))
                group.create_task(_deliver(waiting, sink))
    except* OSError:
        pass  # one end has gone, and closing the other tells it so
    finally:
        for each in writers:
            each.close()


async def _take(
    source: asyncio.StreamReader,
    waiting: asyncio.Queue[tuple[float, bytes]],
    pipe: Pipe,
    back: Pipe,
) -> None:
    clock, size = asyncio.get_running_loop().time, pipe.piece_bytes
    with suppress(OSError):
        while data := await source.read(READ_BYTES):
            back.meter.wire_bytes += TCP_IP_BYTES * acknowledgements(_packets(len(data)))
            for start in range(0, len(data), size):
                piece = data[start : start + size]
                await waiting.put((pipe.carry(len(piece), clock()), piece))
    await waiting.put((0.0, b""))


async def _deliver(waiting: asyncio.Queue[tuple[float, bytes]], sink: asyncio.StreamWriter) -> None:
    clock = asyncio.get_running_loop().time
    while True:
        due_s, piece = await waiting.get()
        if not piece:
            return sink.write_eof()
        if (wait_s := due_s - clock() - TICK_S / 2) > 0:
            await asyncio.sleep(wait_s)
        sink.write(piece)
        await sink.drain()
