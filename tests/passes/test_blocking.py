"""Panels of a tall product, and a loop's reductions in blocks of iterations."""

import contextlib
import warnings
from unittest import mock

import numpy as np
import pytest
from fuzz.blocks import tiny_blocks
from kernels.harness import assert_same, compare

import tracejit
from passes.harness import around, exiting
from tracejit import openblas
from tracejit.backend.emit.control import Control
from tracejit.ir.nodes import walk
from tracejit.ir.ops import Op
from tracejit.passes.blocking.sieve import Sieve
from tracejit.runtime import kernels


@pytest.fixture(autouse=True)
def small_arrays_are_large():
    with tiny_blocks():
        yield


def whole(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-9, 10, shape).astype(float)


def added(measure, function, *calls, **options):
    before, after = around("blocking", measure, function, *calls, **options)
    return after - before


def blocks(function, *calls, **options):
    return added(lambda body: sum(x.speculative for x in walk(body)), function, *calls, **options)


def panel_loops(function, *calls):
    return added(lambda body: sum(x.op is Op.LOOP for x in walk(body)), function, *calls)


@contextlib.contextmanager
def outcomes():
    """Counts the speculative blocks that fail and that succeed, in kernels compiled meanwhile."""
    counts, speculate = np.zeros(2, np.int64), Control._speculate

    def counting(self, node):
        speculate(self, node)
        fn, slot = self.fn, self.fn.convert("zext", self.values[node.result], "i64")
        address = fn.convert("inttoptr", slot * 8 + counts.ctypes.data, "ptr")
        fn.store(fn.load(address, "i64") + 1, address)

    with mock.patch.object(Control, "_speculate", counting):
        yield counts


# Totals


def bins(x, r, edges, out):
    for i in range(len(out)):
        out[i] = x[(edges[i] <= r) & (r < edges[i + 1])].sum()


def spreads(x, labels, count):
    out = np.zeros(count)
    for label in range(count):
        if (mask := labels == label).any():
            out[label] = x[mask].std()
    return out


def test_bins_are_summed_in_blocks():
    sizes = (300, 10), (33, 3)
    calls = [(whole(n), whole(n, seed=1), np.arange(k + 1.0), np.zeros(k)) for n, k in sizes]
    with outcomes() as counts:
        assert blocks(bins, *calls) == 1
    assert counts.tolist() == [0, 3 + 1]


def test_a_total_may_need_an_earlier_one():
    with outcomes() as counts:
        assert blocks(spreads, (whole(300), whole(300, seed=1), 12), rtol=1e-14) == 1
    assert counts.tolist() == [1, 2]  # Nothing has the last two labels, whose means are 0 / 0.


def is_sifted(function, *calls):
    with mock.patch.object(Sieve, "sift", autospec=True, side_effect=Sieve.sift) as sift:
        assert blocks(function, *calls) == 1
    return sift.called


def test_a_block_of_bins_goes_only_through_its_own_elements():
    x, r, edges = whole(40, 7), whole(40, 7, seed=1), np.arange(-6.0, 7)
    r[3, 3] = edges[5] = np.nan
    assert is_sifted(bins, (x, r, edges, np.zeros(12)))


def test_elements_that_count_outside_the_bin_are_kept():
    def f(x, r):
        return np.array([np.where(r == i, x, 1).sum() for i in range(20)])

    assert not is_sifted(f, (whole(300), whole(300, seed=1)))


@pytest.mark.exits("an edge is missing")
def test_an_index_out_of_bounds_raises_in_its_own_iteration():
    x, r = whole(300), whole(300, seed=1)
    calls = [(x, r, np.arange(n), np.zeros(10)) for n in (11.0, 7.0)]
    assert blocks(bins, *calls, run=exiting) == 1


@pytest.mark.parametrize("is_evaluated", [False, True])
def test_an_output_that_overlaps_the_data_is_seen(is_evaluated):
    jitted, got, want = tracejit.jit(bins, hot=0, cache=False), whole(300), whole(300)
    with mock.patch.object(kernels, "copies_between_strides", return_value=is_evaluated):
        for function, x in (jitted, got), (bins, want):
            function(x, whole(300, seed=1), np.arange(-9.0, 12), x[:20])
    assert_same(want, got)


@pytest.mark.parametrize("skipped", [3, -1])
def test_only_iterations_that_run_warn(skipped):
    def f(x, skipped):
        out = np.zeros(8)
        for i in range(8):
            out[i] = (x - i).max()
            if i != skipped:
                out[i] += (1 / (x - i)).max()
        return out

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert blocks(f, (np.full(300, 3.0), skipped)) == 1
    assert len(caught) == (0 if skipped == 3 else 2)  # NumPy's and ours


