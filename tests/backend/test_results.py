"""A result of middling size takes a spare block, and behaves as any ndarray does."""

import pickle
import sys
import tracemalloc

import numpy as np
import pytest
from native_code import run_python
from numpy._core.multiarray import get_handler_name

import tracejit

SIZE = 40_000


@pytest.fixture(scope="module")
def doubled():
    jitted = tracejit.jit(lambda a: a * 2, hot=0, strict=True)
    jitted(np.ones(SIZE))
    return jitted


def test_a_result_reuses_the_memory_of_one_that_has_gone(doubled):
    a = np.arange(float(SIZE))
    first, second = doubled(a), doubled(a + 1)
    address, view = first.ctypes.data, first[1:]
    assert address % 64 == 0 and get_handler_name(first) == "tracejit"
    assert (first.flags.num, first.base, sys.getsizeof(first)) == (
        a.flags.num,
        None,
        sys.getsizeof(a),
    )
    del first
    assert doubled(a + 2).ctypes.data != address and (view == a[1:] * 2).all()
    del view
    assert doubled(a).ctypes.data == address and (second == a * 2 + 2).all()


def test_numpy_can_resize_sort_and_restore_it(doubled):
    a = np.arange(float(SIZE))[::-1].copy()
    want, got = a * 2, doubled(a)
    for x in want, got:
        x.resize(3 * SIZE, refcheck=False)
        x[::2].sort()
        x.resize(SIZE // 2, refcheck=False)
    np.testing.assert_array_equal(got, want)
    got.__setstate__(pickle.loads(pickle.dumps(a.__reduce__()[2])))
    np.testing.assert_array_equal(got, a)


def test_numpy_allocates_other_sizes_and_what_tracemalloc_is_to_see(doubled):
    usual = get_handler_name()
    assert [get_handler_name(doubled(np.ones(n))) for n in (100, 3 << 20)] == [usual] * 2
    tracemalloc.start()
    try:
        assert get_handler_name(doubled(np.ones(SIZE))) == usual
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.no_jit_here("runs in a child")
def test_a_result_may_outlive_tracejit_and_a_user_s_handler_is_kept():
    run_python("""
        import builtins, ctypes, numpy as np, tracejit
        from numpy._core.multiarray import get_handler_name
        from tracejit.numpy_internals import api_table
        doubled = tracejit.jit(lambda a: a * 2, hot=0, strict=True)
        builtins.kept = np.kept = doubled(np.ones(40_000))
        assert get_handler_name(np.kept) == "tracejit"

        api, swap = ctypes.pythonapi, ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)
        api.PyCapsule_GetPointer.restype = ctypes.c_void_p
        api.PyCapsule_New.restype = ctypes.py_object
        default = ctypes.c_void_p.from_address(api_table()[306])
        handler = ctypes.c_void_p(api.PyCapsule_GetPointer(default, name := b"mem_handler"))
        swap(api_table()[304])(api.PyCapsule_New(handler, name, None))
        assert get_handler_name(doubled(np.ones(40_000))) == "default_allocator"
    """)
