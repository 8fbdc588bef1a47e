"""Every numeric ufunc and operator promotes, broadcasts and computes as NumPy's does."""

import functools

import numpy as np
import pytest
from ops.comparison import accepted, faults, operands

from tracejit.ops.lowerings import COMPOSITES

UFUNCS = sorted(
    {x for x in vars(np).values() if isinstance(x, np.ufunc) and not x.signature} - {np.isnat},
    key=lambda ufunc: ufunc.__name__,
)
#: These have two results and no lowering.
LIBRARY_CALLS = {np.frexp}
BINARY = ["+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "|", "^"]
COMPARISONS = ["<", "<=", ">", ">=", "==", "!="]
VARIANTS = [
    ("float64", "C"), ("float32", "F"), ("float16", "C"), ("complex128", "strided"),
    ("int64", "C"), ("uint8", "F"), ("bool", "C"),
]  # fmt: skip


@pytest.mark.parametrize(("dtype", "layout"), VARIANTS)
def test_ufuncs_on_edge_values(dtype, layout):
    make = functools.partial(operands, dtype, layout, edges=True)
    lowered = [x for x in UFUNCS if x not in LIBRARY_CALLS]
    if np.dtype(dtype).char not in "fd":
        lowered = [x for x in lowered if x not in COMPOSITES]
    calls = [f"np.{x.__name__}({', '.join(('m', 'v')[: x.nin])})" for x in lowered]
    assert faults(accepted(calls, make), make) == []


@pytest.mark.parametrize("dtype", ["float32", "complex64", "int8", "uint64", "bool"])
def test_operators_with_arrays_and_python_numbers(dtype):
    make = functools.partial(operands, dtype)
    pairs = [("v", "n"), ("x", "v"), ("v", "counts"), ("e", "n")]
    sources = [f"{a} {symbol} {b}" for symbol in BINARY + COMPARISONS for a, b in pairs]
    sources += ["-v", "+v", "~v", "abs(v)", "abs(e)"]
    sources += [f"c = v.copy(); c {symbol}= n; c" for symbol in BINARY]
    assert faults(accepted(sources, make), make) == []


def test_keywords():
    sources = [
        "c = m.copy(); np.add(m, v, out=c); c",
        "c = m.copy(); np.multiply(m, x, c); c",
        "c = m.copy(); np.divide(1, j, out=c, where=j > 0); c",
        "c = m.copy(); np.log(m, out=c, where=m > 0); c",
        "np.add(m, j, dtype=np.float32)",
        "c = v.copy(); np.sum(m, axis=0, out=c); c",
        "c = v.copy(); np.cumsum(c, out=c); c",
        "c = s.copy(); np.matmul(c, s, out=c); c",
    ]
    assert faults(sources, functools.partial(operands, "float64")) == []