def changes_the_data(x):
    for i in range(9):
        x[i] = (x > i).sum()


def stops_early(x):
    for i in range(9):
        if (x > i).sum() < 50:
            break
    return i


def needs_the_mask(x):
    y = np.zeros_like(x)
    for i in range(9):
        y += (mask := x > i) * mask.sum()
    return y


def follows_the_last_total(x):
    total = 0.0
    for _ in range(9):
        total = x[x > total % 7].sum()
    return total


def moves_along(x):
    return np.array([x[i : i + 200].sum() for i in range(20)])


@pytest.mark.parametrize(
    "function", [changes_the_data, stops_early, needs_the_mask, follows_the_last_total, moves_along]
)
def test_totals_are_held_back(function):
    assert blocks(function, (whole(300),)) == 0


# Products


def correlations(a):
    out = np.zeros((a.shape[1], a.shape[1]))
    for i in range(a.shape[1] - 1):
        out[i, i + 1 :] = a[:, i] @ a[:, i + 1 :]
    return out


def trailing(a):
    out = np.zeros(len(a))
    for k in range(8):
        out[k:] += a[k:, k:] @ np.abs(a[k, k:])
    return out


@pytest.mark.parametrize(("function", "filled"), [(correlations, 3), (trailing, 2)])
@pytest.mark.parametrize("order", ["C", pytest.param("F", marks=pytest.mark.slow)])
def test_products_with_a_shrinking_matrix_become_one(function, filled, order):
    with outcomes() as counts:
        assert blocks(function, (whole(40, 13).copy(order),)) == 1
    assert counts.tolist() == [0, filled]


@pytest.mark.parametrize("side", ["left", "right"])
def test_products_that_are_left_to_blas_become_one_too(side):
    def f(a, vectors):
        out = np.zeros_like(vectors)
        for i, vector in enumerate(vectors):
            out[i] = vector @ a if side == "left" else a @ vector
        return out

    with (
        mock.patch.multiple(openblas, THREADED_FROM=0, keeps_its_cores=lambda: True),
        outcomes() as counts,
    ):
        assert blocks(f, (whole(20, 20), whole(10, 20))) == 1
    assert counts.tolist() == [0, 3]


def test_nan_spoils_only_the_products_that_read_it():
    (a := whole(40, 13))[20, 1] = np.nan
    with outcomes() as counts:
        compare(trailing, (a,), cache=False)
    assert counts.tolist() == [1, 1]


def test_parts_that_share_little_are_multiplied_one_by_one():
    def f(a):
        out = np.zeros(8)
        for k in range(len(a) // 8):
            out += a[8 * k : 8 * k + 8, 8 * k : 8 * k + 8] @ a[0, :8]
        return out

    with outcomes() as counts:
        compare(f, (whole(64, 64),), cache=False)
    assert counts.tolist() == [2, 0]


def recurs(a, v):
    for _ in range(9):
        v = a @ v % 3
    return v


def edits_the_vector(a, v):
    out = np.zeros(len(a))
    for i in range(9):
        (own := v * i)[i] = 1
        out += a @ own
    return out


@pytest.mark.parametrize("function", [recurs, edits_the_vector])
def test_products_are_held_back(function):
    assert blocks(function, (whole(20, 20), whole(20))) == 0


# Panels


def layers(x, w):
    hidden = np.maximum(2 * x @ w + w[0], 0)
    return (hidden - hidden.max(axis=1, keepdims=True)) @ w.T


def loss(x, w):
    error = x @ w - 1
    return (error * error).sum(), error.max(axis=0), error.argmin(axis=1)


def centred(x, w):
    y = np.abs(x @ w) @ w.T
    return y - y.max(axis=0), y[::-1] + y


@pytest.mark.parametrize("function", [layers, loss, centred])
def test_a_tall_product_goes_by_panels(function):
    calls = [(whole(n, 6), whole(6, 20)) for n in (200, 13)]
    assert panel_loops(function, *calls) == 1


def kept(x, w):
    return (y := x @ w), y + 1


def symmetric(x, w):
    return np.abs(x[:, :1] @ x[:, :1].T)[0]


def needed_whole(x, w):
    y = x @ w
    return y + y[::-1]


@pytest.mark.parametrize("function", [kept, symmetric, needed_whole])
def test_a_product_stays_whole(function):
    assert panel_loops(function, (whole(100, 6), whole(6, 20))) == 0
