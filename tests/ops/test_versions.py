"""Where versions of Python or NumPy differ, the installed ones decide."""

import functools
import itertools
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from ops.comparison import faults, operands, outcome

import tracejit


def _assert_alike(function, calls):
    """The results have the same text, so signs of zeros and last bits count."""
    jitted = tracejit.jit(function, hot=0)
    for args in calls:
        values = dict(enumerate(args))
        assert repr(outcome(jitted, values)) == repr(outcome(function, values)), args
    return jitted.stats()


@pytest.mark.parametrize("kind", [float, int])
def test_real_and_complex_operands_in_a_kernel(kind):
    def mixed(x, z):
        results = (z,) * 8
        for _ in range(2):
            results = x + z, z + x, x - z, z - x, x * z, z * x, x / z, z / (x or 2.0)
        return results

    parts = [0.0, -0.0, 0.3, -7.1]
    numbers = [complex(a, b) for a, b in itertools.product(parts, parts) if a or b]
    stats = _assert_alike(mixed, itertools.product(map(kind, parts), numbers))
    assert stats.kernels
    assert not stats.exits


SUMS = [
    "1e16, x, -1e16", "1e16, n, n, -1e16", "n, 1e16, x, -1e16, True", "1e16, x, f, x, -1e16",
    "1e16, x, a, -1e16", "z, 1e16, x, -1e16", "1e16j, z, n, -1e16j", "1e16, x, z, x, -1e16",
    "1e16 + z, f, -1e16", "z, 1e16, x, np.float32(x), x, -1e16", "-0.0 * x, -0.0",
]  # fmt: skip
#: Each has a function of its own, because after an exit CPython would redo the other sums.
VAST = ["1e308, 1e308 * x, x", "2**70, x, -(2.0**70)", "1e16, x, 2**70, -(2**70), x, x, x, -1e16"]


@pytest.mark.parametrize("start", ["0", "-0.0", "True", "0j"])
def test_sum_compensates_where_python_does(start):
    def stats_of(group):
        sums = ", ".join(f"sum([{items}], {start})" for items in group)
        function = eval(f"lambda x, n, z, f, a: [{sums}]", {"np": np})
        return _assert_alike(function, [(1.0, 1, 1 + 1j, np.float64(1), np.ones(1))])

    stats = stats_of(SUMS)
    assert (stats.trace_runs, stats.exits) == (1, 0)
    assert all(stats_of([items]).trace_runs for items in VAST)


@pytest.mark.parametrize("kind", [float, complex, np.float64])
def test_a_long_sum_is_one_kernel(kind):
    def total(a):
        return sum(kind(x) for x in a)

    terms = np.array([1e16, *np.linspace(0, 1, 50), -1e16])
    stats = _assert_alike(total, [(terms * (1 + 1j) if kind is complex else terms,)])
    assert (stats.kernels, stats.exits, stats.breaks) == (1, 0, 0)


def test_inverting_a_bool_warns_at_each_call_if_python_does():
    assert _assert_alike(lambda x, flag: (~(x > 0), ~flag), [(0.5, True)] * 2).trace_runs == 2
    assert _assert_alike(lambda flag: ~flag, [(True,)] * 2).trace_runs == 2


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_extremes_of_zeros_have_the_sign_that_numpy_gives_on_this_cpu(dtype):
    def signs(a):
        pairs = (a, -a), (a, 0.0), (-0.0, a), (a[0], -a[0])
        return [np.signbit(fn(*pair)) for fn in (np.maximum, np.minimum) for pair in pairs]

    assert _assert_alike(signs, [(np.array([0.0, -0.0, 1, np.nan] * 5, dtype),)]).kernels


def test_counts_have_numpys_type():
    sources = [
        "np.count_nonzero(v)", "v / np.count_nonzero(v)", "np.count_nonzero(m, keepdims=True)",
        "np.count_nonzero(v, 0)", "np.mean(v, where=mask)", "np.nanvar(v)",
    ]  # fmt: skip
    assert faults(sources, functools.partial(operands, "float32")) == []


@pytest.mark.parametrize(
    "source",
    ["np.clip(v, -n, 5)", "v.clip(1, 300)", "v.clip(-1)", "v.clip()", "np.clip(v, max=n)"],
)
def test_clip_takes_the_bounds_that_numpy_takes(source, request):
    is_accepted = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
    if not is_accepted:
        request.applymarker(pytest.mark.any_path("this NumPy raises"))
    assert faults([source], functools.partial(operands, "uint8"), lowered=is_accepted) == []


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_search_of_unsorted_data_takes_numpys_steps(side):
    rng, choices = np.random.default_rng(0), [np.nan, *range(8)]
    calls = [(rng.choice(choices, size), rng.choice(choices)) for size in [*range(2, 70), 1, 0] * 3]
    stats = _assert_alike(lambda a, key: np.searchsorted(a, key, side), calls)
    assert (stats.trace_runs, stats.exits) == (len(calls), 0)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="filters are global")
@pytest.mark.no_jit_here("it runs in a child process")
def test_an_error_filter_in_a_context_variable_is_seen():
    program = """
        import warnings
        import numpy as np, pytest, tracejit

        @tracejit.jit(hot=0)
        def fill(x, out):
            for i in range(len(x)):
                out[i] = 1.0 / x[i]

        fill(np.ones(4), np.zeros(4))
        assert fill.stats().trace_runs == 1
        with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
            fill(np.array([1.0, 2, 0, 4]), out := np.zeros(4))
        assert out.tolist() == [1, 0.5, 0, 0]
    """
    command = [sys.executable, "-X", "context_aware_warnings=1", "-c", textwrap.dedent(program)]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})
