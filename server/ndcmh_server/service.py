"""The Cloud service of proto/ndcmh/v1/cloud.proto, whose comments are its contract."""

import asyncio
import logging
import zlib
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

from ndcmh import limits
from ndcmh.errors import FailedPreconditionError, InvalidInputError, ResourceExhaustedError
from ndcmh.hashing.model import HashModel
from ndcmh.hashing.model_file import ModelFile
from ndcmh.items import Items
from ndcmh.records import ModelInfo, Records
from ndcmh.rpc import wire
from ndcmh.rpc.calls import Call
from ndcmh.rpc.fragments import FRAGMENT_BYTES
from ndcmh.rpc.metrics import Metrics
from ndcmh.v1 import cloud_pb2 as pb
from ndcmh.v1.types_pb2 import Receipt
from ndcmh_server import reading
from ndcmh_server.catalog import Catalog
from ndcmh_server.cloud import Cloud, Plan
from ndcmh_server.state import State
from ndcmh_server.store.backups import take_backup
from ndcmh_server.store.reader import Reader
from ndcmh_server.store.store import Request, Write

log = logging.getLogger(__name__)

R = TypeVar("R")

BACKUP_WAIT_S = 20.0
QUICK_REQUEST_BYTES = 100_000  # a larger one is parsed in a thread
GROUP_WRITES, GROUP_BYTES = 256, 4 * limits.MIB  # the most that share a commit


