"""Finding the shard actors that an earlier gateway left, and taking them over."""

import asyncio
import hashlib
import secrets
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray

import ndcmh
from ndcmh.cluster import NAMESPACE, check_joined
from ndcmh_server.shards.actor import TakenOver, Tenancy
from ndcmh_server.state import State

ANSWER_S = 4.0  # an actor that takes longer is given up


def new_tenancy(folder: Path, n_shards: int, keep_s: float) -> Tenancy:
    """Return what the gateway of a data folder tells its actors."""
    home = f"{_digest(bytes(folder.resolve()))}/{_digest(socket.gethostname().encode())}"
    library = Path(ndcmh.__file__).parent
    packages = (library / "core", library / "search", Path(__file__).parent)
    files = [file for package in packages for file in sorted(package.rglob("*.py"))]
    source = _digest(b"".join(file.read_bytes() for file in files))
    return Tenancy(secrets.token_hex(8), home, source, n_shards, keep_s)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def new_actor_name(tenancy: Tenancy) -> str:
    """Return a name under which a later gateway on the same folder finds an actor."""
    return f"shards/{tenancy.home}/{secrets.token_hex(8)}"


async def take_over(tenancy: Tenancy, state: State) -> list[tuple[Any, TakenOver]]:
    """Return the actors that hold exactly `state` and now obey this gateway.

    The others that this machine and folder left are ended. Those of a gateway that is running are
    left alone.
    """

    async def ask(name: str, actor: Any) -> tuple[Any, TakenOver] | None:
        try:
            async with asyncio.timeout(ANSWER_S):
                answer = await actor.take_over.remote(tenancy, state.sequence, state.commit_id)
        except (TimeoutError, ray.exceptions.RayError):
            answer = name.startswith(f"shards/{tenancy.home}/")
        if isinstance(answer, TakenOver):
            return actor, answer
        if answer:
            await asyncio.to_thread(ray.kill, actor)
        return None

    candidates = await asyncio.to_thread(_candidates, tenancy)
    answers = await asyncio.gather(*(ask(name, actor) for name, actor in candidates.items()))
    return [answer for answer in answers if answer is not None]


def _candidates(tenancy: Tenancy) -> dict[str, Any]:
    """Return the actors of folders with this path, on any machine, since a volume may move."""
    check_joined()
    prefix = f"shards/{tenancy.home.partition('/')[0]}/"
    actors = {}
    for found in ray.util.list_named_actors(all_namespaces=True):
        if found["namespace"] == NAMESPACE and found["name"].startswith(prefix):
            with suppress(ValueError):  # it has just gone
                actors[found["name"]] = ray.get_actor(found["name"], NAMESPACE)
    return actors
