"""Fitting an embedding model again, to the items that its collection now holds."""

from collections import defaultdict
from itertools import groupby, islice
from operator import attrgetter

import numpy as np

from ndcmh.client.blocking import Client
from ndcmh.core import progress
from ndcmh.core.arrays import Floats
from ndcmh.core.records import Records
from ndcmh.errors import FailedPreconditionError
from ndcmh.hashing.embedding import MOST_FITTED, EmbeddingHasher
from ndcmh.hashing.model import HashModel
from ndcmh_cli.workflows.originals import Data, Originals, split_cached
from ndcmh_cli.workflows.rollout import settled

ITEMS_AT_ONCE = 32


def refitted_model(
    cloud: Client,
    name: str,
    data: Data | None = None,
    *,
    n_bits: int | None = None,
    trust_data: bool = False,
    seed: int = 0,
) -> HashModel:
    """Return a model like the collection's, fitted to a random sample of its items.

    Embeddings come from this machine's feature cache. Items that it lacks are found again as
    `Originals` says, and embedded. The collection does not change until the model is rolled out.
    """
    collection = settled(cloud, name)
    old = cloud.fetch_model(name) if collection.model else None
    if old is None or not old.is_embedding:
        raise FailedPreconditionError(
            f"{name!r} has no embedding model, which `ndcmh train --encoder` or --aligned makes; "
            "change another kind with `ndcmh train --update` and `ndcmh rollout`"
        )
    rng = np.random.default_rng(seed)
    vectors = defaultdict[str, list[Floats]](list)
    n_sampled = sum(min(MOST_FITTED, count) for count in collection.counts.values())
    advance = progress.stage("Gathering embeddings", n_sampled)

    def sample(modality: str, page: Records) -> Records:
        share = MOST_FITTED / collection.counts[modality]
        page = page.take(np.flatnonzero(rng.random(len(page)) < share))
        cached, features, rest = split_cached(old, modality, page)
        vectors[modality].extend(features)
        advance(len(cached))
        return rest

    originals = Originals(cloud, collection, old, data or {}, trust_data)
    for modality, entries in groupby(originals.entries(sample), attrgetter("modality")):
        while items := [entry.item for entry in islice(entries, ITEMS_AT_ONCE)]:
            extractor = old.function(modality).extractor
            embedded = items if extractor is None else extractor.read_each(items)
            vectors[modality] += [each for each in embedded if isinstance(each, np.ndarray)]
            advance(len(items))
    views = {modality: np.array(found) for modality, found in vectors.items() if found}
    if not views:
        first = originals.missing[0].reason if originals.missing else "the collection is empty"
        raise FailedPreconditionError(
            f"there is no item of {name!r} to fit to ({first}); give the indexed items with --data"
        )
    estimator = EmbeddingHasher.like(old).set_params(n_bits=n_bits or old.n_bits, random_state=seed)
    model: HashModel = estimator.fit(views).model_
    return model
