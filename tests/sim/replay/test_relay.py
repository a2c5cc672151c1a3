"""The relay that counts bytes and imposes a link."""

import asyncio
import os

from ndcmh.protocol.security import split_address
from ndcmh_sim.replay.relay import Pipe, relaying
from services import run


def test_a_pipe_delivers_in_turn_at_its_rate_after_its_delay():
    pipe = Pipe(bytes_per_s=1500, delay_s=0.25)
    assert [pipe.carry(1448, now_s) for now_s in (0, 0.5, 10)] == [1.25, 2.25, 11.25]
    assert (pipe.meter.stream_bytes, pipe.meter.wire_bytes) == (3 * 1448, 4500)


def test_the_relay_passes_and_counts_every_byte_and_the_end_of_the_stream():
    sent, up, down = os.urandom(1_000_000), Pipe(5e7, 0.002), Pipe()

    async def answer(reader, writer):
        writer.write((await reader.read())[::-2])
        writer.close()

    async def exchange():
        async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
            target = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
            async with relaying(target, (up, down)) as address:
                reader, writer = await asyncio.open_connection(*split_address(address))
                writer.write(sent)
                writer.write_eof()
                reply = await reader.read()
                writer.close()
                return reply

    assert run(exchange()) == sent[::-2]
    assert (up.meter.stream_bytes, down.meter.stream_bytes) == (1_000_000, 500_000)
