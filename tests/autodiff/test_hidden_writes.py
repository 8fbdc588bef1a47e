"""Memory that changes where the backward pass might not see it, and values that are not finite."""

import zlib

import numpy as np
from autodiff.differences import differentiable, refused


def vec():
    return np.array([0.7, 1.3, 0.4, 1.9, 1.1])


def mat():
    return np.array([[1.7, 2.3, 0.4], [0.3, 0.2, 0.5], [3.1, 1.2, 2.6]])


def only_vec():
    return (vec(),)


def only_mat():
    return (mat(),)


def with_rng():
    return vec(), np.random.default_rng(3)


def steps(n):
    return lambda: (vec(), n)


def _batches():
    buffer = np.zeros(5)
    for k in range(4):
        buffer[:] = np.arange(5.0) + k
        yield buffer


@differentiable
def test_noise_scaled_in_place():
    def f(x, rng):
        for _ in range(4):
            z = rng.normal(size=5)
            z *= 0.3
            x = x + x * z
        return np.sum(x * x)

    return f, with_rng


@differentiable
def test_draw_takes_the_active_value_in_place():
    def f(x, rng):
        total = 0.0
        for _ in range(3):
            z = rng.normal(size=5)
            z *= x
            total += np.sum(np.sin(z))
        return total

    return f, with_rng


@differentiable
def test_loader_reuses_its_buffer():
    def f(x):
        loader = _batches()
        first = np.sum(x * x * next(loader))
        return first + np.sum(x * next(loader))

    return f, only_vec


@differentiable
def test_shuffle_each_epoch():
    def f(x, rng):
        order, weights, total = np.arange(5), np.arange(1.0, 6.0), 0.0
        for _ in range(3):
            rng.shuffle(order)
            total += np.sum(x[order] ** 2 * weights)
        return total

    return f, with_rng


@differentiable
def test_draw_into_row():
    def f(x, rng):
        noise = np.zeros((4, 5))
        for k in range(4):
            rng.standard_normal(out=noise[k])
            x = x + 0.1 * x * noise[k]
        return np.sum(x * x)

    return f, with_rng


@differentiable
def test_sort_in_place_in_loop():
    def f(x, n):
        knots, total = np.zeros(5), 0.0
        for k in range(n):
            knots[:] = np.sin(np.arange(5.0) * (k + 2))
            knots.sort()
            total += np.sum(knots * x * x)
        return total

    return f, steps(3)


@refused
def test_shuffle_in_branch():
    def f(x, rng):
        weights, y = np.arange(1.0, 6.0), x
        if x[0] > 0:
            rng.shuffle(weights)
            y = x * weights
        return np.sum(y * y)

    return f, with_rng


@differentiable
def test_row_shrunk_by_while():
    def f(a):
        for row in a:
            while np.sum(row * row) > 1.0:
                row *= 0.5
        return np.sum(np.sin(a))

    return f, only_mat


@differentiable
def test_interior_view_with_break():
    def f(u, n):
        for _ in range(n):
            inner = u[1:-1]
            for _ in range(10):
                inner += 0.2 * np.sin(inner)
                if inner.sum() > 4.5:
                    break
            u *= 0.8
        return np.sum(u * u)

    return f, steps(3)


@differentiable
def test_view_only_read_in_while_condition():
    def f(u, n):
        for _ in range(n):
            head = u[:2]
            for _ in range(12):
                u[:] = u * 0.7
                if head.sum() < 0.8:
                    break
            u += 0.5
        return np.sum(u * u)

    return f, steps(2)


@refused
def test_flat_zeroes_the_diagonal():
    def f(x):
        k = np.outer(x, x)
        k.flat[::6] = 0.0
        return np.sum(k)

    return f, only_vec


@refused
def test_nditer_output():
    def f(x):
        out = np.zeros(5)
        for a, b in np.nditer([x, out], op_flags=[["readonly"], ["writeonly"]]):
            b[...] = a * a
        return np.sum(out) + x[0]

    return f, only_vec


@refused
def test_store_through_untraced_ravel():
    def f(x):
        a = np.zeros((2, 3))
        a.ravel(order="K")[:5] = x * x
        return np.sum(a * a) + x[0]

    return f, only_vec


@refused
def test_store_through_einsum_diagonal():
    def f(x):
        a = np.ones((5, 5))
        np.einsum("ii->i", a)[:] += x
        return np.sum(a * a) + x[0]

    return f, only_vec


@refused
def test_untraced_view_of_buffer_overwritten_later():
    def f(x):
        c = np.arange(1.0, 7.0).reshape(2, 3) * 1.0
        y = np.sum(x * c.ravel(order="K")[:5])
        c *= 3.0
        return y + c[0, 0] * x[0]

    return f, only_vec


@refused
def test_buffers_in_a_real_list():
    def f(x, n):
        first = np.zeros(5)
        layers = [first]
        while len(layers) < n:
            layers.append(np.zeros(5))
        layers[0][:] = x * x
        return np.sum(first) + x[0]

    return f, steps(3)


@differentiable
def test_mean_of_growing_list():
    def f(x, n):
        seen, total = [], 0.0
        for k in range(n):
            seen.append(float(k * k + 1))
            total += np.sum(x * x) * np.mean(seen)
        return total

    return f, steps(20)


