"""The calls of the Cloud service that read or change the catalog."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from dataclasses import replace
from typing import Any

from ndcmh.core import limits
from ndcmh.core.records import ModelInfo
from ndcmh.errors import InvalidInputError
from ndcmh.hashing.model import HashModel
from ndcmh.hashing.model_file import ModelFile
from ndcmh.protocol import wire
from ndcmh.runtime.calls import Call
from ndcmh.v1 import cloud_pb2 as pb
from ndcmh.v1.types_pb2 import Receipt
from ndcmh_server import history
from ndcmh_server.catalog import Catalog
from ndcmh_server.cloud import Cloud, Plan
from ndcmh_server.leases import Leases
from ndcmh_server.reading import naming_damage
from ndcmh_server.state import State
from ndcmh_server.store.reader import Reader
from ndcmh_server.store.writes import Request, Write

log = logging.getLogger(__name__)

MODEL_COPIES = 2  # made while a model's file is checked


class CatalogService:
    """Collections, aliases, models and rollouts."""

    def __init__(self, cloud: Cloud, leases: Leases) -> None:
        self._cloud, self._leases = cloud, leases

    async def _write(self, request: Request, plan: Plan, share: float = 1) -> Receipt:
        limits.NAME_BYTES.check(len(request.id.encode()))
        receipt, skipped = await self._cloud.write(request, plan, share)
        message = wire.receipt_message(receipt)
        if skipped:
            message.skipped.extend(skipped)
        return message

    async def _write_logged(
        self, request: Any, call: Call, plan: Plan, what: str, *names: str
    ) -> Receipt:
        receipt = await self._write(Request(request.request_id, call.fingerprint), plan)
        log.info(what, *names)
        return receipt

    async def _change_catalog(
        self, request: Any, call: Call, change: Callable[[State], Catalog], what: str, *names: str
    ) -> Receipt:
        async def plan(state: State) -> Write:
            return Write(change(state))

        return await self._write_logged(request, call, plan, what, *names)

    async def describe_collection(
        self, request: pb.DescribeCollectionRequest, call: Call
    ) -> pb.Collection:
        state = self._cloud.state
        return wire.collection_message(state.describe(state.catalog.resolve(request.collection)))

    async def list(self, request: pb.ListRequest, call: Call) -> pb.Catalog:
        return wire.catalog_message(self._cloud.state.listing())

    async def watch(self, request: pb.ListRequest, call: Call) -> AsyncGenerator[pb.Catalog, None]:
        async for state in self._cloud.states():
            yield wire.catalog_message(state.listing())

    async def create_collection(self, request: pb.CreateCollectionRequest, call: Call) -> Receipt:
        def change(state: State) -> Catalog:
            return state.catalog.created(
                request.name, request.n_bits, request.model, request.modalities, state.sequence + 1
            )

        return await self._change_catalog(
            request, call, change, "created the collection %r", request.name
        )

    async def update_collection(self, request: pb.UpdateCollectionRequest, call: Call) -> Receipt:
        def change(state: State) -> Catalog:
            catalog, name = state.catalog, request.collection
            is_thawed = request.HasField("read_only") and not request.read_only
            if is_thawed and (rollout := catalog.rollout_of(catalog.resolve(name))):
                catalog = catalog.without_collection(rollout)
            if request.HasField("model"):
                catalog = state.rebound(catalog, name, request.model)
            collection = catalog.resolve(name)
            if request.HasField("read_only"):
                collection = replace(collection, read_only=request.read_only)
            catalog = catalog.with_collection(collection)
            if request.HasField("rename"):
                catalog.check_no_rollout(collection)
                catalog = catalog.renamed(collection, request.rename, state.sequence + 1)
            return catalog

        return await self._change_catalog(
            request, call, change, "updated the collection %r", request.collection
        )

    async def drop_collection(self, request: pb.DropRequest, call: Call) -> Receipt:
        def change(state: State) -> Catalog:
            return state.catalog.without_collection(request.name)

        return await self._change_catalog(
            request, call, change, "dropped the collection %r", request.name
        )

    async def set_alias(self, request: pb.SetAliasRequest, call: Call) -> Receipt:
        alias, to, shards = request.alias, request.collection, self._cloud.shards

        async def plan(state: State) -> Write:
            return Write(await history.set_alias(state, shards, alias, to, force=request.force))

        return await self._write_logged(
            request, call, plan, "pointed the alias %r at %r", alias, to
        )

    async def publish_model(self, request: pb.PublishModelRequest, call: Call) -> Receipt:
        data, name = request.file, request.collection
        info = await call.in_thread(MODEL_COPIES * len(data), lambda: _model_info(data))

        async def plan(state: State) -> Write:
            catalog = state.catalog.with_model(info)
            if name in catalog:
                catalog = state.rebound(catalog, name, info.version)
            elif name:
                catalog = catalog.created(name, 0, info.version, (), state.sequence + 1)
            return Write(catalog, model_file=(info.version, data), size_bytes=len(data))

        return await self._write_logged(
            request, call, plan, "published the model %r for %r", info.version, name
        )

    async def fetch_model(self, request: pb.FetchModelRequest, call: Call) -> pb.FileReply:
        with self._cloud.snapshot(with_rows=True) as snapshot, naming_damage(snapshot.state):
            model = snapshot.state.catalog.model_for(request.name)
            call.hold((2 + MODEL_COPIES) * model.info.size_bytes)  # as to publish it
            data = await snapshot.read(Reader.model_file, model.number)
        if parts := request.modalities[:]:
            data = await asyncio.to_thread(
                lambda: ModelFile.from_bytes(data).only(parts).to_bytes()
            )
        return pb.FileReply(data=data)

    async def drop_model(self, request: pb.DropRequest, call: Call) -> Receipt:
        def change(state: State) -> Catalog:
            return state.catalog.without_model(request.name)

        return await self._change_catalog(
            request, call, change, "dropped the model %r", request.name
        )

    async def begin_rollout(self, request: pb.BeginRolloutRequest, call: Call) -> Receipt:
        data, name = request.file, request.collection
        info = await call.in_thread(MODEL_COPIES * len(data), lambda: _model_info(data))

        async def plan(state: State) -> Write:
            catalog = history.begin_rollout(state, name, info, request.rollout)
            return Write(catalog, model_file=(info.version, data), size_bytes=len(data))

        return await self._write_logged(
            request, call, plan, "began the rollout %r of %r", request.rollout, name
        )

    async def renew_rollout(
        self, request: pb.RenewRolloutRequest, call: Call
    ) -> pb.RenewRolloutReply:
        self._leases.renew(request.rollout)
        return pb.RenewRolloutReply()

    async def freeze_rollout(self, request: pb.FreezeRolloutRequest, call: Call) -> Receipt:
        def change(state: State) -> Catalog:
            return history.freeze_rollout(state, request.rollout)

        return await self._change_catalog(
            request, call, change, "refused writes for the rollout %r", request.rollout
        )

    async def finish_rollout(self, request: pb.FinishRolloutRequest, call: Call) -> Receipt:
        rollout, shards = request.rollout, self._cloud.shards

        async def plan(state: State) -> Write:
            return Write(await history.finish_rollout(state, shards, rollout, request.left_out))

        return await self._write_logged(request, call, plan, "finished the rollout %r", rollout)

    async def roll_back(self, request: pb.RollBackRequest, call: Call) -> Receipt:
        alias, to, shards = request.alias, request.collection, self._cloud.shards

        async def plan(state: State) -> Write:
            return Write(await history.roll_back(state, shards, alias, to))

        return await self._write_logged(request, call, plan, "rolled %r back to %r", alias, to)


def _model_info(data: bytes) -> ModelInfo:
    """Check a model's file, and describe it."""
    model = HashModel.from_bytes(data)
    if missing := model.file.header["parts"].keys() - {*model.file.parts, ""}:
        raise InvalidInputError(
            f"this copy of the model lacks {min(missing)!r}; publish the whole file"
        )
    modalities = [wire.check_name(each, "modality") for each in model.modalities]
    return ModelInfo(model.version, model.parent, model.code_bits, modalities, len(data))
