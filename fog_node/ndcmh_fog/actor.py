"""The Ray actor that keeps one fog node running."""

import asyncio
import logging
import os
from typing import Any, NamedTuple

import ray

from ndcmh.errors import NdcmhError
from ndcmh.rpc.security import split_address
from ndcmh.rpc.serving import Listener, tune_process
from ndcmh_fog.node import FogSettings
from ndcmh_fog.service import serving

RETRY_S = 0.5


class NodeStatus(NamedTuple):
    """`problem` is empty while the node is serving."""

    number: int
    address: str
    machine: str = ""
    pid: int = 0
    problem: str = ""


@ray.remote(max_restarts=-1)
class FogActor:
    """After a crash Ray runs only the constructor again, so that is where serving starts."""

    async def __init__(  # type: ignore[misc]
        self, index: int, settings: FogSettings, listener: Listener, spec: Any
    ) -> None:
        logging.basicConfig(level=logging.INFO)
        tune_process()
        self._index, self._listener, self._spec = index, listener, spec
        self._problem: NdcmhError | None = None
        self._tried, self._stopping = asyncio.Event(), asyncio.Event()
        self._serving = asyncio.create_task(self._serve(settings))

    async def _serve(self, settings: FogSettings) -> None:
        while not self._stopping.is_set():
            try:
                async with serving(settings, self._listener):
                    self._problem = None
                    self._tried.set()
                    await self._stopping.wait()
            except NdcmhError as error:  # such as a port that the last incarnation still holds
                self._problem = error
                self._tried.set()
                await asyncio.sleep(RETRY_S)

    async def status(self) -> NodeStatus:
        await self._tried.wait()
        host, port = split_address(self._listener.address)
        machine = ray.util.get_node_ip_address()
        address = f"{machine if host in ('0.0.0.0', '[::]') else host}:{port}"
        return NodeStatus(self._index, address, machine, os.getpid(), str(self._problem or ""))

    async def spec(self) -> Any:
        return self._spec

    async def drain(self) -> None:
        self._stopping.set()
        await self._serving
