import numpy as np
import pytest
from native_code import compiled, define
from numpy.linalg import _umath_linalg

from tracejit.backend.abi.ufunc_loops import call_loop, loop_symbol
from tracejit.float_errors import DIVIDE, INVALID, OVERFLOW

pytestmark = pytest.mark.no_jit_here("unit tests of calls to NumPy's loops")

F8 = np.dtype("f8")


def run(ufunc, arrays, dimensions, steps, earlier=0):
    """Call the loop twice over, and return the flags."""
    fn = define("i32", *["ptr"] * len(arrays))
    symbol = loop_symbol(ufunc, tuple(array.dtype for array in arrays))
    sizes, strides = ([fn.const("i64", n) for n in numbers] for numbers in (dimensions, steps))
    fn.call("tj_take_flags", "i32")
    fn.call("tj_raise_flags", "void", fn.const("i32", earlier))
    with fn.count(fn.const("i64", 0), fn.const("i64", 2)):
        call_loop(fn, symbol, fn.parameters, sizes, strides)
    fn.ret(fn.call("tj_take_flags", "i32"))
    return compiled(fn)(*(array.ctypes.data for array in arrays))


def check_elementwise(ufunc, dtype):
    inputs = [np.linspace(1, 9, 37).astype(dtype)] * ufunc.nin
    expected = ufunc(*inputs)
    arrays = [*inputs, np.zeros_like(expected)]
    run(ufunc, arrays, [37], [array.itemsize for array in arrays])
    assert arrays[-1].tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("ufunc", "dtype"),
    [(np.exp, "d"), (np.tanh, "f"), (np.sin, "e"), (np.power, "D"), (np.gcd, "q"), (np.less, "l")],
)
def test_loops_give_numpys_bits(ufunc, dtype):
    check_elementwise(ufunc, dtype)


def test_third_party_loops_and_shared_names():
    special = pytest.importorskip("scipy.special")
    assert special.expm1.__name__ == np.expm1.__name__
    assert loop_symbol(special.expm1, (F8, F8)) != loop_symbol(np.expm1, (F8, F8))
    for ufunc in special.erf, special.expm1, special.ndtri_exp, np.expm1:
        check_elementwise(ufunc, "d")


def test_generalised_ufuncs():
    a, out = np.random.default_rng(0).random((4, 4)), np.empty((4, 4))
    run(np.matmul, [a, a, out], [1, 4, 4, 4], [0, 0, 0, *a.strides * 3])
    np.testing.assert_array_equal(out, a @ a)
    run(_umath_linalg.inv, [a, out], [1, 4], [0, 0, *a.strides * 2])
    np.testing.assert_array_equal(out, np.linalg.inv(a))
    run(_umath_linalg.solve1, [a, a[0], out[0]], [1, 4], [0, 0, 0, *a.strides, 8, 8])
    np.testing.assert_array_equal(out[0], np.linalg.solve(a, a[0]))
    run(_umath_linalg.det, [a, out], [1, 4], [0, 0, *a.strides])
    assert out[0, 0] == np.linalg.det(a)
    assert run(_umath_linalg.inv, [a * 0, out], [1, 4], [0, 0, *a.strides * 2]) == INVALID


def test_earlier_flags_survive_a_loop_that_clears_them():
    x = np.ones(3)
    assert run(np.maximum, [x, x, x], [3], [8, 8, 8], earlier=OVERFLOW) == OVERFLOW
    assert run(np.log, [x * 0, x], [3], [8, 8], earlier=INVALID) == INVALID | DIVIDE


def test_flags_raised_through_libm_are_seen():
    lowest, out = np.array([-(2**63)]), np.array([0])
    assert run(np.floor_divide, [lowest, np.array([-1]), out], [1], [8, 8, 8]) == OVERFLOW


def test_long_shares_a_loop_with_the_other_integer_of_its_size():
    twin = np.dtype("q" if np.dtype("l").itemsize == 8 else "i")
    assert loop_symbol(np.add, (np.dtype("l"),) * 3) == loop_symbol(np.add, (twin,) * 3)


@pytest.mark.parametrize(
    ("ufunc", "dtypes"),
    [
        (np.exp, ["i8", "i8"]),
        (np.exp, ["f8"]),
        (np.exp, [F8.newbyteorder(), "f8"]),
        (np.add, ["O", "O", "O"]),
        (np.frompyfunc(abs, 1, 1), ["f8", "f8"]),
        (np.strings.str_len, ["i8", "i8"]),
        (np.sum, ["f8", "f8"]),
    ],
)
def test_no_loop(ufunc, dtypes):
    assert loop_symbol(ufunc, tuple(map(np.dtype, dtypes))) is None
