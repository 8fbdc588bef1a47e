"""Reusing and freeing temporaries."""

import numpy as np
import pytest
from kernels.harness import nodes, noise

from lowering.harness import checked
from tracejit.ir.ops import Op


def in_step(a):
    return np.maximum(a @ a, 0)


def across(a):
    product = a @ a
    return product + product.T


def both(a):
    product = a @ a
    return product + product.T, product


@pytest.mark.parametrize(("function", "allocations"), [(in_step, 1), (across, 2), (both, 2)])
def test_a_result_overwrites_only_a_dead_temporary_that_it_reads_in_step(function, allocations):
    assert len(nodes(checked(function, noise(40, 40)), Op.ALLOC)) == allocations


def test_a_temporary_is_freed_after_its_last_use_unless_it_is_returned():
    def frees(a):
        return across(a) @ a

    def keeps(a):
        total, product = both(a)
        return total @ a, product

    assert [len(nodes(checked(f, noise(40, 40)), Op.FREE)) for f in (frees, keeps)] == [1, 0]
