"""Array code: what fuses, what needs no memory, and that the answers stay NumPy's."""

import math

import numpy as np
import pytest

import tracejit
from kernels.harness import compare, loops, lowered, matrices, nodes, noise
from tracejit.ir.ops import Op


def softmax(x):
    weights = np.exp(x - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def test_rows_are_reduced_and_used_in_one_nest():
    kernel = lowered(softmax, noise(300, 200))
    assert (len(loops(kernel, "threads")), matrices(kernel)) == (1, 1)
    compare(softmax, (noise(300, 200),), (noise(7, 1001),), (noise(2, 2),), rtol=1e-14)


def nearest(a, b):
    distance = np.sqrt(((a[:, None] - b) ** 2).sum(axis=-1))
    return distance.argmin(axis=1), distance.min(axis=0)


def test_a_pairwise_table_is_never_stored():
    assert matrices(lowered(nearest, noise(400, 3), noise(300, 3))) == 0
    compare(nearest, (noise(400, 3), noise(300, 3, seed=1)), (noise(91, 3), noise(997, 3, seed=1)))


def normal_equations(a, x):
    return (a @ x) @ a


def test_two_products_read_their_matrix_in_one_nest():
    kernel = lowered(normal_equations, noise(500, 300), noise(300))
    reading = [
        loop
        for loop in loops(kernel, "threads")
        if any(node.op is Op.LOOP and node.body[0].op is Op.BEGIN for node in loop.body)
    ]
    assert len(reading) == 1
    calls = [(noise(rows, 300), noise(300)) for rows in (500, 501, 503, 3)]
    compare(normal_equations, *calls, rtol=1e-14)


def eliminate(a):
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, :] -= a[k + 1 :, k, None] * a[k]


def test_an_update_by_its_own_row_and_column_needs_no_memory():
    a = noise(60, 60) + 60 * np.eye(60)
    assert not nodes(lowered(eliminate, a), Op.ALLOC)
    compare(eliminate, (a,))


def interleave(image):
    red, green, blue = (image[..., k].astype(np.int32) for k in (0, 1, 2))
    return np.stack((green + blue, blue - red, red * green), axis=-1).astype(np.uint8)


@pytest.mark.parametrize("width", [1, 31, 64, 257])
def test_short_last_axes_are_shuffled_in_registers(width):
    image = np.random.default_rng(0).integers(0, 256, (90, width, 3), dtype=np.uint8)
    compare(interleave, (image,))
    assert len(nodes(lowered(interleave, image), Op.ALLOC)) == 1


def red_black(u):
    u[1:-1:2] = 0.5 * (u[:-2:2] + u[2::2])
    u[2:-1:2] = 0.5 * (u[1:-2:2] + u[3::2])


def test_alternate_elements_update_in_place():
    assert not nodes(lowered(red_black, noise(1001)), Op.ALLOC)
    compare(red_black, (noise(1001),), (noise(200_001),))


def totals(x):
    return x.sum(), x.sum(axis=0), x.sum(axis=1), x[:, 1:].sum(), (x * x).mean()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sums_do_not_depend_on_the_thread_count(dtype):
    x = noise(1500, 700, dtype=dtype)
    results = [tracejit.jit(totals, hot=0, strict=True, threads=n)(x) for n in (1, 2, 5)]
    for result in results[1:]:
        assert all(np.array_equal(a, b) for a, b in zip(results[0], result, strict=True))
    compare(totals, (x,), rtol=40 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sums_stay_accurate_when_a_short_axis_grows(dtype):
    jitted = tracejit.jit(lambda a: (a[:, 1:].sum(), a.sum(axis=1)[0]), hot=0, strict=True)
    jitted(np.full((999, 7), 0.1, dtype))
    x = np.full((20, 70_000), 0.1, dtype)
    exact = math.fsum(x[:, 1:].ravel().tolist()), math.fsum(x[0].tolist())
    np.testing.assert_allclose(np.array(jitted(x), float), exact, rtol=8 * np.finfo(dtype).eps)
    assert jitted.stats().traces == 1


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint8, np.int16, np.uint16])
def test_short_integers_never_overflow_their_partial_sums(dtype):
    top = 1 if dtype is np.bool_ else np.iinfo(dtype).max
    calls = [(np.full(shape, top, dtype),) for shape in [(9000, 9), (3, 40_000), (9000, 4)]]
    compare(lambda x: (x.sum(), x[:, 1:].sum(), x.sum(axis=1), x.sum(axis=0)), *calls)


def scale_rows(a, b):
    a[1:] = a[1:] * 2 + b[:-1]
    return a.sum(axis=1)


def test_arguments_that_overlap_get_a_kernel_of_their_own():
    jitted = tracejit.jit(scale_rows, hot=0, strict=True)
    jitted(np.ones((50, 40)), np.ones((50, 40)))
    plain, compiled = np.arange(2000.0).reshape(50, 40), np.arange(2000.0).reshape(50, 40)
    np.testing.assert_array_equal(jitted(compiled, compiled), scale_rows(plain, plain))
    np.testing.assert_array_equal(compiled, plain)
    assert jitted.stats().compiled_calls == 2


