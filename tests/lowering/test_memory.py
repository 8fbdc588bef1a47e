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


def by_row_and_column(a):
    a -= a[:, 3, None] * a[5]


def by_corner(a):
    a /= a[:1, :1] + 2


def by_diagonal_under_a_mask(a):
    np.add(a, a.diagonal()[:, None], out=a, where=a[0] > a[1])


def by_transpose_too(a):
    a[:] = a.T - a[0]


@pytest.mark.parametrize(
    ("function", "matrices"),
    [(by_row_and_column, 0), (by_corner, 0), (by_diagonal_under_a_mask, 0), (by_transpose_too, 1)],
)
def test_an_update_from_a_broadcast_part_of_its_target_copies_only_that(function, matrices):
    made = [x.result.type.shape for x in nodes(checked(function, noise(40, 40)), Op.ALLOC)]
    assert sum(len(shape) == 2 and 1 not in shape for shape in made) == matrices


@pytest.mark.parametrize(("rows", "copies"), [(40, 1), (3, 0)])
def test_a_strided_vector_is_packed_for_a_product_with_many_rows(rows, copies):
    kernel = checked(lambda a, b: a @ b[:, 1], noise(rows, 40), noise(40, 40), rtol=1e-10)
    assert len(nodes(kernel, Op.ALLOC)) == 1 + copies
