"""Shuffles and samples in a loop stay native, and leave the streams as NumPy does."""

import numpy as np
import pytest
from numpy.random import MT19937, PCG64, Generator, RandomState

from kernels.harness import assert_same, noise
from kernels.test_draws import agree, is_one_kernel, outcome
from tracejit.numpy_internals import LINALG

CALLS = [
    "rng.permutation(i)", "rng.permutation(row)", "rng.permutation(grid)",
    "rng.permutation(row[::-2])",
    "rng.permutation([1, 5, i])", "rng.shuffle(row) or row", "rng.shuffle(grid.T) or grid",
    "rng.choice(i + 1, 4)", "rng.choice(row, size=(2, i))", "rng.choice(row, 7, replace=False)",
    "rng.choice(9, 9, False)", "rng.choice(row, 3, p=abs(row) / np.cumsum(abs(row))[-1])",
    "rng.choice([2, 4], (3,), True, [0.0, 1.0])",
]  # fmt: skip
OF_GENERATORS = ["rng.choice(grid, 2)", "rng.choice(2**40, 2000, replace=False)"]
NORMALS = [
    "rng.multivariate_normal(row[:2], [[2, 0.3], [0.3, i + 1]])",
    "rng.multivariate_normal([0, 1, 2], np.eye(3) + 1, size=(2, 4))",
    "rng.multivariate_normal(mean=row[:2], cov=np.ones((2, 2)), size=i)",
]


def looping(*calls):
    """The loop logs a few elements of each result, since it cannot append an array natively."""
    lines = ["def f(rng, row, grid, log):", " for i in range(len(log)):"]
    for k, call in enumerate(calls):
        lines += [
            f"  x{k} = {call}",
            f"  flat = x{k}.ravel()[:9]",
            f"  log[i, {k}, :len(flat)] = flat",
        ]
    exec(
        "\n".join([*lines, f" return {', '.join(f'x{k}' for k in range(len(calls)))}"]),
        scope := {"np": np},
    )
    return scope["f"]


def arguments(rng, count=1):
    return rng, noise(40), noise(15).reshape(5, 3), np.zeros((6, count, 9))


@pytest.mark.parametrize("cls", [Generator, pytest.param(RandomState, marks=pytest.mark.slow)])
def test_each_draw_gives_numpys_array(cls):
    calls = CALLS + OF_GENERATORS * (cls is Generator) + NORMALS * bool(LINALG["svd_f"])
    function = looping(*calls)
    jitted = agree(function, *arguments(cls(PCG64(1)), len(calls)))
    args = arguments(cls(MT19937(2)), len(calls))
    assert_same(outcome(function, args), outcome(jitted, args))
    assert (jitted.stats().trace_runs, jitted.stats().exits) == (2, 0)
    (kernel,) = jitted.explain(*args).kernels
    assert kernel.loops.count("draw.") == len(calls)


@pytest.mark.exits("NumPy raises or warns")
@pytest.mark.filterwarnings("ignore:covariance is not")
@pytest.mark.parametrize(
    "call",
    [
        "rng.choice(3 - i, 2)",
        "rng.choice(row[:2], 3, p=[0.5, 0.5 + i / 9])",
        *["rng.multivariate_normal([0, 0], [[1, i], [i, 1]])"] * bool(LINALG["svd_f"]),
    ],
)
def test_a_bad_argument_is_found_before_the_draw(call):
    agree(looping(call), *arguments(Generator(PCG64(1))))


@pytest.mark.parametrize(
    "call",
    [
        "rng.choice(20_000, 500, replace=False)",
        "rng.choice(4, 2, False, [0.1, 0.2, 0.3, 0.4])",
        "rng.permutation(grid, axis=1)",
        "rng.permutation(np.int8(5))",
    ],
)
def test_other_algorithms_are_left_to_numpy(call):
    args = arguments(Generator(PCG64(1)))
    assert not is_one_kernel(agree(looping(call), *args), *args)
