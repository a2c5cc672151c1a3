"""ndcmh serve, fog and fleet"""

import logging
import signal
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from ndcmh.errors import InvalidInputError
from ndcmh_cli import output
from ndcmh_cli.options import (
    CLOUD_ADDRESS,
    FOG_ADDRESS,
    Access,
    Admission,
    AsJson,
    CloudAddress,
    Group,
    assignments,
)

if TYPE_CHECKING:
    from ndcmh_fog.actor import NodeStatus

Listen = Annotated[str, Option(metavar="HOST:PORT", help="Where to listen.")]
MetricsAddress = Annotated[
    str | None, Option("--metrics", metavar="HOST:PORT", help="Serve Prometheus metrics here.")
]
RayAddress = Annotated[
    str | None, Option(metavar="HOST:PORT", help='A Ray cluster to join; "auto" finds a local one.')
]
FleetName = Annotated[str, Option("--name", help="The fleet's name in the Ray cluster.")]


def serve(
    data_dir: Annotated[Path, Option(help="The folder of the store; it is created if need be.")],
    admission: Admission,
    listen: Listen = CLOUD_ADDRESS,
    shards: Annotated[int, Option(min=1, help="The parts that the codes are divided into.")] = 1,
    replicas: Annotated[int, Option(min=1, help="Copies of each shard, on a Ray cluster.")] = 1,
    ray_address: RayAddress = None,
    metrics: MetricsAddress = None,
    log_level: Literal["debug", "info", "warning"] = "info",
) -> None:
    """Run the cloud: the store, its shards and the gRPC gateway."""
    import asyncio

    import uvloop

    from ndcmh.rpc.serving import Listener, tune_process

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
        from ndcmh_server.replicas import RayShards

        return uvloop.run(run(RayShards(shards, replicas)))


@dataclass(frozen=True)
class Placement(Group):
    """Where fog nodes run."""

    nodes: Annotated[int, Option(min=1, help="How many; node i listens on the port + i.")] = 1
    ray_address: RayAddress = None
    name: FleetName = "fog"
    resource: Annotated[
        list[str] | None, Option(metavar="NAME=AMOUNT", help="A Ray resource that each takes.")
    ] = None
    label: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="A label that its machine must have.")
    ] = None

    def resources(self) -> dict[str, float]:
        with suppress(ValueError):
            amounts = {k: float(v) for k, v in assignments(self.resource, "--resource").items()}
            if all(0 < amount < 1e18 for amount in amounts.values()):
                return amounts
        raise InvalidInputError(f"--resource takes NAME=AMOUNT, above zero, not {self.resource}")


def fog(
    placement: Placement,
    access: Access,
    admission: Admission,
    cloud: CloudAddress = CLOUD_ADDRESS,
    listen: Listen = FOG_ADDRESS,
    modality: Annotated[
        list[str] | None, Option(help="Fetch and encode only these modalities.")
    ] = None,
    cache_s: Annotated[
        float, Option(min=0, help="Reuse a result for this many seconds; it may be that stale.")
    ] = 0.0,
    metrics: MetricsAddress = None,
    as_json: AsJson = False,
) -> None:
    """Run fog nodes: on a Ray of their own until Ctrl-C, or left running on a cluster."""
    from ndcmh.cluster import ray_session
    from ndcmh.rpc.serving import Listener

    listener, is_local = Listener(listen, admission.guard(), metrics), placement.ray_address is None
    wanted = placement.resources(), assignments(placement.label, "--label")
    if is_local:
        listener.check()
    with access.cloud(cloud) as client:
        client.catalog()  # a wrong address or token is best known now
    with ExitStack() as stack:
        stack.enter_context(ray_session(placement.ray_address))
        from ndcmh_fog.fleet import Fleet, FleetSpec
        from ndcmh_fog.node import FogSettings

        settings = FogSettings(cloud, access.credentials(), tuple(modality or ()), cache_s)
        fleet = Fleet(placement.name)
        statuses = fleet.start(
            FleetSpec(settings, listener, *wanted, not is_local), placement.nodes
        )
        if is_local:
            stack.callback(fleet.stop)
            stack.enter_context(suppress(KeyboardInterrupt))
        if as_json:
            _show(statuses, as_json)
        else:
            output.say(f"Fog nodes are listening on {','.join(s.address for s in statuses)}")
        while is_local:
            time.sleep(3600)


@dataclass(frozen=True)
class Running(Group):
    """A fleet that was left running on a cluster."""

    ray_address: Annotated[str, Option(metavar="HOST:PORT", help="The Ray cluster.")] = "auto"
    name: FleetName = "fog"

    def do(self, action: str, *arguments: int) -> Any:
        from ndcmh.cluster import ray_session

        with ray_session(self.ray_address):
            from ndcmh_fog.fleet import Fleet

            return getattr(Fleet(self.name), action)(*arguments)


def _show(statuses: "list[NodeStatus]", as_json: bool) -> None:
    if as_json:
        return output.print_json([status._asdict() for status in statuses])
    rows = [(*status[:4], status.problem or "serving") for status in statuses]
    return output.print_table("", ("node", "address", "machine", "process", "state"), rows)


def status(fleet: Running, as_json: AsJson = False) -> None:
    """List the fog nodes, their addresses and their health."""
    _show(fleet.do("status"), as_json)


def scale(nodes: Annotated[int, Argument(min=1)], fleet: Running, as_json: AsJson = False) -> None:
    """Add fog nodes like the present ones, or drain and remove the last ones."""
    _show(fleet.do("scale", nodes), as_json)


def stop(fleet: Running) -> None:
    """Drain and remove every fog node."""
    fleet.do("stop")
    output.say(f"Stopped the fleet {fleet.name!r}")


COMMANDS = {
    "serve": serve,
    "fog": fog,
    "fleet": (
        "Manage fog nodes on a Ray cluster.",
        {"status": status, "scale": scale, "stop": stop},
    ),
}
