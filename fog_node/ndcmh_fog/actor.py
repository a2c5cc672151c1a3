"""The Ray actor that keeps one fog node running."""

import asyncio
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import ray

from ndcmh.protocol.security import split_address
from ndcmh.runtime.serving import Listener, tune_process
from ndcmh_fog.node import FogSettings
from ndcmh_fog.service import serving

RETRY_S = 0.5


@dataclass(frozen=True)
class FleetSpec:
    """What every node of a fleet is like.

    Attributes:
        settings: How the nodes reach the cloud, and what they serve.
        listener: Node i listens on its port + i, or on any free port if that is 0.
        resources: The Ray resources that each node takes, such as {"CPU": 1}.
        labels: The Ray labels that a node's machine must have.
        detached: Whether the fleet outlives the process that started it.
    """

    settings: FogSettings
    listener: Listener = field(default_factory=Listener)
    resources: Mapping[str, float] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    detached: bool = False


class NodeStatus(NamedTuple):
    """Where a fog node runs. `problem` is empty while it is serving."""

    number: int
    address: str
    machine: str = ""
    pid: int = 0
    problem: str = ""


@ray.remote(max_restarts=-1)
class FogActor:
    """After a crash Ray runs only the constructor again, so that is where serving starts."""

    async def __init__(self, index: int, listener: Listener, spec: FleetSpec) -> None:  # type: ignore[misc]
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.INFO)
        tune_process()
        self._index = index
        self._listener = listener
        self._spec = spec
        self._problem: Exception | None = None
        self._has_tried = asyncio.Event()
        self._stopping = asyncio.Event()
        self._serving = asyncio.create_task(self._serve(spec.settings))

    async def _serve(self, settings: FogSettings) -> None:
        while not self._stopping.is_set():
            try:
                async with serving(settings, self._listener):
                    self._problem = None
                    self._has_tried.set()
                    await self._stopping.wait()
            except Exception as error:  # such as a port that the last incarnation still holds
                logging.getLogger(__name__).warning("cannot serve: %r", error)
                self._problem = error
                self._has_tried.set()
                await asyncio.sleep(RETRY_S)

    async def status(self) -> NodeStatus:
        await self._has_tried.wait()
        host, port = split_address(self._listener.address)
        machine = ray.util.get_node_ip_address()
        if host in ("0.0.0.0", "[::]"):
            host = machine
        address = f"{host}:{port}"
        return NodeStatus(self._index, address, machine, os.getpid(), str(self._problem or ""))

    async def spec(self) -> FleetSpec:
        return self._spec

    async def drain(self) -> None:
        self._stopping.set()
        await self._serving
