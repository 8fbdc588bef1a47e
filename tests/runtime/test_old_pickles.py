"""What version 0.1.0 pickled still opens and works. The files in `pickles/` were made by it."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

import tracejit
from tracejit.runtime.options import Options
from tracejit.runtime.wrapper import dispatcher_of

PICKLES = Path(__file__).with_name("pickles")
X = np.arange(3.0)


def load(name):
    return pickle.loads((PICKLES / name).read_bytes())


@pytest.mark.no_jit_here("a variable alone, with no function")
def test_a_variable():
    v = load("0.1.0.pickle")["variable"]
    assert (type(v), v.dtype, v.name) == (tracejit.Variable, np.float32, "weights")
    assert v.assign_add(1).tolist() == [2, 3]
    assert v.assign([1, 2, 3]).shape == (3,)


def test_a_jitted_function_and_a_gradient():
    found = load("0.1.0.pickle")
    options = Options(hot=3, fastmath=True, threads=2, cache=False)
    assert dispatcher_of(found["jitted"]).options == found["dispatcher"].options == options
    assert found["jitted"](X, [1.0, 2.0]).tolist() == [1, 3, 5]
    assert found["jitted"].stats().calls == 1
    assert found["gradient"](X).tolist() == [1, 1, 1]
    for _ in range(3):
        assert found["jitted"](X, [1.0, 2.0]).tolist() == [1, 3, 5]
    assert found["jitted"].stats().compiled_calls == 1


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="cloudpickle stores bytecode")
def test_a_jitted_function_that_was_sent_by_value():
    """It brings the wrapper of its own version, which calls today's dispatcher."""
    pytest.importorskip("cloudpickle")
    triple = load("0.1.0-cpython311.cloudpickle")
    assert triple(X).tolist() == triple(X).tolist() == [0, 3, 6]
    assert triple.stats().compiled_calls == 2
