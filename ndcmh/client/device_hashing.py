"""Hashing on the device: a request's raw items become codes before it is sent.

The fog refuses codes unless their model is the collection's own. The device then asks which that
is, fetches it and encodes again, so it follows updates and rollouts with no traffic while idle.
"""

import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ndcmh.client import model_cache
from ndcmh.client.raw_items import raw_message
from ndcmh.client.transport import Transport
from ndcmh.core.query import Queries
from ndcmh.core.results import scores_of
from ndcmh.encoding import inputs
from ndcmh.encoding.inputs import Intake
from ndcmh.encoding.whole import Encoded, encode_messages
from ndcmh.errors import FailedPreconditionError, InvalidInputError, NotFoundError
from ndcmh.hashing.model import HashModel
from ndcmh.protocol.fragments import fingerprint
from ndcmh.v1 import fog_pb2 as pb
from ndcmh.v1.cloud_pb2 import FetchModelRequest

R = TypeVar("R")

FETCH_POLL_S = 0.05


class DeviceHasher:
    """Answers a request as a fog node would. Threads, or the tasks of one loop, may share it."""

    def __init__(self) -> None:
        self._descriptions: dict[str, pb.Description] = {}  # by the name that the caller gives
        self._models: dict[tuple[str, str], HashModel] = {}  # by version and modality
        self._fetchers: dict[tuple[int, str, str], object] = {}

    async def search(self, fog: Transport, request: pb.FogSearchRequest) -> pb.FogSearchReply:
        """Send the queries of the request's items in their place, and complete the reply."""

        async def attempt(described: pb.Description) -> pb.FogSearchReply:
            inputs.check_code_model(described.model, request.model, request.items)
            modality = inputs.choose_modality(_intake(described), request.modality, request.items)
            items = dict(enumerate(request.items))
            encoded = await self._encode(fog, described, modality, items, plain=request.plain)
            coded = _naming_model(request, described)
            coded.modality = modality
            for row, item in enumerate(coded.items):
                item.CopyFrom(_code_message(encoded.queries.get(row), plain=request.plain))
            reply: pb.FogSearchReply = await fog.call("SearchStream", coded)
            _explain_empty_items(reply, encoded.errors)
            for row, words in encoded.ignored_words.items():
                reply.ignored_words[row].CopyFrom(words)
            if not request.plain:
                _add_scores(reply, encoded.queries)
            return reply

        return await self._with_current_model(fog, request.collection, attempt)

    async def index(self, fog: Transport, request: pb.IndexRequest) -> pb.IndexReply:
        """Send the codes of the request's items. The items go too only if they are to be stored."""
        digest = await fog.compute(lambda: fingerprint(type(request), request.SerializeToString()))

        async def attempt(described: pb.Description) -> pb.IndexReply:
            raws = [item.raw for item in request.items]
            inputs.check_code_model(described.model, request.model, raws)
            unnamed = [item.raw for item in request.items if not item.modality]
            common = inputs.choose_modality(_intake(described), request.modality, unnamed)
            tables = defaultdict[str, dict[int, pb.RawItem]](dict)
            for row, item in enumerate(request.items):
                if inputs.is_raw(item.raw):
                    tables[item.modality or common][row] = item.raw
            coded = _naming_model(request, described)
            coded.modality, coded.fingerprint = common, digest
            errors: inputs.ItemErrors = {}
            for modality, own in tables.items():
                encoded = await self._encode(fog, described, modality, own, storing=True)
                errors |= encoded.errors
                await fog.compute(partial(_replace_with_codes, coded, own, encoded))
            reply: pb.IndexReply = await fog.call("Index", coded)
            _explain_empty_items(reply, errors)
            return reply

        return await self._with_current_model(fog, request.collection, attempt)

    async def _with_current_model(
        self, fog: Transport, name: str, attempt: Callable[[pb.Description], Awaitable[R]]
    ) -> R:
        """Make `attempt`, and again if it is refused and the collection has another model."""
        described = self._descriptions.get(name) or await self._describe(fog, name)
        while True:
            try:
                return await attempt(described)
            except (InvalidInputError, NotFoundError, FailedPreconditionError):
                stale, described = described, await self._describe(fog, name)
                if (described.model, described.targets) == (stale.model, stale.targets):
                    raise

    async def _describe(self, fog: Transport, name: str) -> pb.Description:
        described: pb.Description = await fog.call("Describe", pb.DescribeRequest(collection=name))
        self._descriptions[name] = described
        versions = {each.model for each in list(self._descriptions.values())}
        for key in list(self._models):
            if key[0] not in versions:
                self._models.pop(key, None)
        return described

    async def _encode(
        self,
        fog: Transport,
        described: pb.Description,
        modality: str,
        items: Mapping[int, pb.RawItem],
        *,
        storing: bool = False,
        plain: bool = False,
    ) -> Encoded:
        if modality not in described.modalities and modality not in described.targets:
            return Encoded({}, {}, {})  # the items go empty, and the fog says what is wrong
        model = await self._model(fog, described.model, modality)
        return await fog.compute(
            lambda: encode_messages(model, modality, items, storing=storing, plain=plain)
        )

    async def _model(self, fog: Transport, version: str, modality: str) -> HashModel:
        """Return one modality of a model. One caller fetches it, while the others wait."""
        # No kind of lock serves both threads and tasks, nor survives a fork.
        turn, caller = (os.getpid(), version, modality), object()
        while (model := self._models.get((version, modality))) is None:
            if self._fetchers.setdefault(turn, caller) is not caller:
                await fog.sleep(FETCH_POLL_S)
                continue
            try:
                self._models[version, modality] = await _fetch(fog, version, modality)
            finally:
                del self._fetchers[turn]
        return model


