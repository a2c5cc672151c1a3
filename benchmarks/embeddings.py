"""Codes for SigLIP's embeddings of Corel5k, beside FAISS's quantizers and sign bits.

    NDCMH_DATA=... python benchmarks/embeddings.py [PLOT.png]

Every method is fitted on the even rows and searches the odd ones, on one thread.
"""

import os
import sys
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import faiss
import numpy as np
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from harness import heading, race, row
from ndcmh import EmbeddingHasher, HammingIndex
from ndcmh.features.two_tower import two_tower
from ndcmh.reporting import charts

N_ITEMS, BATCH, K = 1_000_000, 64, 10
ARRAYS = np.load(Path(os.environ["NDCMH_DATA"]) / "corel5k" / "siglip.npz")
PHOTOS, TAGS, SENTENCES = (
    normalize(ARRAYS[name].astype(np.float32))
    for name in ("image", "tag_prompts", "sentence_embeddings")
)
FITTED, STORED = PHOTOS[::2].copy(), PHOTOS[1::2].copy()
QUERIES = TAGS, SENTENCES, FITTED[:500]
TIMED = SENTENCES[:BATCH]
# Each of FAISS's indexes, and the fastest form that searches the same codes.
QUANTIZERS = (
    ("RQ", "RQ64x4", faiss.IndexAdditiveQuantizerFastScan),
    ("RQ", "RQ128x4", faiss.IndexAdditiveQuantizerFastScan),
    ("OPQ", "OPQ64_256,PQ64x4", faiss.IndexPQFastScan),
    ("OPQ", "OPQ128_512,PQ128x4", faiss.IndexPQFastScan),
    ("RaBitQ", "RR768,RaBitQ", faiss.IndexRaBitQFastScan),
)


class Result(NamedTuple):
    family: str
    n_bytes: int
    recalls: list[float]
    queries_per_s: float


def recall(search, queries):
    best = np.argsort(-queries @ STORED.T)[:, :K]
    found = search(queries).reshape(-1, K)
    return np.mean([len({*own} & {*true}) / K for own, true in zip(found, best, strict=True)])


def many_codes(codes):
    """Return a million generated codes, each four bytes of which come from a real one."""
    words = np.ascontiguousarray(codes).view(np.uint32)
    rows = np.random.default_rng(0).integers(len(words), size=(N_ITEMS, words.shape[1]))
    return np.take_along_axis(words, rows, axis=0).view(np.uint8)


def report(family, name, n_bytes, fit_s, encode, search, search_many):
    one_s, batch_s = race(
        lambda: [encode(each[None]) for each in STORED[:50]], search_many, rounds=3
    )
    result = Result(family, n_bytes, [recall(search, each) for each in QUERIES], BATCH / batch_s)
    recalls = [f"{each:.3f}" for each in result.recalls]
    row(name, n_bytes, *recalls, f"{fit_s:.1f}", f"{20 * one_s:.2f}", f"{BATCH / batch_s:,.0f}")
    return result


def ours(n_bits, features=None):
    start = time.perf_counter()
    model = EmbeddingHasher(n_bits, features=features, random_state=0).fit({"image": FITTED})
    fit_s = time.perf_counter() - start
    codes = model.encode("image", STORED)
    index, large = HammingIndex(n_bits, n_threads=1), HammingIndex(n_bits, n_threads=1)
    index.upsert(range(len(codes)), codes)
    large.upsert(np.arange(N_ITEMS), many_codes(codes))

    def search(index, queries):
        return index.search(model.encode_queries("text", queries), K).ids

    name = "ndcmh --encoder" if features else "ndcmh --aligned"
    searches = partial(search, index), partial(search, large, TIMED)
    return report(name, name, n_bits // 8, fit_s, partial(model.encode, "image"), *searches)


def quantizer(family, description, fast_scan):
    index = faiss.index_factory(FITTED.shape[1], description, faiss.METRIC_INNER_PRODUCT)
    start = time.perf_counter()
    index.train(FITTED)
    fit_s = time.perf_counter() - start
    codes = index.sa_encode(STORED)
    flat, timed = index, TIMED
    if isinstance(index, faiss.IndexPreTransform):
        flat, timed = faiss.downcast_index(index.index), index.chain.at(0).apply(TIMED)
    flat.add_sa_codes(many_codes(codes))
    large = fast_scan(flat)
    flat.reset()
    flat.add_sa_codes(codes)
    searches = lambda queries: index.search(queries, K)[1], partial(large.search, timed, K)
    name = f"FAISS `{description}`"
    return report(f"FAISS {family}", name, codes.shape[1], fit_s, index.sa_encode, *searches)


def sign_bits():
    def encode(vectors):
        return np.packbits(vectors > 0, axis=1)

    index, large = (faiss.IndexBinaryFlat(STORED.shape[1]) for _ in range(2))
    index.add(encode(STORED))
    large.add(many_codes(encode(STORED)))
    searches = (
        lambda queries: index.search(encode(queries), K)[1],
        partial(large.search, encode(TIMED), K),
    )
    return report("Sign bits", "Sign bits", STORED.shape[1] // 8, 0, encode, *searches)


def plot(results, figure):
    figure.set_size_inches(9, 3.8)
    by_size, by_speed = figure.subplots(1, 2, sharey=True)
    for family in dict.fromkeys(result.family for result in results):
        own = [result for result in results if result.family == family]
        recalls = [result.recalls[0] for result in own]
        style = "o-" if family.startswith("ndcmh") else "s--"
        by_size.plot([result.n_bytes for result in own], recalls, style, label=family)
        by_speed.plot([result.queries_per_s for result in own], recalls, style)
    by_size.set(xlabel="Bytes an item", ylabel="Recall of the ten best, for tag prompts", xlim=0)
    by_speed.set(xlabel="Queries a second on a million codes, one thread", xlim=0)
    figure.legend(loc="outside right center")


def main():
    heading(
        "Recall of the float vectors' ten best",
        *("Code", "Bytes", "Tag prompts", "Sentences", "Photos"),
        *("Fit, s", "One item, ms", "Queries a second"),
    )
    networks = [None]
    if find_spec("torch"):
        networks.append(two_tower("google/siglip-base-patch16-224"))
    for features in networks:  # which compiles the descent, and caches the everyday searches
        EmbeddingHasher(8, features=features).fit({"image": FITTED[:20]})
    faiss.omp_set_num_threads(1)
    with threadpool_limits(1):
        results = [ours(n_bits, each) for each in networks for n_bits in (256, 512, 1024)]
        results += [quantizer(*each) for each in QUANTIZERS]
        results.append(sign_bits())
    if sys.argv[1:]:
        charts.write_file(sys.argv[1], partial(plot, results))


if __name__ == "__main__":
    main()
