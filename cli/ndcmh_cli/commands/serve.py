"""ndcmh serve"""

import logging
import signal
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from ndcmh.errors import InvalidInputError
from ndcmh_cli import output
from ndcmh_cli.options import (
    CLOUD_ADDRESS,
    Admission,
    Listen,
    MetricsAddress,
    RayAddress,
)


def serve(
    data_dir: Annotated[Path, Option(help="The folder of the store; it is created if need be.")],
    admission: Admission,
    listen: Listen = CLOUD_ADDRESS,
    shards: Annotated[int, Option(min=1, help="The parts that the codes are divided into.")] = 1,
    replicas: Annotated[int, Option(min=1, help="Copies of each shard, on a Ray cluster.")] = 1,
    ray_address: RayAddress = None,
    keep_shards_s: Annotated[
        float,
        Option(
            min=0, help="How long shards on Ray outlive the gateway, for the next to take over."
        ),
    ] = 300.0,
    metrics: MetricsAddress = None,
    log_level: Annotated[Literal["debug", "info", "warning"], Option(help="What to log.")] = "info",
) -> None:
    """Run the cloud: the store, its shards and the gRPC gateway."""
    import asyncio

    import uvloop

    from ndcmh.runtime.serving import Listener, tune_process

    listener = Listener(listen, admission.guard(), metrics)
    listener.check()
    if replicas > 1 and ray_address is None:
        raise InvalidInputError(
            "replicas go on different machines, so --replicas needs --ray-address"
        )
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    for package in ("ndcmh", "ndcmh_server"):
        logging.getLogger(package).setLevel(log_level.upper())
    from ndcmh_server.serve import serving

    async def run(layout: Any) -> None:
        stop = asyncio.Event()
        async with serving(data_dir, listener, layout) as server:
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
            tune_process()
            also = f", with metrics on {server.metrics_address}" if metrics else ""
            output.say(f"The cloud is listening on {server.address}{also}")
            await stop.wait()

    if ray_address is None:
        return uvloop.run(run(shards))
    from ndcmh.cluster import ray_session

    with ray_session(ray_address):
        from ndcmh_server.shards.on_ray import RayShards

        return uvloop.run(run(RayShards(shards, replicas, keep_shards_s)))


COMMANDS = {"serve": serve}
