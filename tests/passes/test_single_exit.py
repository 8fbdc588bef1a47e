"""A loop stays native when Python has to run on only some of its ways out."""

import numpy as np
import pytest
from kernels.harness import compare, noise

import tracejit
from tracejit.backend.emit import is_supported
from tracejit.frontend.model.profile import Profile
from tracejit.frontend.tracer import trace_call
from tracejit.ir.ops import Op
from tracejit.passes.partition import driver_nodes
from tracejit.passes.pipeline import optimise


def found(x, limit, log):
    for i in range(len(x)):
        if x[i] > limit:
            log.append(f"found at {i}")
            return i
    return -1


def converged(x, limit, log):
    for i in range(int(limit * 4)):
        y = 0.5 * (x + 2 / x)
        if np.abs(y - x).max() < 1e-9:
            log.append(f"converged after {i}")
            break
        x = y
    return x


def not_found(x, limit, log):
    for i in range(len(x)):
        if x[i] > limit:
            break
    else:
        log.append("none")
    return i


def shrinking(x, limit, log):
    for turn in range(3):
        x = x[x > 0.6 + 0.2 * turn]
        if len(x) < 40 * limit:
            return x[::-1], x * 2
    return np.sort(x), x


def many_ways(x, limit, log):
    total = 0.0
    for i in range(len(x)):
        for j in range(i):
            total += x[i] * x[j]
            if total > 9000 * limit:
                log.append(str(j))
                return total, x[j:i]
            if x[j] > 3 * limit:
                return np.sort(x[:i])
    log.append(str(i))
    return None


@pytest.mark.parametrize("function", [found, converged, not_found, shrinking, many_ways])
def test_each_way_out_gives_pythons_result(function):
    x = noise(150)
    compare(function, *[(x, limit, []) for limit in (0.3, 0.6, 1.4, 3.0)])
    trace = trace_call(function, (x, 1.0, []), {}, Profile())
    optimise(trace, is_supported)
    assert Op.LOOP not in [node.op for node in driver_nodes(trace.body)]


def test_an_array_leaves_as_itself():
    def last(a, b, count, log):
        for i in range(count):
            a, b = b, a
            if a[i] > 1.4:
                log.append(str(i))
                break
        return a

    jitted, a, b = tracejit.jit(last, hot=0, strict=True), noise(90), noise(90, seed=1)
    for count in (0, 1, 2, 90):
        assert jitted(a, b, count, []) is last(a, b, count, [])
    assert jitted.stats().trace_runs == 4


def test_a_native_loop_may_continue_a_python_one():
    def rows(table, seen):
        for row in table:
            for value in row:
                if value > 1.45:
                    break
            else:
                continue
            seen.append(str(value))

    assert compare(rows, (noise(30, 12), [])).kernels == 1
