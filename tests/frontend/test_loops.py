"""Loops, branches, scalars and recursion."""

import itertools
import math

import numpy as np
import pytest
from frontend.differential import M, X, compiles, matches

STEPS = (-1, -1, 2, 4, 6)


@compiles(M, also=[(M[:0],), (M[:, :0],)])
def test_ndindex_and_product(m):
    total = 0.0
    for i, j in np.ndindex(m.shape):
        total = total * 0.5 + m[i, j]
    for i, j, k in itertools.product(range(len(m)), range(1, m.shape[1]), range(2)):
        if m[i, j] > 9:
            break
        if k:
            continue
        total += m[i, j] * j
    return total


@compiles(M)
def test_product_of_constants(m):
    total = 0.0
    for di, dj in itertools.product((-1, 0, 1), repeat=2):
        total += m[1 + di, 1 + dj]
    for di, dj in [(0, 1), (1, 0)]:
        total -= m[di, dj]
    return total


@compiles(X, M)
def test_nested_iterators(x, m):
    total = 0.0
    for k, (a, row) in enumerate(zip(reversed(x), m, strict=False), start=1):
        total += k * a * row[0]
    for k in reversed(range(1, len(x), 2)):
        total -= x[k]
    for (i, j), v in np.ndenumerate(m):
        total += v * i - j
    for v in m.flat:
        total += v
    return total


@compiles(X)
def test_itertools(x):
    total = 0.0
    for a, b in itertools.pairwise(x):
        total += a * b
    for i, j in itertools.combinations(range(len(x)), 2):
        total += x[i] - x[j]
    for k in itertools.count(1):
        if k * k > total:
            return total, k


@compiles(X, 2.0, also=[(X, 9.0)])
def test_else_clauses(x, limit):
    for k in range(len(x)):
        if 0 < limit < x[k]:
            break
    else:
        k = None
    n = 0
    while (n := n + 1) < 4:
        if x[n] > limit and not n % 2:
            break
    else:
        n = -1
    return k, n


@compiles(X, also=[(X[:0],), (X.astype(np.float32),), (X.astype(np.int32),)])
def test_variables_that_change_type(x):
    total, best, last, peak = 0, None, False, -math.inf
    for v in x:
        total += v
        if best is None or v > best:
            best = v
        last = v > 1 and v
        peak = max(peak, v)
    return total, best, last, peak


@compiles(X * 1.7, 7)
def test_scalar_builtins(x, n):
    out = 0
    for v in x:
        q, r = divmod(int(v * 10), n)
        out += round(v) + q * r + min(q, r, 2) + max(0, v - 2) + round(float(v), 1) + abs(-q)
    return out, pow(n, 2), pow(n, 5, 3), n.bit_length(), float(n).is_integer(), complex(n, 1)


@compiles(70)
def test_ints_never_wrap(n):
    value = 1
    for _ in range(3):
        value *= n
    return value


@pytest.mark.exits("an integer outgrows 64 bits")
@matches(70)
def test_big_ints(n):
    value = 1
    for k in range(1, n):
        value *= k
    return value


@compiles(np.array([0, 4, 2, 3, 1]), 2)
def test_lookup_tables(codes, n):
    moves, total = (n, n + 1, 7, n * 2, -n), 0
    for code in codes:
        total += STEPS[code] + moves[code] + moves[-1 - code]
    return total


@compiles(X, 1, also=[(X, -1), (X, -2), (X, 3)])
def test_steps_of_either_sign(x, step):
    total = 0.0
    for k in range(0 if step > 0 else 5, 6 if step > 0 else -1, step):
        total = total * 2 + x[k]
    return total


@compiles(np.array([1, -1, 2]))
def test_a_step_that_depends_on_data(steps):
    total = 0
    for step in steps:
        for k in range(3, 3 + 4 * step, step):
            total += k
    return total