@differentiable
def test_counts_in_a_dict():
    def f(x, ids):
        counts, total = {}, 0.0
        for k in range(len(ids)):
            i = int(ids[k])
            n = counts.get(i, 0) + 1
            counts[i] = n
            total += x[i] ** 2 / n
        return total

    return f, lambda: (vec(), np.array([0, 1, 0, 3, 0, 1, 4]))


@differentiable
def test_constant_alias_overwritten_later():
    def f(x):
        a, b = np.arange(1.0, 6.0), np.ones(5)
        c = a if x[0] > 0 else b
        y = np.sum(x * x * c)
        a *= 2.0
        return y + np.sum(x * a)

    return f, only_vec


@differentiable
def test_constant_alias_chosen_before_loop():
    def f(x, n):
        a, b = np.arange(1.0, 6.0), np.ones(5)
        c, total = a if x[0] > 0 else b, 0.0
        for _ in range(n):
            a *= 0.5
            total += np.sum(x * x * c)
        return total

    return f, steps(3)


@differentiable
def test_constant_carried_alias():
    def f(x, n):
        w, previous, total = np.arange(1.0, 6.0), np.zeros(5), 0.0
        for _ in range(n):
            w += 1.0
            total += np.sum(x * x * previous)
            previous = w
        return total

    return f, steps(5)


@differentiable
def test_constant_column_chosen_in_loop():
    def f(x, n):
        table, total = np.ones((5, 2)), 0.0
        for k in range(n):
            column = table[:, 0] if k % 2 else table[:, 1]
            column += 1.0
            total += np.sum(x * x * table[:, 0] * table[:, 1])
        return total

    return f, steps(4)


@differentiable
def test_two_conditional_names():
    def f(x):
        a = x * 2.0
        c = a if x[0] > 0 else x * 3.0
        d = a if x[1] > 0 else x * 4.0
        d *= x
        return np.sum(c * c) + np.sum(d)

    return f, only_vec


@differentiable
def test_conditional_name_then_swapping_loop():
    def f(x, n):
        u, v = x * 1.0, np.zeros(5)
        probe = u if x[0] > 0 else x * 3.0
        for _ in range(n):
            v[:] = np.sin(u)
            u, v = v, u
        return np.sum(probe * probe) + np.sum(u)

    return f, steps(2), steps(3)


@refused
def test_dict_entry_decays_in_loop():
    def f(x, state, n):
        rate, total = state["rate"], 0.0
        for _ in range(n):
            state["rate"] *= 0.5
            total += np.sum(x * x * rate)
        return total

    return f, lambda: (vec(), {"rate": np.arange(1.0, 6.0)}, 3)


@refused
def test_same_scratch_twice_and_swapped():
    def f(x, a, b, seen, n):
        for _ in range(n):
            a[:] = x * x + b
            a, b = b, a
        return np.sum(seen * seen) + x[0]

    def make():
        a = np.zeros(5)
        return vec(), a, np.zeros(5), a, 3

    return f, make


@refused
def test_computed_key_stored_constant_key_read():
    def f(x, cache, n):
        for k in range(n):
            cache[f"h{k}"] = np.sin(x * (k + 1))
        return np.sum(cache["h1"]) + x[0]

    return f, lambda: (vec(), {"h1": np.zeros(5)}, 3)


@differentiable
def test_nansum_of_squares():
    def f(x, data):
        return np.nansum((x - data) ** 2)

    return f, lambda: (vec(), np.array([1.0, np.nan, 2.0, 0.5, np.nan]))


@differentiable
def test_where_of_absolute_error():
    def f(x, data):
        return np.sum(np.where(np.isnan(data), 0.0, np.abs(x - data)))

    return f, lambda: (vec(), np.array([1.0, np.nan, 2.0, 0.5, np.nan]))


@differentiable
def test_elu_with_a_large_input():
    def f(x):
        with np.errstate(over="ignore"):
            return np.sum(np.where(x > 0, x, np.expm1(x)))

    return f, lambda: (np.array([-0.5, 800.0, 1.0]),)


@differentiable
def test_log_space_forward_pass():
    def f(x, n):
        alpha = np.full(5, -np.inf)
        alpha[0] = 0.0
        for _ in range(n):
            moved = np.full(5, -np.inf)
            moved[1:] = alpha[:-1]
            alpha = np.logaddexp(alpha, moved) + x
        return alpha[-1]

    return f, steps(6)


@differentiable
def test_interp_at_its_knots():
    def f(x):
        grid = np.arange(6.0)
        return np.sum(np.interp(x, grid, 2.0 * grid))

    return f, lambda: (np.array([1.0, 2.5, 3.0]),)


@differentiable
def test_saturated_sigmoid():
    def f(x):
        with np.errstate(over="ignore"):
            return np.sum(1 / (1 + np.exp(-x)) + 1 / np.cosh(x))

    return f, lambda: (np.array([-800.0, 0.3, 800.0]),)


@differentiable
def test_python_code_that_only_reads_in_nested_loops():
    def f(x, rng, rates):
        weights, total = np.arange(1.0, 6.0) / 15, 0.0
        for _ in range(len(x)):
            for k in range(len(x)):
                rng.choice(5, p=weights)
                zlib.crc32(weights)
                total += np.sum(weights * x * x) * rates[k]
        return total

    return f, lambda: (vec(), np.random.default_rng(0), vec())
