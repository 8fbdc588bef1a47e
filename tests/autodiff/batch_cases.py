"""Functions to map over a batch: each with its `in_axes`, and its arguments for 9 examples."""

import numpy as np

CASES = {}
_RNG = np.random.default_rng(0)


def copies(args):
    return [x.copy() if isinstance(x, np.ndarray) else x for x in args]


def looped(f, in_axes):
    """What `vmap` stands for, with an int or None for each argument and one result."""

    def call(*args):
        rows = [
            x if k is None else np.moveaxis(x, k, 0) for x, k in zip(args, in_axes, strict=True)
        ]
        pairs = list(zip(rows, in_axes, strict=True))
        count = next(len(x) for x, k in pairs if k is not None)
        examples = ([x if k is None else x[i] for x, k in pairs] for i in range(count))
        return np.stack([np.array(f(*example)) for example in examples])

    return call


def case(in_axes, *shapes):
    """A shape stands for a random array, and anything else for itself."""

    def register(f):
        args = [_RNG.uniform(0.1, 1, x) if type(x) is tuple else x for x in shapes]
        CASES[f.__name__] = f, in_axes, args
        return f

    return register


@case((0,), (9,))
def newton(a):
    x, steps = 1.0, 0
    while abs(x * x - a) > 1e-12:
        x, steps = 0.5 * (x + a / x), steps + 1
    return x * steps


@case((0, None), (9,), 0.5)
def number_of_either_type(x, limit):
    return x * x if x > limit else 0


@case((0, None, None), (9, 4), (2,), 12)
def runge_kutta(p, start, steps):
    def slope(y):
        return np.array([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])

    y, path = start.copy(), np.zeros((steps, 2))
    for k in range(steps):
        y = y + 0.1 * slope(y + 0.05 * slope(y))
        path[k] = y
    return path


@case((0,), (9, 3))
def bounce(v):
    x = np.zeros(3)
    while x @ x < 4:
        x += 0.3 * v
        for j in range(3):
            if x[j] > 1:
                x[j] *= 1.1
    return x


@case((0,), (9, 3))
def indexed_by_data(x):
    counts = np.zeros(4)
    for k in range(12):
        counts[int(x[k % 3] * 4)] += x[0]
    return counts.max() * x


@case((1, None), (40, 9), 3)
def stores_to_its_argument(u, steps):
    for _ in range(steps):
        u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return (u * u).sum()


@case((None, None, 0), (70, 64), (5, 70), (9, 64))
def network(w1, w2, x):
    scores = w2 @ np.tanh(w1 @ x / 64)
    return np.exp(scores / 9 - (scores / 9).max()).mean()


@case((None, 0, 0), (70, 64), (9, 64), np.arange(9) * 7)
def product_between_loops(w, x, label):
    while x.sum() > 20:
        x = 0.9 * x
    h = w @ x
    return h[label] if h[0] > h[1] else -h[label + 1]


@case((None, 0), (64, 64), (9, 3, 64))
def recurrent(w, inputs):
    h, total = np.zeros(64), 0.0
    for x in inputs:
        h = np.tanh(h @ w / 64 + x)
        total += h[0]
    return h * total


@case((0, None, 0), (9, 10, 10), (10, 10), (9, 10))
def matrices(a, shared, b):
    regular = shared + 5 * np.eye(10)
    both = a @ shared + shared @ a + a @ a.T
    return (
        np.linalg.solve(regular, b)
        + np.linalg.solve(regular, both)[0]
        + np.linalg.inv(a + regular)[1]
    )


@case((0, None, 0), (9, 40), (50,), _RNG.integers(40, size=(9, 40)))
def gathers_and_scatters(x, table, picks):
    y = np.zeros(40)
    np.add.at(y, picks, x[picks] * table[picks])
    y[x > 0.5] = 1.0
    y[3] = x.reshape(5, 8).sum(0)[2]
    return y[::-1]


@case((0,), (9, 7))
def sizes_are_computed(x):
    return np.concatenate([x[: len(x) // 2], x[1::3]])


@case((0, 2), (9, 2, 3), (3, 2, 9))
def swaps_buffers(a, b):
    a, b = a.copy(), b.T.copy()
    for _ in range(5):
        b[:] = np.sin(a) + b.ravel()[4]
        a, b = b, a
    return a.T


@case((None, 0), (70, 64), (9, 64))
def loop_with_shared_state(w, x):
    h, clock = w @ x, np.zeros(70)
    for _ in range(3):
        clock += 0.1
        h = np.sin(h / 9 + clock)
    return h * clock


@case((1, None), (40, 9), (2, 2))
def filter_along_a_column(readings, motion):
    mean, spread = np.zeros(2), np.eye(2)
    for reading in readings:
        spread = 0.5 * motion @ spread @ motion.T + np.eye(2)
        mean = mean + spread[:, 0] / (spread[0, 0] + 1) * (reading - mean[0])
    return mean


@case((0, None), (9, 64), (70, 64))
def library_calls(x, w):
    spectrum = abs(np.fft.rfft(w @ x / 64))
    return np.sort(spectrum)[-3:] * np.median(x) + np.linalg.eigvalsh(x[:9].reshape(3, 3))
