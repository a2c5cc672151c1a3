"""A fleet of fog nodes. Ray's named actors are its only record, so any process can manage it."""

import secrets
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import ray

from ndcmh.cluster import NAMESPACE, check_joined, live_nodes
from ndcmh.core.codes import check_count
from ndcmh.errors import AlreadyExistsError, FailedPreconditionError, NotFoundError
from ndcmh.protocol.security import is_loopback, split_address
from ndcmh.runtime.serving import DRAIN_S, Listener
from ndcmh_fog.actor import STARTING, FleetSpec, FogActor, NodeStatus
from ndcmh_fog.node import FogSettings
from ndcmh_fog.service import check_rights

START_S = 90.0
STATUS_S = 5.0


class Fleet:
    """The fog nodes of one name in the Ray cluster that this process has joined."""

    def __init__(self, name: str = "fog") -> None:
        self.name = name
        self._started: list[Any] = []  # Ray ends an attached actor when its handle goes

    def _actors(self) -> dict[int, Any]:
        check_joined()
        actors = {}
        for found in ray.util.list_named_actors(all_namespaces=True):
            fleet, _, index = found["name"].rpartition("/")
            if (found["namespace"], fleet) == (NAMESPACE, self.name):
                with suppress(ValueError):  # it has just gone
                    actors[int(index)] = ray.get_actor(found["name"], NAMESPACE)
        return dict(sorted(actors.items()))

    def _running(self) -> dict[int, Any]:
        actors = self._actors()
        if not actors:
            raise NotFoundError(f"this cluster has no fog fleet named {self.name!r}")
        return actors

    def start(self, spec: FleetSpec, nodes: int) -> list[NodeStatus]:
        """Start the fleet and wait until it serves. If any node cannot, none is left running.

        Raises:
            AlreadyExistsError: A fleet of this name is running.
            FailedPreconditionError: The cluster has no room for the nodes, or one did not start.
            InvalidInputError: The listener or the credentials are unsafe.
        """
        if self._actors():
            raise AlreadyExistsError(
                f"a fog fleet named {self.name!r} is running; scale or stop it"
            )
        check_rights(spec.settings, spec.listener)
        spec.listener.guard.for_port(spec.listener.address)
        return self._add(spec, list(range(check_count("nodes", nodes))), 0)

    def scale(self, nodes: int) -> list[NodeStatus]:
        """Add nodes like the present ones, or drain and remove the last ones."""
        actors = self._running()
        wanted = range(check_count("nodes", nodes))
        if missing := [index for index in wanted if index not in actors]:
            ready, _ = ray.wait([actor.spec.remote() for actor in actors.values()], timeout=START_S)
            if not ready:
                raise FailedPreconditionError(
                    "no node of the fleet answers; stop it and start anew"
                )
            self._add(ray.get(ready[0]), missing, len(actors))
        _remove([actor for index, actor in actors.items() if index not in wanted])
        return self.status()

    def status(self) -> list[NodeStatus]:
        """Return each node's address and health."""
        return _statuses(self._running(), STATUS_S)

    def stop(self) -> None:
        """Drain and remove every node."""
        _remove(list(self._running().values()))

    def _add(self, spec: FleetSpec, indexes: list[int], n_running: int) -> list[NodeStatus]:
        machines = [node for node in live_nodes() if spec.labels.items() <= node["Labels"].items()]
        _check_room(spec, machines, n_running, len(indexes))
        _check_reach(spec, machines)
        placement = _placement(spec)
        actors = {}
        try:
            for index in indexes:
                own = _listener_of(spec.listener, index)
                creator = FogActor.options(name=f"{self.name}/{index}", **placement)  # type: ignore[attr-defined]
                actors[index] = creator.remote(index, own, spec)
            statuses = _statuses(actors, START_S)
            while {status.problem for status in statuses} - {""} == {STARTING}:
                statuses = _statuses(actors, START_S)  # a download takes as long as it takes
            for status in statuses:
                if status.problem:
                    raise FailedPreconditionError(
                        f"fog node {status.number} did not start: {status.problem}"
                    )
        except BaseException:
            for actor in actors.values():
                ray.kill(actor)
            raise
        self._started += actors.values()
        return statuses