class CloudService:
    """Turns messages into reads and writes of a Cloud."""

    DESCRIPTOR: ClassVar[Any] = pb.DESCRIPTOR.services_by_name["Cloud"]
    WRITES: ClassVar = frozenset(
        {"Upsert", "Delete", "CreateCollection", "UpdateCollection", "DropCollection"}
        | {"SetAlias", "PublishModel", "DropModel", "Backup"}
    )

    def __init__(self, cloud: Cloud) -> None:
        self._cloud, self._searcher = cloud, reading.Searcher(cloud.shards)
        self._backing_up = asyncio.Lock()

    def export_metrics(self, metrics: Metrics) -> None:
        cloud, batcher = self._cloud, self._searcher.batcher
        metrics.gauge(
            "items", "Items stored", lambda: sum(h.items for h in cloud.state.heads.values())
        )
        metrics.gauge("sequence", "Writes committed", lambda: cloud.state.sequence)
        metrics.gauge(
            "store_bytes", "Size of the store's file", lambda: cloud.store.path.stat().st_size
        )
        metrics.gauge("commits", "Flushes of one write or several", lambda: cloud.n_commits)
        metrics.gauge("replicas_down", "Shard replicas not answering", lambda: cloud.shards.down)
        metrics.gauge("search_passes", "Passes made over tables", lambda: batcher.batches)
        metrics.gauge("search_jobs", "Searches that shared those passes", lambda: batcher.jobs)

    async def search(self, request: pb.SearchRequest, call: Call) -> pb.SearchReply:
        options = wire.read_options(request.options)
        with self._cloud.view(with_details=options.with_keys or options.with_payloads) as view:
            collection = view.state.catalog.resolve(request.collection)
            collection.check_model(request.model)
            table = collection.table(request.modality)
            codes = wire.read_codes(
                request.codes, request.code_bytes, collection.n_bits, request.n_bits
            )
            queries = wire.read_queries(codes, request.weights)
            results = await self._searcher.search(view, table, queries, options, call)
        return pb.SearchReply(hits=wire.hits_message(results))

    search_stream = search

    async def get(self, request: pb.GetRequest, call: Call) -> pb.ItemsReply:
        ids = await _parsed(call, wire.read_named, request, limits.GET_ITEMS)
        with self._cloud.view(with_details=True) as (state, reader):
            assert reader is not None
            collection = state.catalog.resolve(request.collection)
            table = collection.table(request.modality)
            found = await self._cloud.shards.get(state.sequence, table, ids, collection.n_bits)
            items = Items.concatenate(found).sorted()
            details = await reading.read_details(
                reader, table, items.ids, True, request.with_payloads, call
            )
        return pb.ItemsReply(items=wire.items_message(Records(items, *details)))

    async def count(self, request: pb.CountRequest, call: Call) -> pb.CountReply:
        where = wire.read_filter(request.filter)
        with self._cloud.view() as (state, _):
            table = state.catalog.resolve(request.collection).table(request.modality)
            if where is None:
                return pb.CountReply(count=state.count(table))
            counts = await self._cloud.shards.ask("count", state.sequence, table, where)
        return pb.CountReply(count=sum(counts))

    async def export(self, request: pb.ExportRequest, call: Call) -> AsyncIterator[pb.ItemsReply]:
        with self._cloud.view(with_details=True) as view:
            collection = view.state.catalog.resolve(request.collection)
            table, n_bits = collection.table(request.modality), collection.n_bits
            async for records in reading.export(
                self._cloud.shards, view, table, n_bits, request.with_payloads, call
            ):
                yield pb.ItemsReply(items=wire.items_message(records))

    async def describe_collection(
        self, request: pb.DescribeCollectionRequest, call: Call
    ) -> pb.Collection:
        state = self._cloud.state
        return wire.collection_message(state.describe(state.catalog.resolve(request.collection)))

    async def list(self, request: pb.ListRequest, call: Call) -> pb.Catalog:
        return wire.catalog_message(self._cloud.state.listing())

    async def watch(self, request: pb.ListRequest, call: Call) -> AsyncIterator[pb.Catalog]:
        async for state in self._cloud.states():
            yield wire.catalog_message(state.listing())

    async def fetch_model(self, request: pb.FetchModelRequest, call: Call) -> pb.FileReply:
        with self._cloud.view(with_details=True) as (state, reader):
            assert reader is not None
            model = state.catalog.model_for(request.name)
            call.hold(3 * model.info.size_bytes)
            data = await reading.read(reader, Reader.model_file, model.number)
        if parts := request.modalities[:]:
            data = await asyncio.to_thread(
                lambda: ModelFile.from_bytes(data).only(parts).to_bytes()
            )
        return pb.FileReply(data=data)

    async def backup(self, request: pb.BackupRequest, call: Call) -> AsyncIterator[pb.FileReply]:
        try:  # one at a time, since each takes as much disk as the store
            await asyncio.wait_for(self._backing_up.acquire(), BACKUP_WAIT_S)
        except TimeoutError:
            raise ResourceExhaustedError("another backup is being sent; try again later") from None
        try:
            with await reading.finished(take_backup, self._cloud.store) as copy:
                while piece := await reading.finished(copy.read, FRAGMENT_BYTES):
                    yield pb.FileReply(data=piece)
        finally:
            self._backing_up.release()

    async def _write(self, request: Any, plan: Plan, *, of_items: bool = False) -> Receipt:
        limits.NAME_BYTES.check(len(request.request_id.encode()))
        digest, n_bytes = _digest_and_size(request)
        share = max(1 / GROUP_WRITES, n_bytes / GROUP_BYTES) if of_items else 1
        receipt = await self._cloud.write(Request(request.request_id, digest), plan, share)
        return wire.receipt_message(receipt)

    async def _change_catalog(
        self, request: Any, change: Callable[[State], Catalog], what: str, *names: str
    ) -> Receipt:
        async def plan(state: State) -> Write:
            return Write(change(state))

        receipt = await self._write(request, plan)
        log.info(what, *names)
        return receipt

    async def upsert(self, request: pb.UpsertRequest, call: Call) -> Receipt:
        limits.BATCH_TAGS.check(len(request.items.tags))

        async def plan(state: State) -> Write:
            catalog = state.catalog
            collection = catalog.resolve(request.collection)
            collection.check_model(request.model)
            collection.check_writable()
            if collection.open and request.modality not in collection.tables:
                catalog = catalog.with_collection(collection, [request.modality])
            table = catalog.resolve(collection.name).table(request.modality)
            records = await _parsed(call, wire.read_items, request.items, collection.n_bits)
            return Write(catalog, {table: records.items}, records)

        return await self._write(request, plan, of_items=True)

    async def delete(self, request: pb.DeleteRequest, call: Call) -> Receipt:
        ids = await _parsed(call, wire.read_named, request, limits.BATCH_ITEMS)

        async def plan(state: State) -> Write:
            collection = state.catalog.resolve(request.collection)
            collection.check_writable()
            tables = (
                [collection.table(request.modality)]
                if request.modality
                else collection.tables.values()
            )
            return Write(state.catalog, {table: ids for table in tables if table})

        return await self._write(request, plan, of_items=True)

    async def create_collection(self, request: pb.CreateCollectionRequest, call: Call) -> Receipt:
        def change(state: State) -> Catalog:
            return state.catalog.created(
                request.name, request.n_bits, request.model, request.modalities
            )

        return await self._change_catalog(
            request, change, "created the collection %r", request.name
        )

    async def update_collection(self, request: pb.UpdateCollectionRequest, call: Call) -> Receipt:
        def change(state: State) -> Catalog:
            catalog, name = state.catalog, request.collection
            if request.HasField("model"):
                catalog = catalog.rebound(name, request.model, is_empty=state.is_empty(name))
            collection = catalog.resolve(name)
            if request.HasField("read_only"):
                collection = replace(collection, read_only=request.read_only)
            catalog = catalog.with_collection(collection)
            if request.HasField("rename"):
                catalog = catalog.renamed(collection, request.rename, state.sequence + 1)
            return catalog

        return await self._change_catalog(
            request, change, "updated the collection %r", request.collection
        )

    async def drop_collection(self, request: pb.DropRequest, call: Call) -> Receipt:
        def change(state: State) -> Catalog:
            return state.catalog.without_collection(request.name)

        return await self._change_catalog(
            request, change, "dropped the collection %r", request.name
        )

    async def drop_model(self, request: pb.DropRequest, call: Call) -> Receipt:
        def change(state: State) -> Catalog:
            return state.catalog.without_model(request.name)

        return await self._change_catalog(request, change, "dropped the model %r", request.name)

    async def set_alias(self, request: pb.SetAliasRequest, call: Call) -> Receipt:
        async def plan(state: State) -> Write:
            catalog = state.catalog.with_alias(
                request.alias, request.collection, state.sequence + 1
            )
            if request.collection and request.alias in state.catalog.aliases and not request.force:
                await self._check_move(state, request.alias, request.collection)
            return Write(catalog)

        receipt = await self._write(request, plan)
        log.info("pointed the alias %r at %r", request.alias, request.collection)
        return receipt

    async def _check_move(self, state: State, alias: str, to: str) -> None:
        old, new = state.catalog.resolve(alias), state.catalog.resolve(to)
        refusal = f"moving {alias!r} from {old.name!r} to {new.name!r} would hide"
        remedy = "re-encode with `ndcmh rollout`, or force the move"
        for modality, table in old.tables.items():
            target = new.tables.get(modality, 0)
            if lost := sum(
                await self._cloud.shards.ask("count_lost", state.sequence, table, target)
            ):
                raise FailedPreconditionError(f"{refusal} {lost:,} {modality!r} items; {remedy}")
        if state.last_write(old) > max(
            state.last_write(new), state.catalog.aliases[alias].moved_at
        ):
            raise FailedPreconditionError(f"{refusal} the newest writes; {remedy}")

    async def publish_model(self, request: pb.PublishModelRequest, call: Call) -> Receipt:
        data, name = request.file, request.collection
        model = await asyncio.to_thread(HashModel.from_bytes, data)
        if missing := model.file.header["parts"].keys() - {*model.file.parts, ""}:
            raise InvalidInputError(
                f"this copy of the model lacks {min(missing)!r}; publish the whole file"
            )
        modalities = [wire.check_name(each, "modality") for each in model.modalities]
        info = ModelInfo(model.version, model.parent, model.code_bits, modalities, len(data))

        async def plan(state: State) -> Write:
            catalog = state.catalog.with_model(info)
            if name in catalog.collections or name in catalog.aliases:
                catalog = catalog.rebound(name, info.version, is_empty=state.is_empty(name))
            elif name:
                catalog = catalog.created(name, 0, info.version, ())
            return Write(catalog, model_file=data)

        receipt = await self._write(request, plan)
        log.info("published the model %r for %r", info.version, name)
        return receipt


async def _parsed(call: Call, read: Callable[..., R], *arguments: Any) -> R:
    is_quick = call.held_bytes <= 2 * QUICK_REQUEST_BYTES
    return read(*arguments) if is_quick else await asyncio.to_thread(read, *arguments)


def _digest_and_size(request: Any) -> tuple[int, int]:
    data = request.SerializeToString()
    return zlib.crc32(data, zlib.crc32(type(request).__name__.encode())), len(data)