@compiles(X, 30)
def test_a_list_of_state_in_a_loop(x, n):
    state = [x, x * 2]
    for _ in range(n):
        state = [s * 0.5 + 1 for s in state]
    return state


@compiles(X, 30)
def test_a_dict_of_state_in_a_loop(x, n):
    state = {"x": x, "t": 0}
    for _ in range(n):
        state = {"x": state["x"] * 0.5, "t": state["t"] + 1}
    return state


@compiles(X, 20)
def test_lists_of_lists(x, n):
    runs = []
    for v in x:
        run = [x]
        for _ in range(n):
            run.append(run[-1] * v)
        runs.append(np.stack(run))
    return max(r.max() for r in runs), sum(r[-1] for r in runs) / len(runs)


@compiles(X, also=[(-X,)], exits=True)
def test_assert_and_raise(x):
    for k in range(len(x)):
        x[k] *= 2
        assert x[k] > -4, f"element {k} is too small"
    if not np.isfinite(x).all():
        raise ValueError("not finite")
    return x


@compiles(X, np.arange(5), 3, 1, also=[(X, np.arange(5), 3, 0)])
def test_a_number_of_three_types(x, counts, total, n):
    for _ in range(n):
        total = x[1] + 0
    for _ in range(n):
        total = total + counts[n] * 3
    return x + total.real


def power(x, n):
    return 1 if n == 0 else x * power(x, n - 1)


def is_even(n):
    return n == 0 or is_odd(n - 1)


def is_odd(n):
    return n != 0 and is_even(n - 1)


def halve(x):
    return x if x.max() < 0.1 else halve(x / 2)


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def tree_sum(x):
    return x[0] if len(x) == 1 else tree_sum(x[: len(x) // 2]) + tree_sum(x[len(x) // 2 :])


def forever(x):
    return forever(x + 1)


@compiles(X, 4)
def test_recursion_of_known_depth(x, n):
    return power(x, n), is_even(n), tree_sum(x)


@pytest.mark.usefixtures("traces_only")
@pytest.mark.falls_back("the recursion is too deep to inline")
@matches(X, 200)
def test_deep_recursion(x, n):
    return power(x / 3, n), is_even(n)


@matches(X)
def test_recursion_that_depends_on_data(x):
    return halve(x * 2) + 1


@matches(22)
def test_branching_recursion(n):
    return fibonacci(n)


@pytest.mark.usefixtures("traces_only")
@pytest.mark.falls_back("the recursion is too deep to inline")
@matches(X)
def test_endless_recursion(x):
    try:
        return forever(x)
    except RecursionError:
        return None


@pytest.mark.exits("CPython runs the exception handler")
@compiles(M, 5, exits=True)
def test_an_error_in_the_middle_of_a_product(m, n):
    try:
        for i, j in np.ndindex(n, 3):
            m[i, j] += i - j
    except IndexError:
        return i, j


@pytest.mark.exits("an integer outgrows 64 bits")
@compiles(X, 30, exits=True)
def test_python_resumes_with_the_latest_state(x, n):
    state = {"big": 1, "x": x}
    for _ in range(n):
        state = {"big": state["big"] * 9, "x": state["x"] + 1}
    return state


@matches(X, 30)
def test_replaced_state_that_something_else_holds(x, n):
    state = first = [1, x]
    for _ in range(n):
        old, state = state, [state[0] + 9, state[1] + 1]
    return first, old, state


@compiles(X - 1)
def test_an_arm_that_returns_from_a_loop_or_raises(x):
    def root(a):
        if a > 0:
            r = a
            for _ in range(50):
                r = 0.5 * (r + a / r)
                if abs(r * r - a) < 1e-9:
                    return r
            raise RuntimeError("no convergence")
        return np.float64(0.0)

    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = root(x[i])
    return out


@compiles([], X, np.array([0, 3, 1]))
def test_extending_a_list_from_outside_with_checked_items(history, x, picks):
    history.extend(x[k] * 2 for k in picks)
    return len(history)
