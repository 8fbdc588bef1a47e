"""Running a function both ways, and looking at the loops that it becomes."""

import copy

import numpy as np
from marks import noise as noise

import tracejit
from tracejit.backend import machine
from tracejit.backend.emit import is_supported
from tracejit.frontend.model.profile import Profile
from tracejit.frontend.tracer import trace_call
from tracejit.ir.nodes import walk
from tracejit.ir.ops import Op
from tracejit.lowering.lower import lower
from tracejit.passes.pipeline import optimise


def assert_same(want, got, rtol=0.0):
    assert type(got) is type(want)
    if isinstance(want, tuple | list):
        assert len(got) == len(want)
        for left, right in zip(want, got, strict=True):
            assert_same(left, right, rtol)
    elif isinstance(want, np.ndarray | np.generic) and rtol and want.dtype.kind in "fc":
        np.testing.assert_allclose(got, want, rtol=rtol, strict=True)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def compare(function, *calls, rtol=0.0, **options):
    """Each call gives NumPy's result and leaves its arguments as NumPy does, all compiled."""
    jitted = tracejit.jit(function, hot=0, strict=True, **options)
    for args in calls:
        plain, compiled = copy.deepcopy(args), copy.deepcopy(args)
        assert_same((function(*plain), plain), (jitted(*compiled), compiled), rtol)
    stats = jitted.stats()
    assert (stats.trace_runs, stats.plain_calls, stats.exits) == (len(calls), 0, 0)
    assert stats.kernels
    return stats


def lowered(function, *args, vector_bytes=None, cores=1):
    """The one kernel that the function becomes."""
    trace = trace_call(function, args, {}, Profile())
    (kernel,) = optimise(trace, is_supported).kernels
    return lower(kernel, vector_bytes or machine.vector_bytes(), cores=cores)


def nodes(kernel, op):
    return [node for node in walk(kernel.body) if node.op is op]


def loops(kernel, attribute):
    return [node for node in nodes(kernel, Op.LOOP) if node.attrs.get(attribute)]


def matrices(kernel):
    """How many arrays of two or more long axes it allocates."""
    shapes = [node.result.type.shape for node in nodes(kernel, Op.ALLOC)]
    long = [
        [n for n in shape if not isinstance(n, int) and n.atom and n.atom.is_size]
        for shape in shapes
    ]
    return sum(len(sizes) > 1 for sizes in long)
