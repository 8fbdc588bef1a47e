"""What forms and rules share."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.ir import routines
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.values import Array, Scalar, is_array
from tracejit.ops.intrinsics import decline, fixed, numeric
from tracejit.ops.recorder import Recorder
from tracejit.ops.table import F, composite_by_name, intrinsic


def form(module: str, *paths: str) -> Callable[[F], F]:
    return composite_by_name(module, *paths, is_form=True)


def record_routine(
    rec: Recorder, name: str, kinds: Sequence[Array | Scalar], operands: Sequence[Any]
) -> Node:
    inputs = [routines.run, name, "".join(kind.dtype.char for kind in kinds), *operands]
    node = rec.emit(Op.PYTHON, inputs, py.Unpacked(py.CALL), effect=False, removable=True)
    node.why = f"{name} raised"
    for kind in kinds:
        node.define(kind)
    return node


@intrinsic
def routine(rec: Recorder, name: str, results: Any, *operands: Any) -> Any:
    """Call a routine, whose `results` are given as pairs of a dtype and a shape."""
    kinds = [
        Array.dense(np.dtype(dtype), [*map(rec.canonical, shape)])
        if shape
        else Scalar(np.dtype(dtype))
        for dtype, shape in results
    ]
    # The copies are known to share memory with nothing, which a result from Python is not.
    found = record_routine(rec, name, kinds, operands).results
    copies = [rec.map(x.type, Fn.CAST, [x]) if is_array(x) else x for x in found]
    return tuple(copies) if len(copies) > 1 else copies[0]


@intrinsic
def named_like(_: Recorder, name: str, *items: Any) -> Any:
    """The items, in the named tuple that this function of `np.linalg` returns."""
    return type(getattr(np.linalg, name)(np.eye(1)))._make(items)


@intrinsic
def special_ufunc(_: Recorder, name: str) -> Any:
    return getattr(sys.modules["scipy.special"], name)


@intrinsic
def epsilon(_: Recorder, dtype: Any) -> float:
    return float(np.finfo(dtype).eps)


def unknown(*_: Any) -> Any:
    """The rule for an operand in which the derivative is not zero, and has no formula here."""
    decline()


def flipped(a: Any) -> Any:
    return np.swapaxes(a, -1, -2)


def inexact(a: Any, kinds: str = "fd") -> Any:
    """An array with one of these dtypes. Integers become doubles, as they do in `np.linalg`."""
    a = numeric(a)
    if a.dtype.kind in "biu":
        return a.astype(np.float64)
    if a.dtype.char not in kinds:
        decline()
    return a


def matrices(a: Any, kinds: str = "fd") -> Any:
    """An `inexact` matrix that is not empty, or a stack of them."""
    a = inexact(a, kinds)
    if a.ndim < 2 or fixed(a.shape[-1] == 0) or fixed(a.shape[-2] == 0):
        decline()
    return a


def symmetric(a: Any) -> Any:
    """The symmetric or Hermitian matrix that has the lower triangle of `a`."""
    below = np.tril(a, -1)
    return below + flipped(below).conj() + np.triu(np.tril(a.real))
