"""Gradients of whole programs, against finite differences of the plain function."""

import math

import numpy as np
import pytest
from autodiff.differences import check

RNG = np.random.default_rng(0)
X, M = RNG.uniform(0.2, 1.5, 7), RNG.uniform(0.2, 1.5, (5, 7))
SQUARE = RNG.uniform(0, 1, (4, 4)) + 3 * np.eye(4)
INDICES = np.array([3, 0, 3, -1, 5])
PROGRAMS = {}


def program(*args):
    def register(function):
        PROGRAMS[function.__name__] = function, args
        return function

    return register


@program(M, X, 0.7)
def broadcasting(m, x, s):
    return np.sum(np.tanh(m * x + s) * m[:, :1] / x[None, :])


@program(M)
def reductions(m):
    rows = m.max(axis=1).sum() + m.min() + np.prod(m, axis=0).sum()
    return rows + m.var(axis=0).mean() + (m / m.sum(1, keepdims=True)).std()


@program(np.array([[0.0, 2.0, 3.0], [0.0, 0.0, 1.0], [1.0, 2.0, 3.0]]))
def product_with_zeros(m):
    return np.prod(m, axis=1).sum()


@program(M, X, RNG.normal(size=(2, 7, 3)))
def products(m, x, stack):
    return np.sum(np.sin(m @ m.T)) + (m @ x) @ (m @ x) + np.sum((m @ stack) ** 2) + np.dot(x, x)


@program(M, X)
def einsum(m, x):
    return np.einsum("ij,kj,j->", m, m, x) + np.sum(np.einsum("ij,kj->ik", m, m) ** 2)


@program(SQUARE, X[:4], M[:4].copy())
def solve(a, b, c):
    return np.sum(np.linalg.solve(a, b) ** 2) + np.sum(np.linalg.solve(a, c) * c)


@program(SQUARE)
def factorisations(a):
    lower = np.linalg.cholesky(a)
    return np.sum(np.linalg.inv(a) * a) + np.linalg.det(a) + np.sum(np.sin(lower))


@program(M)
def views(m):
    flat = m.reshape(-1)
    return np.sum(m[1:, ::2] ** 2) + np.sum(flat[3:20] * m.T.ravel()[:17]) + m[2, 3] * m[::-1][0, 0]


@program(X)
def windows(x):
    return np.sum(np.sin(np.lib.stride_tricks.sliding_window_view(x, 3).sum(1)))


@program(M, X)
def joining(m, x):
    both = np.concatenate([m, x[None]])
    return np.sum(np.roll(both, 2, 1) * both) + np.stack([x, x * x]).prod() + np.trace(m)


@program(M, X)
def gathers_and_masks(m, x):
    return np.sum(m[:, INDICES] ** 2 * x[INDICES]) + np.sum(m[m > 0.8] ** 3)


@program(X)
def running_totals(x):
    return np.sum(np.cumsum(x) * np.cumprod(x)) + np.sum(np.diff(x) ** 2)


@program(X)
def stores(x):
    y = x * x
    y[1:] *= y[:-1]
    y[0] = y[3] * x[2]
    y[y > 1.0] = x[0]
    np.sin(y, out=y)
    x[2:4] = y[:2]
    return np.sum(x * y)


@program(X, X[:5] + 1)
def scatters(x, updates):
    y = x.copy()
    y[INDICES] = updates * y[INDICES]
    np.add.at(y, INDICES, updates**2)
    np.subtract.at(y, INDICES[:2], y[1])
    return np.sum(y**2 * x)


@program(M)
def store_through_reshape(m):
    y = np.exp(m)
    y.reshape(-1)[::3] *= m[0, 0]
    return np.sum(y * m)


@program(X, 0.3)
def branches(x, s):
    if x[0] > 0.5 and s < 1:
        y = x * s
    elif x[1] > 0.1:
        y = np.sin(x)
    else:
        return s * s
    if y.sum() > 0:
        y[2] *= y[1]
    return np.sum(y * y)


@program(0.4, 1.3)
def python_floats(a, b):
    return math.sin(a) * b / (a + 2) + max(a, b) ** 2 + abs(a - b) + math.sqrt(b) + a**b


@program(X)
def scalar_loop(x):
    total = 0
    for i in range(len(x)):
        if x[i] > 0.8:
            total += x[i] * total + 1
        else:
            total = total * x[i] - x[i - 1]
    return total


@program(X)
def recurrence_in_place(x):
    y = np.zeros(len(x))
    y[0] = x[0]
    for i in range(1, len(x)):
        y[i] = np.tanh(y[i - 1] * x[i]) + x[i]
    return np.sum(y * y)


@program(M)
def rows_in_place(m):
    for i in range(1, len(m)):
        m[i] = np.sin(m[i - 1]) * m[i]
    return m.sum()


@program(SQUARE)
def nested_loops(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = a[i, j] * a[j, j] / a[i, i]
            a[i, i] += a[i, j] ** 2
    return np.sum(a * a)


@program(X, 0.2, 11)
def heat(u, rate, steps):
    for _ in range(steps):
        u[1:-1] += rate * (u[:-2] - 2 * u[1:-1] + u[2:])
    return np.sum(u**2)


@program(X, X[::-1].copy(), 10)
def swapped_buffers(speed, u, steps):
    old, heard = np.zeros_like(u), np.zeros(steps)
    for step in range(steps):
        old[1:-1] = 2 * u[1:-1] - old[1:-1] + 0.1 * speed[1:-1] * (u[2:] - 2 * u[1:-1] + u[:-2])
        old, u = u, old
        heard[step] = u[3]
    return np.sum(heard**2) + np.sum(u * old)


@program(SQUARE / 4, M[:, :4].copy())
def recurrent(w, inputs):
    h = np.zeros(4)
    for x in inputs:
        h = np.tanh(w @ h + x)
    return h @ h


@program(X, 0.2, 0)
def no_iterations(u, rate, steps):
    for _ in range(steps - 1):
        u = u * rate
    return np.sum(u**2)


@program(X)
def until_converged(x):
    root = x.copy()
    while np.max(np.abs(root * root - x)) > 1e-13:
        root = 0.5 * (root + x / root)
    return root.sum()


@program(X)
def leaving_early(x):
    total = 1.0
    for value in x:
        if value < 0.3:
            continue
        total *= 1 + value
        if total > 5:
            total = total * total
            break
    for value in x:
        if value * total < 0:
            return total
        total += value
    return total * x[0]


@program(X, 0.5)
def closures(x, s):
    terms = [lambda v, k=k: np.sin(v * k + s) for k in (1, 2)]
    return sum(map(np.sum, [term(x) for term in terms])) + sum(v * s for v in x)


@program(np.array([-1.0, 4.0, 0.5]))
def unchosen_arm(x):
    with np.errstate(invalid="ignore"):
        return np.sum(np.where(x > 0, np.sqrt(x), x))


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    function, args = PROGRAMS[name]
    check(function, *args, strict=name != "unchosen_arm")
