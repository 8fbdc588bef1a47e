"""Partitioning gathers native nodes into kernels, and gives each its inputs and results."""

from kernels.harness import noise

from passes.harness import around, count
from tracejit.ir.kernels import driver_nodes
from tracejit.ir.nodes import walk
from tracejit.ir.ops import Op
from tracejit.ir.values import is_array


def kernels(function, *args):
    return around("partition", count(Op.KERNEL), function, args)


def test_a_run_of_array_operations_is_one_kernel():
    def f(x):
        return (x * 2 + 1).max()

    assert kernels(f, noise(50)) == (0, 1)


def test_a_side_effect_ends_a_kernel():
    def f(x, log):
        x *= 2
        log.append(repr(x))
        x += 1

    assert kernels(f, noise(50), []) == (0, 2)


def test_scalar_work_alone_gets_no_kernel():
    def f(x, log):
        log.append(repr(x[0] * 2))
        return x + 1

    assert kernels(f, noise(50), []) == (0, 1)


def test_a_kernel_returns_only_what_the_driver_needs():
    def f(x, y):
        t = x * 2
        return t + y[::-1], t.max()

    def arrays_in_and_results_out(body):
        found = [node for node in walk(body) if node.op is Op.KERNEL]
        return [(sum(map(is_array, x.inputs)), len(x.results)) for x in found]

    ends = around("connect", arrays_in_and_results_out, f, (noise(50), noise(50, seed=1)))
    assert ends == ([(0, 0)], [(2, 2)])


def test_a_view_leaves_the_driver_only_if_python_never_sees_it():
    def f(x):
        return x[1:] + x[:-1], x[::2]

    assert around("connect", count(Op.VIEW, driver_nodes), f, (noise(50),)) == (3, 1)