async def _fetch(fog: Transport, version: str, modality: str) -> HashModel:
    if cached := await fog.compute(lambda: model_cache.load(version, modality)):
        return cached
    request = FetchModelRequest(name=version, modalities=[modality])
    # A model may take minutes on a slow link, and the caller's timeout is meant for one reply.
    async with aclosing(fog.download("FetchModel", request, with_timeout=False)) as replies:
        (reply,) = [each async for each in replies]
    return await fog.compute(lambda: model_cache.keep(reply.data, version, modality))


def _intake(described: pb.Description) -> Intake:
    return Intake(dict(sorted(described.modalities.items())), described.vector_features)


def _naming_model(request: Any, described: pb.Description) -> Any:
    """Return a copy of `request` that is refused unless the described model is current."""
    coded = type(request)()
    coded.CopyFrom(request)
    coded.model, coded.current_model = described.model, True
    return coded


def _code_message(query: Queries | None, *, plain: bool) -> pb.RawItem:
    """Return the message for a code. An item that failed goes empty, to keep the positions."""
    if query is None:
        return pb.RawItem()
    return raw_message(Queries(query.codes) if plain else query)


def _replace_with_codes(
    request: pb.IndexRequest, raws: Mapping[int, pb.RawItem], encoded: Encoded
) -> None:
    for row, raw in raws.items():
        item = request.items[row]
        item.raw.CopyFrom(_code_message(encoded.queries.get(row), plain=True))
        if row not in encoded.queries:
            continue
        if request.store_items:
            item.original.CopyFrom(raw)
        else:
            item.source = inputs.source_of_content(*inputs.content_bytes(raw))


def _explain_empty_items(reply: Any, errors: inputs.ItemErrors) -> None:
    """Give the real reason for each item that the fog refused only for having gone empty."""
    for row, error in errors.items():
        if row in reply.item_errors and reply.item_errors[row].message == inputs.EMPTY_ITEM:
            reply.item_errors[row].CopyFrom(error)


def _add_scores(reply: pb.FogSearchReply, queries: Mapping[int, Queries]) -> None:
    counts = np.frombuffer(reply.hits.counts, "<u4")
    lines = np.zeros((len(counts), 2), np.float32)
    for row, query in queries.items():
        lines[row] = np.nan if query.score_line is None else query.score_line[0]
    if queries and not np.isnan(lines).any():  # or else the caller made one of the queries
        distances = np.frombuffer(reply.hits.distances, "<u2")
        reply.hits.scores = scores_of(lines, counts, distances).tobytes()
