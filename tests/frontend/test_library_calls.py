"""Only NumPy's own numeric functions are tried on stand-ins while tracing."""

import numpy as np

import tracejit


def test_a_helper_among_numpys_tests_is_called_once():
    module = {"__name__": "numpy.lib.tests.test_example", "seen": []}
    exec(compile("def helper(x): seen.append(x.tolist())", "test_example.py", "exec"), module)
    helper = module["helper"]
    jitted = tracejit.jit(lambda x: helper(x + 1), hot=0)
    jitted(np.zeros(2))
    assert module["seen"] == [[1, 1]]
    assert jitted.stats().trace_runs == 1
