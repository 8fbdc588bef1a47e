"""A patched function changes what the user's code calls, and nothing that the compiler does."""

import bisect
import copy
import heapq
import math
import operator
import random
from unittest import mock

import numpy as np
import pytest
from compiler_faults import no_compiler_faults
from frontend.differential import X, plain
from scripts import python, write_script

import tracejit

USES = {
    "numpy.sqrt": lambda x: np.sqrt(x[0]) + (x**0.5)[1] + x.std(),
    "numpy.add": lambda x: np.add(x[0], 1) + (x + x).sum(),
    "numpy.less": lambda x: np.less(x[0], 1) + sum(v for v in x[1:] if v < 2),
    "numpy.float64": lambda x: np.float64(x[0]) + x.mean(),
    "numpy.max": lambda x: np.max(x) + np.ptp(x),
    "numpy.empty": lambda x: np.empty(0, int) is None or (x * 2)[0],
    "numpy.linalg.norm": lambda x: np.linalg.norm(x) + (x @ x),
    "numpy.random.random": lambda x: x[0] + np.random.random(),
    "numpy.random.default_rng": lambda x: x[0] + (np.random.default_rng(0) == 42.0),
    "math.sqrt": lambda x: math.sqrt(x[0]),
    "math.isfinite": lambda x: math.isfinite(x[0]) + sum([float(x[0]), 0.1]),
    "random.random": lambda x: x[0] + random.random(),
    "random.uniform": lambda x: sum(random.uniform(0, v) for v in (1.0, 2.0)) + x[0],
    "operator.neg": lambda x: operator.neg(x[0]) + (-x)[1],
    "heapq.heappop": lambda x: x[0] * heapq.heappop([3.0]),
    "bisect.bisect_left": lambda x: x[0] * bisect.bisect_left([1.0, 2.0], 1.5),
    "copy.copy": lambda x: copy.copy(x[0]),
    "builtins.round": lambda x: round(x[1]),
    "builtins.abs": lambda x: abs(x[0]) + np.abs(x)[1],
    "builtins.pow": lambda x: pow(x[1], 2),
}


def outcome(function):
    np.random.seed(0)
    random.seed(0)
    return plain(function(X))


@pytest.mark.parametrize("name", USES)
def test_a_patch_is_seen_and_so_is_its_end(name):
    use = USES[name]
    jitted = tracejit.jit(use, hot=0)
    with no_compiler_faults():
        assert outcome(jitted) == outcome(use)
        with mock.patch(name, return_value=42.0) as stand_in:
            expected, calls = outcome(use), stand_in.call_count
            assert outcome(jitted) == expected
        # Like any library written in Python, tracejit itself calls the builtins.
        assert stand_in.call_count == 2 * calls or name.startswith("builtins.")
        before = jitted.stats().trace_runs
        assert outcome(jitted) == outcome(use)
    assert jitted.stats().trace_runs == before + 1


@pytest.mark.no_jit_here("it runs in child processes")
def test_patches_made_before_the_compiler_is_imported_do_not_reach_it(tmp_path):
    source = """
        import math, random
        from unittest import mock
        import numpy as np
        import tracejit

        def f(x):
            return np.tan(x)[0], np.cos(x)[0], np.sqrt(x[0]), x.std(), math.exp(x[0])

        jitted, x = tracejit.jit(f, hot=0), np.linspace(0.5, 3.0, 6)
        with (
            mock.patch("numpy.cos", np.tan), mock.patch("numpy.sqrt", return_value=4.0),
            mock.patch("math.exp", math.log), mock.patch("random.random"),
            mock.patch("numpy.random.default_rng"),
        ):
            results = [f(x), jitted(x)]
        np.testing.assert_allclose(*results)
        np.testing.assert_allclose(f(x), jitted(x))
        print(jitted.stats().trace_runs)
    """
    done = python(write_script(tmp_path, source), TRACEJIT_CACHE_DIR=str(tmp_path / "cache"))
    assert (done.stdout, done.stderr) == ("2\n", "")
