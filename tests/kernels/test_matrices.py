"""Loops over the rows and columns of a matrix, as in factorisations."""

import logging

import numpy as np
import pytest

import tracejit
from kernels.harness import compare, loops, lowered, matrices, nodes, noise
from tracejit.ir.ops import Fn, Op


def triangular_product(a, b):
    for i in range(len(b)):
        for j in range(b.shape[1]):
            b[i, j] += np.dot(a[i + 1 :, i], b[i + 1 :, j])


def upper_rows(a):
    for i in range(len(a)):
        for j in range(i, len(a)):
            a[i, j] -= a[i, :i] @ a[:i, j] / 99


def upper_rows_with_the_diagonal(a):
    for i in range(len(a)):
        for j in range(i, len(a)):
            a[i, j] -= a[i, : i + 1] @ a[: i + 1, j] / 99


def test_a_triangular_product_in_place():
    calls = [(noise(n, n) / n, noise(n, m)) for n, m in ((60, 70), (9, 5), (33, 17))]
    compare(triangular_product, *calls, rtol=1e-13)


@pytest.mark.parametrize("function", [upper_rows, upper_rows_with_the_diagonal])
def test_a_row_is_updated_from_the_rows_above(function):
    compare(function, (noise(80, 80) + 9,), (noise(13, 13) + 9,), rtol=1e-10)


def back_substitution(a, w):
    for i in range(len(a) - 1, -1, -1):
        for j in range(i, -1, -1):
            w[i, j] = w[j, i] = (w[i, j] + a[i, i + 1 :] @ w[i + 1 :, j] + w[i, j + 1 :].sum()) % 7


def test_a_matrix_read_by_column_gets_a_copy_that_sees_every_store():
    a, w = (np.random.default_rng(seed).integers(0, 7, (120, 120)) for seed in (0, 1))
    assert matrices(lowered(back_substitution, a, w)) == 1
    assert matrices(lowered(back_substitution, a[:6, :6].copy(), w[:6, :6].copy())) == 0
    compare(back_substitution, (a, w), (a, a), (a[:7, :7].copy(), w[:7, :7].copy()))


def test_a_column_is_shared_out_with_the_rows_that_are_swept():
    def shortest_paths(d):
        for k in range(len(d)):
            d[:] = np.minimum(d, d[:, k, None] + d[k])

    counters = nodes(lowered(shortest_paths, noise(400, 400)), Op.MAP)
    grains = [x.inputs[1] for x in counters if x.fn is Fn.TASK_COUNT]
    assert min(grains) < 1000 < max(grains)
    compare(shortest_paths, (noise(400, 400) ** 9,))


def test_a_stack_times_one_matrix_is_one_product():
    args = noise(5, 6, 1, 20), noise(20, 30)
    (product,) = nodes(lowered(lambda a, b: a @ b, *args), Op.ROUTINE)
    assert product.result.type.ndim == 2
    compare(lambda a, b: a @ b, args, (noise(9, 7, 1, 12), noise(12, 11)), rtol=1e-14)


def test_small_products_of_many_shapes_come_to_share_a_trace():
    def twice(a, b):
        for _ in range(2):
            a = a @ b
        return a

    calls = [(noise(rows, side), noise(side, side)) for rows in (5, 6, 7) for side in (5, 6, 7, 8)]
    assert compare(twice, *calls, rtol=1e-14).traces == 4


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128, np.int32])
@pytest.mark.parametrize("width", [2, 3])
def test_short_rows_of_records_are_finished_under_masks(dtype, width):
    def centred(a):
        out = np.full_like(a, 7)
        for row in range(len(a)):
            out[row, 1:-1] = a[row, 1:-1] - a[row, 0]
        return out

    compare(centred, *((noise(6, n, width, dtype=dtype) * 9,) for n in range(21, 5, -1)))


def shuffled(x, steps):
    for i in range(steps):
        x[:] = x.reshape(2**i, 2, -1).transpose(1, 0, 2).reshape(-1) + i
    return x


def test_a_reshape_that_is_only_read_need_not_be_a_copy():
    compare(shuffled, (noise(64), 6))


@pytest.mark.exits("the reshape becomes a view in mid-loop")
def test_a_reshape_that_is_written_is_the_view_that_numpy_gives(caplog):
    def bumped(x, steps):
        for i in range(steps):
            x.reshape(2**i, -1).T.reshape(-1)[3] += 1

    jitted, got, want = tracejit.jit(bumped, hot=0), noise(64), noise(64)
    with caplog.at_level(logging.INFO, "tracejit"):
        jitted(got, 7)
    bumped(want, 7)
    assert got.tolist() == want.tolist() != noise(64).tolist()
    assert "turns a copy into a view" in caplog.text


def test_the_size_of_a_selection_needs_no_list_of_positions():
    def mean_above(a):
        return a[a > 1].mean()

    kernel = lowered(mean_above, noise(300, 70))
    assert len(loops(kernel, "threads")) == 1
    compare(mean_above, (noise(300, 70),), (noise(7, 9),), rtol=1e-14)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) >= "2.5.0", reason="NumPy then warns")
def test_the_shape_of_a_private_view_can_be_assigned():
    def flattened(n):
        rows, columns = np.mgrid[0:n, 0:n]
        rows.shape = columns.shape = n * n
        return rows * 2 + columns

    compare(flattened, (9,), (12,))
