"""Programs on which an optimisation that suits most others would be wrong."""

import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scenarios import native

import tracejit


def ints(*shape, seed=0, high=100):
    return np.random.default_rng(seed).integers(0, high, shape)


def whole(*shape, seed=0):
    """Floats whose sums are exact in any order."""
    return ints(*shape, seed=seed).astype(float)


def complexes(*shape):
    return whole(*shape) + 1j * whole(*shape, seed=1)


@native
def test_mirror_merged_load_windows():
    def f(a, steps):
        total = np.zeros(len(a) - 2)
        windows = sliding_window_view(a, 3, axis=0)
        for t in range(steps):
            total += (windows * t).sum(axis=(1, 2))
        return total

    return f, lambda: (whole(300, 4), 20), lambda: (whole(3000, 4), 20)


@native
def test_mirror_merged_load_unrolled():
    def f(src, x, steps):
        m = len(x)
        a, out = np.empty((2 * m, 2)), np.zeros((m, 2, 2))
        a[...] = src
        for t in range(steps):
            out += a.reshape(m, 2, 2) * (x + t)[:, None, None]
        return out

    return f, lambda: (whole(400, 2), whole(200, seed=2), 30)


@native
def test_mirror_unrolled_merged_store():
    def f(src, steps):
        a = np.empty((len(src), 2))
        a[...] = src
        out = np.zeros(steps)
        for t in range(steps):
            a[:2] = t
            out[t] = a[:, 0].sum() + 3 * a[:, 1].sum()
        return out, a

    return f, lambda: (whole(300, 2), 100)


@native
def test_alias_recurrence_ravel():
    def f(cube):
        for i in range(1, len(cube)):
            flat = cube[i].ravel()
            flat[i] = flat[i - 1] + 1.0

    return f, lambda: (whole(12, 4, 5),)


@native
def test_alias_recurrence_swapped():
    def f(a, b, n):
        for i in range(1, n):
            bits = a.view(np.int64)
            bits[i] = bits[i - 1] + 1
            a, b = b, a

    return f, lambda: (whole(30), whole(30, seed=1), 30)


@native
def test_alias_sweep_ravel():
    def f(grid):
        for j in range(len(grid) - 64):
            window = grid[j : j + 64].reshape(-1)
            window *= 3
            window += j

    return f, lambda: (ints(100, 80),)


@native
def test_alias_independence_threads():
    def f(src):
        g = src.copy()
        n = len(g) - 1
        for i in range(n):
            rows = g[n - i :].view(np.uint64)
            rows[i] += np.uint64(1)
        return g

    return f, lambda: (ints(8000, 500),), lambda: (ints(8000, 500),), lambda: (ints(8000, 500),)


@native
def test_alias_independence_scalar():
    def f(src):
        z = src.copy()
        n = len(z) - 1
        for i in range(n):
            z[n - i :].real[i] += 1.0
        return z

    return f, lambda: (complexes(100),)


@native
def test_alias_lanes_determinants():
    def f(stack, out):
        for i in range(len(stack)):
            m = stack[i].ravel()
            out[i] = m[0] * m[3] - m[1] * m[2] + i * 0.5

    def g(stack):
        out = np.empty(len(stack))
        f(stack, out)
        return out

    return g, lambda: (whole(100, 2, 2),)


@pytest.mark.exits("an integer outgrows 64 bits")
@native
def test_exit_from_a_loop_that_starts_with_a_branch():
    def f(out, s):
        odd, x = False, 0.0
        for i in range(len(out)):
            if odd:
                out[i] += 1.0
                x = x + 0.5
            else:
                out[i] += 2.0
                x = x + 0.25
            s = s + s
            s = s + i
            s = s + 3
            s = s - 1
            odd = not odd
        return s, x

    return f, lambda: (np.zeros(80), 1), lambda: (np.zeros(80), 3), lambda: (np.zeros(8), 2**61)


@native
def test_sum_of_stacked_wide_and_bytes():
    def f(totals, levels):
        return np.stack([totals, levels], axis=-1).sum()

    return f, lambda: (ints(500, high=10**6), ints(500, seed=1).astype(np.uint8))


@native
def test_sum_of_an_argument_after_a_column_store():
    def f(table, flags):
        table[:, 2] = flags
        return table.sum()

    return f, lambda: (ints(400, 3, high=10**6), ints(400) > 50)


@native
def test_sum_of_two_narrow_types():
    def f(depth, grey):
        planes = np.empty((*depth.shape, 2), np.int64)
        planes[..., 0] = depth
        planes[..., 1] = grey
        return planes.sum(axis=(1, 2))

    return f, lambda: (ints(30, 200, high=60000).astype(np.uint16), ints(30, 200).astype(np.uint8))


@native
def test_unrolled_sum_of_bytes_in_a_loop():
    def f(video):
        return video[:, :3, :4, :4, :3].sum(axis=(1, 2, 3, 4)), video[:, :3, :4, :4, :3].sum()

    return f, lambda: (np.full((40, 6, 8, 8, 6), 250, np.uint8),)


def test_unrolling_has_a_limit():
    def f(x):
        return x.reshape((2,) * 14).T.copy()

    jitted, x = tracejit.jit(f, hot=0, strict=True), whole(2**14)  # It is too large for a budget.
    np.testing.assert_array_equal(jitted(x), f(x), strict=True)
    assert jitted.stats().compiled_calls == 1


