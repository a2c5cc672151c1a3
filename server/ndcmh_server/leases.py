"""Undoing the rollouts whose callers have gone."""

import asyncio
import logging
import time

from ndcmh_server.cloud import Cloud
from ndcmh_server.state import State
from ndcmh_server.store.writes import Request, Write

log = logging.getLogger(__name__)

LEASE_S = 10.0
PERIOD_S = 0.1


class Leases:
    """When each rollout was last heard of. After a restart, each has a whole lease again."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._renewed_at: dict[str, float] = {}

    def renew(self, rollout: str) -> None:
        """Put off the end of a rollout, or raise if it has ended."""
        self._cloud.state.catalog.rollout(rollout)
        self._renewed_at[rollout] = time.monotonic()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(PERIOD_S)
            now, rollouts = time.monotonic(), self._cloud.state.catalog.rollouts
            self._renewed_at = {name: self._renewed_at.get(name, now) for name in rollouts}
            for name, renewed_at in list(self._renewed_at.items()):
                if now - renewed_at > LEASE_S:
                    await self._undo(name)

    async def _undo(self, rollout: str) -> None:
        async def plan(state: State) -> Write:
            state.catalog.rollout(rollout)
            return Write(state.catalog.without_collection(rollout))

        try:
            await self._cloud.write(Request("", 0), plan)
            log.warning("undid the rollout %r, whose caller has gone", rollout)
        except Exception as error:  # whatever it is, a later try may succeed
            log.warning("cannot undo the rollout %r: %s", rollout, error)
            await asyncio.sleep(10 * PERIOD_S)
