"""A library call on a large array is shared among threads, if its rows are independent."""

import numpy as np
import pytest
from kernels.harness import noise

from passes.harness import around
from tracejit.ir.nodes import walk
from tracejit.runtime.shared_calls import Shared


def shared_calls(body):
    return sum(isinstance(x, Shared) for node in walk(body) for x in node.inputs)


def sort_rows(x):
    return np.sort(x * 2, axis=-1)


def test_the_rows_of_a_large_matrix_are_sorted_on_threads():
    calls = around("library_threads", shared_calls, sort_rows, (noise(512, 256),), threads=2)
    assert calls == (0, 1)


@pytest.mark.parametrize(("shape", "threads"), [((8, 8), 2), ((1 << 17,), 2), ((512, 256), 1)])
def test_a_small_array_a_vector_or_one_thread_holds_it_back(shape, threads):
    calls = around("library_threads", shared_calls, sort_rows, (noise(*shape),), threads=threads)
    assert calls == (0, 0)
