"""ndcmh fog and fleet"""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ndcmh.core.limits import MIB
from ndcmh.errors import InvalidInputError, UnavailableError
from ndcmh.protocol import pacing
from ndcmh_cli import output
from ndcmh_cli.options import (
    CLOUD_ADDRESS,
    FOG_ADDRESS,
    Access,
    Admission,
    AsJson,
    CloudAddress,
    Group,
    Listen,
    MetricsAddress,
    RayAddress,
    assignments,
)

if TYPE_CHECKING:
    from ndcmh_fog.actor import NodeStatus
    from ndcmh_fog.fleet import Fleet

CLOUD_START_S = 50
FleetName = Annotated[str, Option("--name", help="The fleet's name in the Ray cluster.")]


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


@dataclass(frozen=True)
class Replication(Group):
    """Which collections each node keeps a copy of."""

    replicate: Annotated[
        list[str] | None,
        Option(metavar="COLLECTION", help="Answer its searches here, even without the cloud."),
    ] = None
    max_age_s: Annotated[
        float, Option(min=0, help="How long a copy answers after it last heard from the cloud.")
    ] = pacing.REPLICA_AGE_S
    replica_mib: Annotated[
        int, Option(min=1, help="The most memory for a node's copies, in MiB.")
    ] = pacing.REPLICA_BYTES // MIB
    replica_dir: Annotated[
        Path | None, Option(help="Where a node stores them; by default in the user's cache.")
    ] = None

    def settings(self) -> dict[str, Any]:
        """Return these as fields of FogSettings."""
        return {
            "replicate": tuple(self.replicate or ()),
            "max_age_s": self.max_age_s,
            "replica_bytes": self.replica_mib * MIB,
            "replica_dir": self.replica_dir and self.replica_dir.absolute(),
        }


def _await_cloud(access: Access, address: str, replicated: Sequence[str]) -> None:
    """Find out now about a wrong address or token, but give a cloud that is starting its time.

    Nodes with replicas start without it.
    """
    with suppress(UnavailableError), access.cloud(address, retry_s=0) as client:
        collections = client.list_collections()
        known = {name for each in collections for name in (each.name, *each.aliases)}
        for name in sorted(set(replicated) - known):
            output.note(f"There is no collection {name!r} yet; it is replicated once there is")
        return
    if replicated:
        output.note(f"The cloud at {address} is away, so the nodes start from their own copies")
        return
    output.note(f"Waiting up to {CLOUD_START_S} s for the cloud at {address}")
    with access.cloud(address, retry_s=CLOUD_START_S) as client:
        client.catalog()


def fog(
    placement: Placement,
    access: Access,
    admission: Admission,
    replication: Replication,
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
    from ndcmh.runtime.serving import Listener

    listener, is_local = Listener(listen, admission.guard(), metrics), placement.ray_address is None
    wanted = placement.resources(), assignments(placement.label, "--label")
    if is_local:
        listener.check()
    _await_cloud(access, cloud, replication.replicate or ())
    with ExitStack() as stack:
        stack.enter_context(ray_session(placement.ray_address, show_logs=is_local))
        from ndcmh_fog.actor import FleetSpec
        from ndcmh_fog.fleet import Fleet
        from ndcmh_fog.node import FogSettings

        settings = FogSettings(
            cloud,
            access.credentials(),
            tuple(modality or ()),
            cache_s,
            link=access.link(),
            **replication.settings(),
        )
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

    @contextmanager
    def joined(self) -> "Iterator[Fleet]":
        from ndcmh.cluster import ray_session

        with ray_session(self.ray_address):
            from ndcmh_fog.fleet import Fleet

            yield Fleet(self.name)


def _show(statuses: "list[NodeStatus]", as_json: bool) -> None:
    if as_json:
        return output.print_json([status._asdict() for status in statuses])
    rows = [(*status[:4], status.problem or "serving") for status in statuses]
    return output.print_table("", ("node", "address", "machine", "process", "state"), rows)


def status(running: Running, as_json: AsJson = False) -> None:
    """List the fog nodes, their addresses and their health."""
    with running.joined() as fleet:
        _show(fleet.status(), as_json)


def scale(
    nodes: Annotated[int, Argument(min=1)], running: Running, as_json: AsJson = False
) -> None:
    """Add fog nodes like the present ones, or drain and remove the last ones."""
    with running.joined() as fleet:
        _show(fleet.scale(nodes), as_json)


def stop(running: Running) -> None:
    """Drain and remove every fog node."""
    with running.joined() as fleet:
        fleet.stop()
    output.say(f"Stopped the fleet {fleet.name!r}")


COMMANDS = {
    "fog": fog,
    "fleet": (
        "Manage the nodes that `fog --ray-address` left running.",
        {"status": status, "scale": scale, "stop": stop},
    ),
}
