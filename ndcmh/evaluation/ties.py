"""Ranking measures in closed form, as expected values over all orders of tied items.

A ranking is reduced to its tie groups: how many items, and how many relevant ones, lie at each
distance. Row order cannot then matter. Average precision follows McSherry and Najork (2008).
"""

import math

import numpy as np

from ndcmh.core.arrays import Bytes, Distances, Floats, Ints
from ndcmh.core.jit import INT, array, helper, kernel

# The columns of `measure`; the expected relevant items in the top k follow, for each cut-off.
RELEVANT, AP, AP_AT, RECIPROCAL_RANK, FIRST_IN_K, FIRST_IN_FIFTH, HITS = range(7)


@helper
def _precision_sum(harmonic: Floats, before: int, found: int, size: int, relevant: int) -> float:
    """Return the expected sum of the precisions at the relevant items of one tie group.

    The group has `size` items, of which `relevant` are. `before` items precede it, of which
    `found` are relevant.
    """
    slope = (relevant - 1) / (size - 1) if size > 1 else 0.0
    span = harmonic[before + size] - harmonic[before]
    return float(relevant / size * (slope * size + (found + 1 - slope * (before + 1)) * span))


@helper
def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


@helper
def _ap_at(harmonic: Floats, groups: Ints, cutoff: int) -> float:
    """Return AP over the top `cutoff`, divided by the relevant items there."""
    before, found, total = 0, 0, 0.0
    for group in range(len(groups)):
        size, relevant = groups[group, 0], groups[group, 1]
        if before + size >= cutoff or group == len(groups) - 1:
            # The cut takes a random part of this group, so its hits are hypergeometric.
            taken, expected = min(size, cutoff - before), 0.0
            for hits in range(max(0, taken - size + relevant), min(taken, relevant) + 1):
                ways = _log_choose(relevant, hits) + _log_choose(size - relevant, taken - hits)
                part = _precision_sum(harmonic, before, found, taken, hits)
                chance = math.exp(ways - _log_choose(size, taken))
                expected += chance * (total + part) / max(1, found + hits)
            return expected
        total += _precision_sum(harmonic, before, found, size, relevant)
        before, found = before + size, found + relevant
    return 0.0


@helper
def _first_hit(groups: Ints, k: int, fifth: int, out: Floats) -> None:
    """Add up the measures of the first relevant item's rank."""
    before = 0
    for group in range(len(groups)):
        size, relevant = groups[group, 0], groups[group, 1]
        if relevant:
            none_yet = 1.0
            for place in range(size - relevant + 1):
                chance, rank = none_yet * relevant / (size - place), before + place + 1
                out[RECIPROCAL_RANK] += chance / rank
                out[FIRST_IN_K] += chance * (rank <= k)
                out[FIRST_IN_FIFTH] += chance * (rank <= fifth)
                none_yet -= chance
                if none_yet < 1e-15:
                    break
            return
        before += size


@helper
def _tie_groups(
    distances: Distances, flags: Bytes, levels: Distances, counts: Ints, groups: Ints
) -> int:
    """Fill `groups` with (size, relevant) in order of distance. Return how many there are."""
    for item in range(len(distances)):
        counts[np.uint64(distances[item]) * np.uint64(2) + np.uint64(flags[item])] += 1
    n_groups = 0
    for level in levels:
        others, relevant = counts[2 * level], counts[2 * level + 1]
        if others or relevant:
            groups[n_groups, 0], groups[n_groups, 1] = others + relevant, relevant
            counts[2 * level] = counts[2 * level + 1] = 0
            n_groups += 1
    return n_groups


_DISTANCES = array("uint16", 2)


@kernel(_DISTANCES, array("uint8", 2), _DISTANCES, array("float64"), INT, array("int64"))
def measure(
    distances: Distances, flags: Bytes, levels: Distances, harmonic: Floats, k: int, cutoffs: Ints
) -> Floats:
    """Return a row of measures per query, over the first len(harmonic) - 1 columns.

    `flags` is 1 for a relevant item and else 0. `levels` has every distance that occurs, in
    ascending order, in a row for each query or one for all. `harmonic[i]` is 1 + 1/2 + ... + 1/i,
    and `cutoffs` ascend.
    """
    n_items = len(harmonic) - 1
    farthest = 0
    for row in range(len(levels)):
        farthest = max(farthest, levels[row, -1])
    out = np.zeros((len(distances), HITS + len(cutoffs)))
    counts = np.zeros(2 * farthest + 2, np.int32)
    buffer = np.empty((levels.shape[1], 2), np.int64)
    for query in range(len(out)):
        occurring = levels[query % len(levels)]
        n_groups = _tie_groups(distances[query, :n_items], flags[query], occurring, counts, buffer)
        groups = buffer[:n_groups]
        before, found, cut = 0, 0, 0
        for group in range(n_groups):
            size, relevant = groups[group, 0], groups[group, 1]
            if relevant:
                out[query, AP] += _precision_sum(harmonic, before, found, size, relevant)
            while cut < len(cutoffs) and cutoffs[cut] <= before + size:
                out[query, HITS + cut] = found + relevant * (cutoffs[cut] - before) / size
                cut += 1
            before, found = before + size, found + relevant
        out[query, HITS + cut :] = out[query, RELEVANT] = found
        out[query, AP] /= max(1, found)
        out[query, AP_AT] = _ap_at(harmonic, groups, k)
        _first_hit(groups, k, max(1, n_items // 5), out[query])
    return out