@native
def test_shared_view_of_second_ravel():
    def f(a):
        total = a.ravel().sum()
        return total, a.ravel()[1:]

    return f, lambda: (whole(30, 40),)


@native
def test_shared_view_in_a_driver_loop():
    def f(cube):
        found = []
        for i in range(len(cube)):
            peak = cube[i].max()
            found.append((peak, np.nanmedian(cube[i].ravel(), 0)))
        return found

    return f, lambda: (whole(6, 20, 30),)


@native
def test_shared_view_made_before_the_kernel():
    def f(a, log):
        flat = a[1:].ravel()
        log.append(flat)
        rows = a[1:]
        log.append(rows)
        return rows.sum() + flat.max()

    return f, lambda: (whole(20, 30), [])


@native
def test_fusion_ninth_axis_shift():
    def f(a):
        a[:-1, ..., :-1] += 1000.0
        return a[1:, ..., 1:] * 2.0

    return f, lambda: (whole(20, 2, 2, 2, 2, 2, 2, 2, 20),)


@pytest.mark.exits("CPython raises the exception")
@native
def test_huge_range():
    def f(a, n):
        out = np.zeros(len(a))
        for i in range(n):
            out[i] = np.sqrt(a[i]) * 2.0
        return out

    return f, lambda: (whole(100), 101), lambda: (whole(100), sys.maxsize)


@native
def test_library_call_ahead_of_its_check_warns():
    def f(a):
        if not np.isfinite(a).all():
            raise ValueError("not finite")
        return np.cov(a)

    def bad():
        a = whole(5, 50)
        a[2, 3] = np.inf
        return (a,)

    return f, lambda: (whole(5, 50),), bad


@native
def test_sum_of_a_scalar_cast_in_an_earlier_kernel():
    def f(a, n):
        k = np.int64(a.max())
        order = np.sort(a + k)
        return np.full(n, k).sum() + order[0]

    return f, lambda: (ints(100).astype(np.uint8), 1000)


@native
def test_first_pass_with_no_previous_array():

    def f(a, n):
        previous, s = None, 0.0
        for i in range(n):
            for k in range(n):
                if previous is None:
                    break
                s += previous.max() * k
            previous = a * i
        return s

    return f, lambda: (whole(40), 5)


@native
def test_array_that_stays_none_is_skipped():

    def f(a, n):
        best = None
        for i in range(len(a)):
            if a[i, 0] > 50:
                best = a[i] * 2
        s = 0.0
        for k in range(n):
            if best is None:
                continue
            s += best.max() * k
        return s

    return f, lambda: (whole(9, 40), 5), lambda: (np.zeros((9, 40)), 5)


@native
def test_unbound_array_is_unread_when_no_loop_runs():

    def f(a, n):
        for i in range(n):
            t = a * i
        s = 0.0
        for k in range(n):
            s += t.max() * k
        return s

    return f, lambda: (whole(40), 5), lambda: (whole(40), 0)


@native
def test_unbound_array_raises_in_a_loop_that_runs():

    def f(a):
        if a[0] > 0:
            t = a * 2
        s = 0.0
        for k in range(100):
            s += t.sum() * k
        return s

    return f, lambda: (whole(40),), lambda: (np.zeros(40),)


@native
def test_none_from_an_earlier_kernel_is_skipped():

    def f(a, n, log):
        best = None
        for i in range(len(a)):
            if a[i, 0] > 50:
                best = a[i] * 2
        log.append(1)
        s = 0.0
        for k in range(n):
            if best is None:
                continue
            s += best.max() * k
        return s

    return f, lambda: (whole(9, 40), 5, []), lambda: (np.zeros((9, 40)), 5, [])


@native
def test_none_matrix_is_not_copied_by_column():

    def f(a, n):
        w = None
        if a[0, 0] > 0:
            w = a * 2
        s = np.zeros(len(a))
        for _ in range(n):
            for j in range(a.shape[1]):
                if w is not None:
                    s += w[:, j] * s[j]
        return s

    return f, lambda: (whole(300, 200) / 1e7, 50), lambda: (np.zeros((300, 200)), 50)


@native
def test_none_matrix_is_not_mirrored():

    def f(a, n):
        w = None
        if a[0, 0] > 0:
            w = a * 2
        s = np.zeros(len(a))
        for t in range(n):
            if w is not None:
                for k in range(1, a.shape[1]):
                    s += w[:, k] * w[:, k - 1]
                    w[t, k] += 1
        return s

    return f, lambda: (whole(100, 100), 100), lambda: (np.zeros((100, 100)), 100)


@native
def test_column_slice_may_end_at_a_shared_argmax():

    def f(a, b, steps):
        out = np.zeros(a.shape[1])
        for t in range(steps):
            for j in range(a.shape[1]):
                k = np.argmax(b[t])
                out[j] += a[:k, j].sum()
        return out

    return f, lambda: (whole(100, 200), whole(3, 100), 1)


@native
def test_column_slice_may_end_at_a_shared_count():

    def f(a, b, steps):
        out = np.zeros(a.shape[1])
        for t in range(steps):
            for j in range(a.shape[1]):
                k = int((b[t] > 30).sum())
                out[j] += a[:k, j].sum() + (a[:, j] * a[:, j]).max()
        return out

    return f, lambda: (whole(100, 200), whole(3, 100), 1)
