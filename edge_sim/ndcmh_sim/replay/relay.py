"""A TCP relay on loopback that counts bytes, and imposes a link's rate and delay."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from ndcmh.protocol.security import split_address
from ndcmh_sim.wire.framing import DELAYED_ACK_S, SEGMENT_BYTES, TCP_IP_BYTES, acknowledgements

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

    bytes_per_s: float = math.inf
    delay_s: float = 0.0
    meter: Meter = field(default_factory=Meter)
    onward_s: float = 0.0  # the round trip from the far end to the peer, if that only routes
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
async def relaying(target: str, channel: Channel) -> AsyncIterator[str]:
    """Yield an address whose connections reach `target`, all over `channel`."""
    tasks: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(_forward(reader, writer, target, *channel))
        tasks.add(task)
        task.add_done_callback(tasks.discard)

    server = await asyncio.start_server(accept, "127.0.0.1", 0, limit=READ_BYTES)
    try:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _forward(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, target: str, up: Pipe, down: Pipe
) -> None:
    writers = [writer]
    try:
        far_reader, far_writer = await asyncio.open_connection(
            *split_address(target), limit=READ_BYTES
        )
        writers.append(far_writer)
        there, back = _Flow(up), _Flow(down)
        async with asyncio.TaskGroup() as group:
            group.create_task(there.take(reader, back))
            group.create_task(there.deliver(far_writer))
            group.create_task(back.take(far_reader, there))
            group.create_task(back.deliver(writer))
    except* OSError:
        pass  # one end has gone, and closing the other tells it so
    finally:
        for each in writers:
            each.close()


class _Flow:
    """One direction of one connection."""

    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._clock = asyncio.get_running_loop().time
        self._waiting: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(WAITING_PIECES)
        self._odd_packets: deque[float] = deque(maxlen=WAITING_PIECES)  # when each arrives

    async def take(self, source: asyncio.StreamReader, reverse: "_Flow") -> None:
        """Read and count the stream, and queue each piece with the time at which it is due."""
        size = self._pipe.piece_bytes
        with suppress(OSError):
            while data := await source.read(READ_BYTES):
                n_packets = _packets(len(data))
                if reverse._piggybacks_ack():
                    self._pipe.meter.wire_bytes -= TCP_IP_BYTES
                reverse._pipe.meter.wire_bytes += TCP_IP_BYTES * acknowledgements(n_packets)
                for start in range(0, len(data), size):
                    piece = data[start : start + size]
                    due_s = self._pipe.carry(len(piece), self._clock())
                    await self._waiting.put((due_s, piece))
                if n_packets % 2:
                    self._odd_packets.append(due_s)
        await self._waiting.put((0.0, b""))

    def _piggybacks_ack(self) -> bool:
        """Return whether data that now goes the other way carries a delayed acknowledgement."""
        now_s = self._clock() - self._pipe.onward_s + TICK_S
        latest_s = -math.inf
        while self._odd_packets and self._odd_packets[0] <= now_s:
            latest_s = self._odd_packets.popleft()
        return now_s - latest_s < DELAYED_ACK_S

    async def deliver(self, sink: asyncio.StreamWriter) -> None:
        """Write each piece when it is due. An empty one ends the stream."""
        while True:
            due_s, piece = await self._waiting.get()
            if not piece:
                sink.write_eof()
                return
            wait_s = due_s - self._clock() - TICK_S / 2
            if wait_s > 0:
                await asyncio.sleep(wait_s)
            sink.write(piece)
            await sink.drain()
