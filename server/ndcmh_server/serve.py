"""Starting and stopping a whole cloud."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from ndcmh.core import limits
from ndcmh.core.codes import check_count
from ndcmh.runtime.serving import Listener, Server, in_background
from ndcmh_server.cloud import Cloud
from ndcmh_server.leases import Leases
from ndcmh_server.maintenance import Maintenance
from ndcmh_server.service import CloudService
from ndcmh_server.shards.base import Shards
from ndcmh_server.shards.local import LocalShards
from ndcmh_server.store.store import Store

log = logging.getLogger(__name__)


@asynccontextmanager
async def serving(
    data_dir: Path, listener: Listener | None = None, shards: int | Shards = 1
) -> AsyncIterator[Server]:
    """Serve the store in `data_dir` until the block ends, then drain.

    `shards` is how many to keep in this process, or else a `RayShards`.
    """
    listener = listener or Listener()
    start = time.monotonic()
    listener.check()
    if not isinstance(shards, Shards):
        limits.SHARDS.check(check_count("shards", shards))
        shards = LocalShards(shards)
    async with AsyncExitStack() as stack:
        store = await asyncio.to_thread(Store, Path(data_dir))
        stack.callback(store.close)
        stack.push_async_callback(shards.close)
        await shards.load(store)
        cloud = Cloud(store, shards)
        stack.push_async_callback(cloud.close)
        n_items = sum(head.items for head in cloud.state.heads.values())
        log.info("loaded %d items from %s in %.1f s", n_items, data_dir, time.monotonic() - start)
        await stack.enter_async_context(in_background(Maintenance(cloud).run()))
        leases = Leases(cloud)
        await stack.enter_async_context(in_background(leases.run()))
        yield await stack.enter_async_context(Server(CloudService(cloud, leases), listener))
