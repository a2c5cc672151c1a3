"""Numeric fields and range filters, against brute force."""

import math
import operator
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ndcmh import Filter, HammingIndex, Range, errors
from ndcmh.search import engine
from references import listed, nearest, random_codes

HOLDS = {"gte": operator.ge, "gt": operator.gt, "lte": operator.le, "lt": operator.lt}
BOUNDS = st.dictionaries(st.sampled_from([*HOLDS]), st.integers(-5, 105), min_size=1, max_size=3)
RANGES = st.dictionaries(st.sampled_from(["time", "size", "rare", "absent"]), BOUNDS, min_size=1)
TAGS = st.sampled_from([None, None, "common", "few", "absent"])


def is_within(fields, ranges):
    return all(
        name in fields and HOLDS[kind](fields[name], bound)
        for name, bounds in ranges.items()
        for kind, bound in bounds.items()
    )


def generated(rng, n):
    """Return tags and fields: "time" follows the rows, "size" does not, and few have "rare"."""
    fields = [{"time": 100 * row // n, "size": int(rng.integers(101))} for row in range(n)]
    for row in np.flatnonzero(rng.random(n) < 0.1):
        fields[row]["rare"] = float(rng.uniform(0, 100))
    chances = rng.random(n)
    return [{"common"} if p < 0.6 else {"few"} if p > 0.99 else set() for p in chances], fields


@given(
    seed=st.integers(0, 2**32),
    n_bits=st.sampled_from([8, 64, 200]),
    filters=st.lists(st.tuples(RANGES | st.fixed_dictionaries({"size": BOUNDS}), TAGS), max_size=4),
    n_queries=st.sampled_from([1, 2, 5]),
    k=st.sampled_from([1, 10, 400]),
)
def test_ranges_match_brute_force(monkeypatch, seed, n_bits, filters, n_queries, k):
    monkeypatch.setattr(engine, "THREAD_WORK", 1000)
    rng, n = np.random.default_rng(seed), 2500
    codes, (tags, fields) = random_codes(rng, n, n_bits), generated(rng, n)
    index, alive = HammingIndex(n_bits, n_threads=int(rng.integers(1, 4))), set(range(n))
    for rows in (slice(0, 2000), slice(2000, 2300), slice(2300, n)):
        index.upsert(range(n)[rows], codes[rows], tags=tags[rows], fields=fields[rows])
    queries = random_codes(rng, n_queries, n_bits)
    weights = rng.integers(0, 16, (n_queries, n_bits))
    for ranges, tag in filters * 2:  # the second time, after deletions
        where = Filter(tag or (), ranges={name: Range(**each) for name, each in ranges.items()})
        rows = [r for r in sorted(alive) if is_within(fields[r], ranges)]
        rows = np.array([r for r in rows if tag is None or tag in tags[r]], int)
        radius = n_bits // 2 - 2

        assert index.count(where) == len(rows)
        assert listed(index.search(queries, k, where=where, weights=weights)) == [
            nearest(rows, codes[rows], query, k, weights=own)
            for query, own in zip(queries, weights, strict=True)
        ]
        assert listed(index.search(queries, radius=radius, where=where)) == [
            nearest(rows, codes[rows], query, radius=radius) for query in queries
        ]
        index.delete(gone := rows[:60:2])
        alive -= set(gone.tolist())
    kept = sorted(alive)
    assert index.get(kept).fields == [fields[row] for row in kept]


def matches(values, within):
    index = HammingIndex(8)
    index.upsert(range(len(values)), np.zeros((len(values), 1), np.uint8), fields={"x": values})
    return index.search(np.zeros((1, 1), np.uint8), 100, where={"x": within})[0].ids.tolist()


FINITE = st.floats(allow_nan=False, allow_infinity=False)


@given(
    value=FINITE | st.integers(-(2**70), 2**70).map(float),
    kind=st.sampled_from([*HOLDS]),
    step=st.sampled_from([None, -1, 1]),
)
def test_a_bound_parts_neighbouring_floats_as_python_does(value, kind, step):
    values = [math.nextafter(value, -math.inf), value, math.nextafter(value, math.inf)]
    values = [each for each in values if math.isfinite(each)]
    bound = value if step is None else int(value) + step  # which no float may equal

    expected = [row for row, each in enumerate(values) if HOLDS[kind](each, bound)]
    assert matches(values, Range(**{kind: bound})) == expected


@given(st.datetimes(datetime(1700, 1, 1), datetime(2242, 1, 1), timezones=st.just(UTC)))
def test_times_are_exact_to_the_microsecond_in_any_zone_or_type(moment):
    times = [moment + timedelta(microseconds=step) for step in (-1, 0, 1)]
    as_numpy = np.array([each.replace(tzinfo=None) for each in times], "datetime64[us]")
    elsewhere = moment.astimezone(timezone(timedelta(hours=5, minutes=30)))

    for values in (times, as_numpy):
        assert matches(values, Range(gte=elsewhere, lte=as_numpy[1])) == [1]
        assert matches(values, Range(gt=moment)) == [2]


def test_a_fields_name_is_the_same_in_either_unicode_form():
    index = HammingIndex(8)
    index.upsert([1], np.zeros((1, 1), np.uint8), fields={"e\u0301te\u0301": 1, "fin": 2})

    assert index.get([1]).fields == [{"\xe9t\xe9": 1, "fin": 2}]
    assert index.count({"e\u0301te\u0301": Range(lt=2)}) == 1


def test_an_item_without_the_field_matches_no_range():
    assert matches([1, None, -0.0], Range(gte=-math.inf)) == [0, 2]


@pytest.mark.parametrize(
    "values",
    [
        [math.nan],
        np.array([math.nan]),
        [math.inf],
        ["7"],
        [2**53 + 1],
        np.array([2**60 + 1]),
        np.array(["NaT"], "datetime64[s]"),
        [10**400],
        [1, 2],
    ],
)
def test_a_value_that_cannot_be_stored_exactly_is_refused(values):
    index = HammingIndex(8)
    with pytest.raises(errors.InvalidInputError, match="field 'x'"):
        index.upsert([1], np.zeros((1, 1), np.uint8), fields={"x": values})
    assert len(index) == 0


@pytest.mark.parametrize("bounds", [{}, {"gte": None}, {"lt": math.nan}, {"gt": "yesterday"}])
def test_a_range_needs_a_bound_that_is_a_number(bounds):
    with pytest.raises(errors.InvalidInputError, match="bound"):
        Range(**bounds)