def test_zeros_come_from_the_system_untouched():
    def sparse(n):
        table = np.zeros((n, n))
        table[3, 4] = 1
        return table

    kernel = lowered(sparse, 100)
    assert not nodes(kernel, Op.LOOP)
    compare(sparse, (100,), (7,))


def test_only_fastmath_contracts():
    x = noise(1000)
    exact, fast = (
        tracejit.jit(lambda a, b: a * a - b, hot=0, strict=True, fastmath=flag)(x, x * x)
        for flag in (False, True)
    )
    assert not exact.any()
    np.testing.assert_allclose(fast, exact, atol=1e-15)


def searches(mask):
    return mask.any(), mask.all(), mask.argmax(), (~mask).argmin(), mask.reshape(4, -1).any(axis=1)


def test_searches_that_stop_early_find_the_first_hit():
    masks = [np.zeros(400_000, bool) for _ in range(4)]
    masks[1][0], masks[2][[70_001, 300_000]], masks[3][-1] = True, True, True
    compare(searches, *[(mask,) for mask in masks], (np.ones(400_000, bool),))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extremes_tell_nan_from_infinity(dtype):
    def extremes(x):
        return x.max(), x.argmax(), x.argmin(axis=0), x.min(axis=1), x.argmax(axis=1)

    x = noise(700, 300, dtype=dtype)
    x[5, 9], x[6, 1], x[7] = np.inf, -np.inf, -np.inf
    with_nan = x.copy()
    with_nan[[5, 650, 650], [200, 3, 299]] = np.nan
    compare(extremes, (x,), (with_nan,))


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_wide_division_is_exact_on_both_sides_of_its_quick_range(dtype):
    rng = np.random.default_rng(0)
    bits = np.repeat([8, 30, 49, 50, 51, 63], 640)
    x = (rng.integers(-(2**62), 2**62, bits.size) >> (63 - bits)).astype(dtype)
    d = (rng.integers(1, 2**62, bits.size) >> rng.integers(0, 62, bits.size) | 1).astype(dtype)
    small = d % dtype(1000) + dtype(1)
    compare(lambda x, d: (x // 7, x % 49, x // d, x % d, x // 49 * 49 // 49), (x, d), (x, small))


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.float32, np.int8])
def test_the_remainder_of_a_loop_loads_before_it_stores(dtype):
    def drain(t):
        before = t.copy()
        t[:] = 0
        return before.sum()

    compare(drain, (np.ones(35, dtype),))


@pytest.mark.exits("the step overflows the kernel's integers", step=[2**63 - 1, -(2**63)])
@pytest.mark.parametrize("step", [2**63 - 1, -(2**63), 2**40])
def test_a_step_longer_than_the_axis_takes_one_element(step):
    jitted = tracejit.jit(lambda a, step: (a[::step] * 2, a[:: 2**63 - 1] + 1), hot=0, strict=True)
    assert [x.tolist() for x in jitted(np.arange(63), step)] == [[0 if step > 0 else 124], [1]]
    assert jitted.stats().compiled_calls == 1


@pytest.mark.parametrize("length", [5, 9, 13, 101])
@pytest.mark.filterwarnings("error")
def test_idle_lanes_of_a_constant_length_raise_no_flag(length):
    source = f"lambda: (np.arange({length}) / 100, (np.arange({length}) / 7).sum())"
    compare(eval(source, {"np": np}), (), rtol=1e-15)


def test_a_result_is_written_over_the_product_that_it_comes_from():
    def reuses(a, b):
        return np.maximum(a @ b, 0) * 2

    def reads_across(a, b):
        product = a @ b
        return product + product.T

    def keeps_both(a, b):
        product = a @ b
        return product + 1, product

    a, b = noise(40, 30), noise(30, 40)
    for function, count in ((reuses, 1), (reads_across, 2), (keeps_both, 2)):
        assert matrices(lowered(function, a, b)) == count
        compare(function, (a, b))


@pytest.mark.parametrize("side", [5, 8])
def test_short_rows_are_summed_in_registers(side):
    def power(a, steps):
        for _ in range(steps):
            a = (a[:, :, None] * a).sum(1) / 8
        return a

    kernel = lowered(power, noise(side, side), 3)
    assert nodes(kernel, Op.ACCUMULATE)
    compare(power, (noise(side, side), 3), rtol=1e-14)


@pytest.mark.parametrize("first", [np.inf, 1, np.float64(2), 1j, True])
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_r_joins_numbers_and_vectors(first, dtype):
    def joined(first, x):
        return np.r_[first, x[:-1], x[0]]

    compare(joined, (first, (noise(7) * 9).astype(dtype)))


@pytest.mark.parametrize("shift", [1, -2, 0, 75])
def test_rolled_rows_are_read_in_place(shift):
    def smooth(u, shift):
        return np.roll(u, shift, 0) + np.roll(np.roll(u, -1, 0), 1, 1) - u

    assert matrices(lowered(smooth, noise(30, 40), shift)) == 1
    compare(smooth, (noise(30, 40), shift), (noise(7, 19), shift))


@pytest.mark.parametrize("density", [0.0, 0.03, 0.5, 0.99, 1.0])
def test_masks_pick_in_order_on_threads(density):
    def pick(x, limit):
        return x[x < limit], np.flatnonzero(x < limit)

    compare(pick, (noise(701, 499), 0.5 + density), (noise(9, 7), 0.5 + density), threads=3)