def _placement(spec: FleetSpec) -> dict[str, Any]:
    """Return Ray's options for a node's actor."""
    resources = dict(spec.resources)
    options = {
        "num_cpus": resources.pop("CPU", 0),
        "num_gpus": resources.pop("GPU", 0),
        "resources": resources,
        "scheduling_strategy": "SPREAD",
        "lifetime": "detached" if spec.detached else None,
        "namespace": NAMESPACE,
    }
    if not spec.labels:
        return options
    # A node whose machine is lost may then move to any other.
    anywhere = [{"label_selector": dict[str, str]()}]
    return options | {"label_selector": dict(spec.labels), "fallback_strategy": anywhere}


def _listener_of(listener: Listener, index: int) -> Listener:
    """Give a node fixed ports, so that it comes back at the same address after a crash."""

    def shifted(address: str) -> str:
        host, port = split_address(address)
        if port:
            return f"{host}:{port + index}"
        with socket.create_server(("127.0.0.1", 0)) as free:
            return f"{host}:{free.getsockname()[1]}"

    metrics = listener.metrics_address and shifted(listener.metrics_address)
    return replace(listener, address=shifted(listener.address), metrics_address=metrics)


def _check_room(spec: FleetSpec, machines: list[Any], n_running: int, n_new: int) -> None:
    """Raise if the nodes cannot be placed; Ray would keep them waiting for ever."""
    if not machines:
        raise FailedPreconditionError(
            f"no machine in the cluster has the labels {dict(spec.labels)}"
        )
    for name, amount in spec.resources.items():
        fitting = sum(int(node["Resources"].get(name, 0) / amount + 1e-9) for node in machines)
        free = int(ray.available_resources().get(name, 0) / amount + 1e-9)
        room = max(0, min(fitting - n_running, free))
        if room < n_new:
            where = "labelled machines" if spec.labels else "machines"
            raise FailedPreconditionError(
                f"{n_new} new fog nodes need {amount:g} of the resource {name!r} each, but the "
                f"{where} have room for {room}"
            )


def _check_reach(spec: FleetSpec, machines: list[Any]) -> None:
    """Raise if a node could land on another machine, and there be cut off by a loopback address."""
    others = {
        node["NodeManagerAddress"]
        for node in machines
        if all(name in node["Resources"] for name in spec.resources)
    } - {ray.util.get_node_ip_address()}
    for option, address in (("--listen", spec.listener.address), ("--cloud", spec.settings.cloud)):
        if others and is_loopback(address):
            raise FailedPreconditionError(
                f"a fog node may run on {min(others)}, where {address} means that machine alone; "
                f"give {option} an address on the network"
            )


def _statuses(actors: Mapping[int, Any], timeout_s: float) -> list[NodeStatus]:
    asked = {index: actor.status.remote() for index, actor in actors.items()}
    deadline = time.monotonic() + timeout_s
    statuses = []
    for index, answer in asked.items():
        try:
            statuses.append(ray.get(answer, timeout=max(0.1, deadline - time.monotonic())))
        except ray.exceptions.GetTimeoutError:
            statuses.append(
                NodeStatus(index, "", problem="no answer: restarting, frozen or not yet placed")
            )
        except ray.exceptions.RayError as error:
            statuses.append(NodeStatus(index, "", problem=str(error).strip().splitlines()[-1]))
    return statuses


def _remove(actors: list[Any]) -> None:
    try:
        ray.wait(
            [actor.drain.remote() for actor in actors], num_returns=len(actors), timeout=DRAIN_S + 1
        )
    finally:
        for actor in actors:
            ray.kill(actor)


@contextmanager
def running_fleet(
    settings: FogSettings, nodes: int, listener: Listener | None = None
) -> Iterator[list[str]]:
    """Run fog nodes on the Ray that this process has joined, and yield their addresses."""
    fleet = Fleet(f"fog-{secrets.token_hex(4)}")
    statuses = fleet.start(FleetSpec(settings, listener or Listener()), nodes)
    try:
        yield [status.address for status in statuses]
    finally:
        fleet.stop()
