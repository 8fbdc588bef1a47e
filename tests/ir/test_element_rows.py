"""The rows of the element ops agree with NumPy and with the backend."""

import itertools
import math

import numpy as np
import pytest

import tracejit
from tracejit.backend.elements import dispatch, floats, integers
from tracejit.backend.emit import arithmetic
from tracejit.float_errors import DIVIDE, INVALID, OVERFLOW
from tracejit.ir.elements import BY_LANE, ELEMENTS, FUNCTION, flags_of, identity
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Fn, Op
from tracejit.ir.values import Scalar

pytestmark = pytest.mark.no_jit_here("the table is compared with NumPy")

UFUNCS = [fn for fn in ELEMENTS if isinstance(fn, np.ufunc)]
EDGES = {
    "d": [0.0, -0.0, 0.5, 1.0, -1.0, 2.0, 1e-308, 1e308, -1e308, math.inf, -math.inf, math.nan],
    "l": [0, 1, -1, 2, 64, 2**63 - 1, -(2**63)],
    "L": [0, 1, 2, 64, 2**64 - 1],
    "?": [False, True],
}
EDGES["D"] = [complex(x, y) for x in EDGES["d"][::3] for y in (0.0, 1e308, math.inf, math.nan)]


def each(functions):
    return pytest.mark.parametrize("fn", functions, ids=lambda fn: getattr(fn, "__name__", fn))


def loops(fn):
    """The dtypes with edge values that the ufunc takes as they are."""
    return [code for code in EDGES if any(x.startswith(code * fn.nin + "->") for x in fn.types)]


def raised(fn, code, values):
    flags = []
    columns = np.array(list(itertools.product(values, repeat=fn.nin)), code).T
    with np.errstate(all="call", under="ignore", call=lambda _, flag: flags.append(flag)):
        fn(*columns)
    return np.bitwise_or.reduce([0, *flags]) & (DIVIDE | INVALID | OVERFLOW)


def test_the_rows_and_the_inlined_ops_agree():
    by_kind = (dispatch._ALWAYS, dispatch._WITH_FMA, dispatch._SCALAR)
    inlined = {Fn.CAST}.union(
        *(table for tables in by_kind for table in tables.values()),
        *(dispatch._STRUCTURAL, integers.COMPARISONS, integers.LOGICAL, floats.HALF),
        *(arithmetic._INDEX_OPS, BY_LANE),
    )
    assert inlined <= ELEMENTS.keys()
    # Accumulators do the searches, and only a driver has WITHIN.
    others = ELEMENTS.keys() - inlined - {Fn.ARGMIN, Fn.ARGMAX, Fn.WITHIN}
    assert others == {np.logaddexp2, np.nextafter, np.spacing}
    assert all(ELEMENTS[fn].speed is FUNCTION for fn in others)


def test_every_named_function_has_a_row_or_is_an_alias():
    assert set(Fn) - ELEMENTS.keys() == {Fn.RESHAPE, Fn.VIEW, Fn.FIELD}


@each(UFUNCS)
def test_numpy_raises_only_the_flags_of_the_row(fn):
    assert loops(fn)
    for code in loops(fn):
        values = [x for x in EDGES[code] if fn is not np.power or code != "l" or x >= 0]
        node = Node(Op.MAP, [np.dtype(code).type(0)] * fn.nin, fn)
        node.define(Scalar(np.dtype(code)))
        assert not raised(fn, code, values) & ~flags_of(node), code


@each([fn for fn in UFUNCS if ELEMENTS[fn].masks])
def test_an_op_under_a_mask_is_quiet_on_the_skipped_elements(fn):
    skipped = {"d": [math.nan], "D": [complex(math.nan, math.nan)]}
    for code in (x for x in loops(fn) if np.dtype(x).kind in ELEMENTS[fn].masks):
        assert not raised(fn, code, skipped.get(code, EDGES[code])), code


@each([fn for fn in UFUNCS if ELEMENTS[fn].identity is not None])
def test_an_identity_changes_nothing(fn):
    for code in set(loops(fn)) - {"D"}:
        values = np.array(EDGES[code], code)
        expected = values.astype(fn(values[:0], values[:0]).dtype)
        np.testing.assert_array_equal(fn(identity(fn, values.dtype), values), expected)


@each([fn for fn in UFUNCS if ELEMENTS[fn].derivative])
def test_a_derivative_has_a_rule_for_each_operand(fn):
    assert len(ELEMENTS[fn].derivative) == fn.nin
    assert not ELEMENTS[fn].is_step


@each([fn for fn in UFUNCS if ELEMENTS[fn].python])
def test_pythons_function_computes_the_same(fn):
    for x in (1.25, 2.75) if fn is np.arccosh else (0.25, 0.75):
        args = (x, -1.5)[: fn.nin]
        assert ELEMENTS[fn].python(*args) == pytest.approx(fn(*args).item())


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda z: z < z[::-1], [complex(math.nan, 0), 1, 2]),
        (lambda n: np.reciprocal(n), [0, 1, 2]),
    ],
    ids=["complex ordering", "integer reciprocal"],
)
def test_a_kernel_warns_of_a_flag_that_only_one_kind_of_operand_raises(function, values):
    def messages(call):
        with pytest.warns(RuntimeWarning) as caught:
            call(np.array(values))
        return [str(warning.message) for warning in caught]

    jitted = tracejit.jit(function, hot=0, strict=True)
    assert messages(jitted) == messages(function)
    jitted(np.array(values)[1:])
    assert jitted.stats().kernels
