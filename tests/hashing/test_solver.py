"""Each step of Algorithm 1 against its equation, written densely and with items as columns."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, sparse
from scipy.spatial.distance import cdist

from ndcmh.core.matrices import Centred
from ndcmh.hashing import neighbours, solver
from ndcmh.hashing.laplacian import Laplacian
from ndcmh.hashing.neighbours import neighbour_graph
from ndcmh.hashing.solver import Problem, Solution, TradeOffs

N, BITS = 30, 5
seeds = st.integers(0, 2**16)
trade_offs = st.builds(TradeOffs, *[st.sampled_from([1e-4, 1e-2, 1.0, 10.0])] * 5)


def dense_neighbours(features, k):
    distances = cdist(features, features) + np.diag(np.full(len(features), np.inf))
    near = distances.argsort(axis=1).argsort(axis=1) < k
    return (near | near.T).astype(float)


class Case:
    def __init__(self, seed, weights, unlabelled=0):
        rng = np.random.default_rng(seed)
        views = [rng.standard_normal((N, width)) + 3 for width in (7, 4, 6)[: 2 + seed % 2]]
        flags = np.eye(3, dtype=bool)[rng.integers(3, size=N)] | (rng.random((N, 3)) < 0.2)
        flags[:unlabelled] = False
        known = flags.any(axis=1)
        laplacian = Laplacian([neighbour_graph(view, 3, rng) for view in views], flags)
        centred = [Centred(sparse.csr_array(views[0])), *map(Centred, views[1:])]
        centred = dict(zip("abc", centred, strict=False))
        self.alphas = [weights.factorisation / len(views)] * len(views)
        if seed % 3:
            self.alphas = weights.factorisation * rng.uniform(0.1, 2, len(views))
            weights = weights._replace(factorisation=dict(zip(centred, self.alphas, strict=True)))
        self.problem = Problem(centred, flags[known] * 1.0, known, laplacian, weights)
        similar = sum(dense_neighbours(view, 3) for view in views) + (flags @ flags.T)
        self.L = (np.diag(similar.sum(axis=1)) - similar) / similar.sum(axis=1).mean()
        self.X, self.C = [(view - view.mean(axis=0)).T for view in views], flags.T * 1.0
        self.U = [rng.standard_normal((len(x), BITS)) for x in self.X]
        self.V, self.Q = rng.standard_normal((BITS, N)), rng.standard_normal((BITS, 3))
        self.B = rng.choice([-1.0, 1.0], (BITS, N))
        self.by_view = list(zip(self.alphas, self.X, self.U, strict=True))
        _, self.lam, self.xi, self.mu, self.gamma = weights

    def objective(self, B):
        def square(matrix):
            return np.square(matrix).sum()

        return (
            sum(alpha * square(x - u @ self.V) for alpha, x, u in self.by_view)
            + self.lam * np.trace(self.V @ self.L @ self.V.T)
            + self.xi * square(B - self.V)
            + self.mu * square((self.C - self.Q.T @ B)[:, self.C.any(axis=0)])
            + self.gamma * sum(map(square, (*self.U, self.Q, self.V)))
        )


@given(seeds, trade_offs)
def test_the_classifier_is_equation_19(seed, weights):
    c = Case(seed, weights)
    expected = np.linalg.inv(c.B @ c.B.T + c.gamma / c.mu * np.eye(BITS)) @ c.B @ c.C.T
    assert np.allclose(solver.solve_ridge(c.B.T, c.B @ c.C.T, c.mu, c.gamma), expected)


@given(seeds, trade_offs)
def test_the_bases_are_equations_20_and_21(seed, weights):
    c = Case(seed, weights)
    for view, (alpha, x, _) in zip(c.problem.views.values(), c.by_view, strict=True):
        expected = x @ c.V.T @ np.linalg.inv(c.V @ c.V.T + c.gamma / alpha * np.eye(BITS))
        found = solver.solve_ridge(c.V.T, view.moment(c.V.T), alpha, c.gamma)
        assert np.allclose(found.T, expected)


@given(seeds, trade_offs)
def test_the_latent_matrix_solves_the_sylvester_equation_22(seed, weights):
    c = Case(seed, weights)
    left = sum(alpha * u.T @ u for alpha, _, u in c.by_view) + (c.xi + c.gamma) * np.eye(BITS)
    right = sum(alpha * u.T @ x for alpha, x, u in c.by_view) + c.xi * c.B
    expected = linalg.solve_sylvester(left, c.lam * c.L, right)
    found = solver.solve_latent(c.problem, [u.T for u in c.U], c.B.T, c.V.T)
    assert np.abs(found.T - expected).max() < 1e-4 * np.abs(expected).max()


@given(seeds, trade_offs, st.sampled_from([0, 8]))
def test_the_codes_are_those_of_trying_each_bit_in_turn(seed, weights, unlabelled):
    c = Case(seed, weights, unlabelled)
    expected, before = c.B.copy(), None

    def costs(B):
        mistakes = np.square(c.C - c.Q.T @ B).sum(axis=0) * c.C.any(axis=0)
        return c.mu * mistakes + c.xi * np.square(B - c.V).sum(axis=0)

    while not np.array_equal(expected, before):
        before = expected.copy()
        for bit in range(BITS):
            flipped = expected * np.where(np.arange(BITS) == bit, -1, 1)[:, None]
            expected = np.where(costs(flipped) < costs(expected), flipped, expected)
    assert (expected == solver.solve_codes(c.problem, c.V.T, c.Q, c.B.T).T).all()


@given(seeds, trade_offs, st.sampled_from([0, 8]))
def test_the_recorded_objective_is_equation_17(seed, weights, unlabelled):
    c = Case(seed, weights, unlabelled)
    solution = Solution(c.B.T, c.V.T, [u.T for u in c.U], c.Q)
    moments = [c.V @ x.T for x in c.X]
    assert solver.objective(c.problem, solution, moments) == pytest.approx(c.objective(c.B))


@given(seeds, trade_offs, st.sampled_from([0, 8, N]))
def test_the_objective_never_rises(seed, weights, unlabelled):
    c = Case(seed, weights, unlabelled)
    _, history = solver.solve(c.problem, c.B.T, max_iter=15)
    assert len(history) > 1
    assert (np.diff(history) <= 1e-9 * history[0]).all()


def test_many_label_sets_give_the_cosine_graph_without_a_matrix_of_them(monkeypatch):
    monkeypatch.setattr("ndcmh.hashing.laplacian.MAX_EXACT_LABEL_SETS", 10)
    flags = np.random.default_rng(0).random((60, 8)) < 0.4
    unit = flags / np.linalg.norm(flags, axis=1, keepdims=True).clip(1)
    similar, laplacian = unit @ unit.T, Laplacian([], flags)
    expected = (np.diag(similar.sum(axis=1)) - similar) / similar.sum(axis=1).mean()
    assert np.allclose(laplacian @ np.eye(60), expected)
    assert laplacian.overlap.shape == (8, 8)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_trees_find_most_true_neighbours(monkeypatch, form):
    monkeypatch.setattr(neighbours, "MAX_EXACT_ROWS", 100)
    monkeypatch.setattr(neighbours, "LEAF_ROWS", 200)
    rng = np.random.default_rng(0)
    features = rng.standard_normal((1200, 6)) @ rng.standard_normal((6, 40))
    found, true = neighbour_graph(form(features), 5, rng).toarray(), dense_neighbours(features, 5)
    assert (found == found.T).all() and not found.diagonal().any() and found.max() == 1
    assert (found * true).sum() > 0.9 * true.sum()
