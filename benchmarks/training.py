"""The speed of training and encoding, on generated data.

python benchmarks/training.py [PART ...]
"""

import resource
import sys
import time

import numpy as np
from sklearn.svm import SVC

from harness import heading, race, row
from learning_data import cell, generated_pairs, run
from ndcmh import NDCMH
from ndcmh.evaluation.metrics import rank_codes, score
from ndcmh.hashing.codewords import label_codes
from ndcmh.hashing.function import FeatureMap, HashFunction
from ndcmh.hashing.landmarks import LANDMARKS, LandmarkSpace
from ndcmh.hashing.svm import fit_exact
from ndcmh.hashing.tuning import LOSSES, SQUARED_HINGE, KernelSettings

BITS, TIMED_BITS, GAMMA, C = 32, 3, 2.0, 1.0


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def svm_problem(n, n_more=1000):
    views, labels = generated_pairs(n + n_more, [500])
    feature_map = FeatureMap.fit("plain", views["image"][:n])
    codes = label_codes(labels, BITS, np.random.default_rng(0))
    return feature_map, views["image"], codes


def svms(_):
    """SVC is timed on TIMED_BITS of the bits, and scaled to all."""
    feature_map, features, codes = svm_problem(5000)
    mapped, new, codes = feature_map(features[:5000]), features[5000:], codes[:5000]
    fits = [timed(SVC(C=C, gamma=GAMMA).fit, mapped, bit) for bit in codes.T[:TIMED_BITS]]
    slow = np.mean([seconds for _, seconds in fits]) * BITS
    heading("5,000 x 500, 32 distinct bits", "Task", "ndcmh", "An SVC per bit", "Times faster")
    for loss in LOSSES:
        machine, fast = timed(fit_exact, mapped, codes, GAMMA, C, loss)
        row(f"SVMs, {loss}", f"{fast:.2f} s", f"{slow:.0f} s", f"{slow / fast:.0f}")
    views, labels = generated_pairs(5000, [500, 500])
    whole = NDCMH(BITS, kernel=KernelSettings("plain", GAMMA, C), random_state=0)
    fast = timed(whole.fit, views, labels)[1]
    row("A whole fit, two views", f"{fast:.2f} s", f"{2 * slow:.0f} s", f"{2 * slow / fast:.0f}")
    function = HashFunction(None, feature_map, machine)
    for title, rows, repeats in (("Encode 500", new[:500], 1), ("Encode one", new[:1], 50)):
        fast, slow = race(
            lambda r=rows, n=repeats: [np.packbits(function.margins(r) > 0, 1) for _ in range(n)],
            lambda r=rows, n=repeats: [s.predict(feature_map(r)) for s, _ in fits * n],
            rounds=3,
        )
        fast, slow = fast / repeats * 1e3, slow / repeats * 1e3 * BITS / TIMED_BITS
        row(title, f"{fast:.2f} ms", f"{slow:,.0f} ms", f"{slow / fast:.0f}")


def crossover(_):
    heading("Exact SVMs against landmarks: seconds / bits right", "Rows", "Exact", "Landmarks")
    for n in (4000, 6000, 9000):
        feature_map, features, codes = svm_problem(n)
        mapped, new = np.split(feature_map(features), [n])
        fits = (
            timed(fit_exact, mapped, codes[:n], GAMMA, C, SQUARED_HINGE),
            timed(
                lambda x, y: LandmarkSpace(x, x[:LANDMARKS], GAMMA).fit_hinge(y, C),
                mapped,
                codes[:n],
            ),
        )
        row(n, *(f"{s:.1f} / {cell((m.margins(new) * codes[n:] > 0).mean())}" for m, s in fits))


def scale(_):
    columns = ("Pairs", "Seconds", "Peak GB, data included", "Never-seen MAP", "Chance")
    heading("A default fit: 500 and 1,000 dimensions, 10 labels, 32 bits", *columns)
    for n in (20_000, 200_000):
        views, labels = generated_pairs(n + 2000, [500, 1000])
        train = {name: view[:n] for name, view in views.items()}
        model, seconds = timed(NDCMH(BITS, random_state=0).fit, train, labels[:n])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak_gb = peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
        queries = model.encode_queries("image", views["image"][n:-1000])
        ranking = rank_codes(queries, model.encode("text", views["text"][-1000:]))
        found = score(ranking, labels[n:-1000], labels[-1000:])
        row(f"{n:,}", f"{seconds:.0f}", f"{peak_gb:.1f}", cell(found.map), cell(found.chance))


if __name__ == "__main__":
    run(svms, crossover, scale)
