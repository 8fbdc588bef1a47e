"""The matrices and arrays of `scipy.sparse`: their products with dense arrays, and a few methods.

A matrix is traced as its layout, its shape and its arrays, which guards read from its attributes.
All else that is done with one is a graph break.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tracejit.frontend.classes import home_of
from tracejit.frontend.guards import lookups, outside
from tracejit.frontend.model.state import DECLINED, Tracer, attempt
from tracejit.frontend.model.symbolic import Sym, class_of, parts
from tracejit.frontend.objects import attributes, postponed
from tracejit.frontend.objects.arraylikes import as_arrays
from tracejit.ir.originals import np
from tracejit.ir.values import INT, is_array, is_scalar, type_of
from tracejit.ops.derivatives import sparse as differentiable
from tracejit.ops.scipy_library import sparse as composites
from tracejit.reasons import Reason, Unsupported

_COMPRESSED = ("data", "indices", "indptr")
#: The attributes that hold each layout's arrays. `coords` is a pair.
_ARRAYS = {
    "csr": _COMPRESSED,
    "csc": _COMPRESSED,
    "coo": ("data", "coords"),
    "dia": ("data", "offsets"),
}
_TRANSPOSES = {"csr": "csc", "csc": "csr"}


class _Matrix(NamedTuple):
    layout: str
    shape: tuple[Any, ...]
    arrays: tuple[Any, ...]

    def transposed(self) -> _Matrix:
        """A CSR matrix's arrays are those of its transpose as a CSC matrix, and the reverse."""
        if self.layout == "coo":
            data, rows, columns = self.arrays
            return _Matrix("coo", self.shape[::-1], (data, columns, rows))
        if self.layout not in _TRANSPOSES:
            raise _declined()
        return _Matrix(_TRANSPOSES[self.layout], self.shape[::-1], self.arrays)


def _declined() -> Unsupported:
    return Unsupported(Reason.NUMPY, "this use of a sparse matrix")


def _class_name(value: Sym) -> str:
    """The name of a value's class, such as "csr_array", if that has one of our layouts."""
    name = getattr(cls := class_of(value), "__name__", "")
    is_scipys = name[:3] in _ARRAYS and getattr(sys.modules.get("scipy.sparse"), name, None) is cls
    return name if is_scipys else ""


def _read(t: Tracer, value: Sym) -> _Matrix:
    layout = _class_name(value)[:3]
    if made := postponed.call_of(t, value):
        found: list[Any] = [made.keywords.as_dict()["shape"], *(parts(made.args[0]) or ())]
    elif outside.is_object(value):
        with t.mid_instruction():
            found = [attributes.lookup(t, value, name) for name in ("_shape", *_ARRAYS[layout])]
    else:
        raise _declined()
    shape, *held = found
    arrays = tuple(x for part in held for x in (part if type(part) is tuple else [part]))
    if type(shape) is not tuple or [*map(type_of, shape)] != [INT, INT]:
        raise _declined()
    ranks = [x.type.ndim if is_array(x) else None for x in arrays]
    if ranks != ([2, 1] if layout == "dia" else [1, 1, 1]):
        raise _declined()
    if any(x.type.dtype.kind != "i" for x in arrays[1:]):
        raise _declined()
    return _Matrix(layout, shape, arrays)


def _attempt(t: Tracer, action: Callable[[], Sym]) -> Sym:
    with t.lowering():
        return attempt(t, action)


def is_product(function: Any, args: Sequence[Sym]) -> bool:
    """Whether an operator multiplies a sparse matrix by a dense array or a number, or by -1."""
    if function not in (operator.matmul, operator.mul, operator.neg):
        return False
    if not (name := "".join(map(_class_name, args))):
        return False
    if any(map(is_array, args)):
        return function is operator.matmul or name.endswith("_matrix")
    return function is operator.neg or (function is operator.mul and any(map(is_scalar, args)))


def product(t: Tracer, function: Any, *args: Sym) -> Sym:
    """Trace an operator that `is_product`, or return `DECLINED`."""
    matrix, prefix = (args[0], "") if _class_name(args[0]) else (args[1], "r")
    method = lookups.find(t, outside.guarded_class(t, matrix), f"__{prefix}{function.__name__}__")
    if not home_of(method).startswith("scipy."):
        return DECLINED
    if any(map(is_array, args)):
        return _attempt(t, lambda: _product(t, *args))
    return _attempt(t, lambda: _scaled(t, function, matrix, [x for x in args if x is not matrix]))


def _scaled(t: Tracer, function: Any, value: Sym, factors: Sequence[Sym]) -> Sym:
    """A new matrix, as in `0.85 * links @ ranks`."""
    layout, shape, (data, *structure) = _read(t, value)
    if layout not in _TRANSPOSES or data.type.dtype.char not in "dD" or t.gradient_depth:
        raise _declined()
    arrays = t.call(function, data, *factors), *(t.call(np.copy, x) for x in structure)
    cls = class_of(value)
    assert cls is not None
    return postponed.make(t, cls, cls, [arrays], {"shape": shape})


def _product(t: Tracer, left: Sym, right: Sym) -> Sym:
    if t.gradient_depth:
        matrix, dense = (right, left) if is_array(left) else (left, right)
        return t.call(differentiable.product, *_read(t, matrix), dense, dense is left)
    if not is_array(left):
        return t.call(composites.product, *_read(t, left), right)
    flipped = t.call(composites.product, *_read(t, right).transposed(), t.call(np.transpose, left))
    return t.call(np.transpose, flipped) if left.type.ndim > 1 else flipped


def call(t: Tracer, function: Any, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    """Trace a method or a property's getter that `scipy.sparse` defines, or return `DECLINED`."""
    if kwargs or not _class_name(args[0]):
        return DECLINED
    if function.__name__ == "dot" and len(args) == 2 and is_array(dense := as_arrays(t, args[1])):
        return product(t, operator.matmul, args[0], dense)
    if len(args) == 1 and (handler := _OF_MATRICES.get(function.__name__)):
        return _attempt(t, lambda: handler(t, args[0], _read(t, args[0])))
    return DECLINED


def _transpose(t: Tracer, value: Sym, matrix: _Matrix) -> Sym:
    layout, shape, arrays = matrix.transposed()
    cls = getattr(sys.modules["scipy.sparse"], layout + _class_name(value)[3:])
    given = (arrays[0], arrays[1:]) if layout == "coo" else arrays
    return postponed.make(t, cls, cls, [given], {"shape": shape})


def _diagonal(t: Tracer, _: Sym, matrix: _Matrix) -> Sym:
    if matrix.layout not in _TRANSPOSES or t.gradient_depth:
        raise _declined()
    length = matrix.shape[matrix.layout == "csc"]
    return t.call(composites.diagonal, matrix.shape, *matrix.arrays, length)


def _count(t: Tracer, _: Sym, matrix: _Matrix) -> Sym:
    if matrix.layout not in _TRANSPOSES:
        raise _declined()
    return t.call(int, t.call(operator.getitem, matrix.arrays[2], -1))


_OF_MATRICES: dict[str, Callable[[Tracer, Sym, _Matrix], Sym]] = {
    **dict.fromkeys(("shape", "get_shape"), lambda t, value, matrix: matrix.shape),
    **dict.fromkeys(("T", "transpose"), _transpose),
    "ndim": lambda t, value, matrix: 2,
    "dtype": lambda t, value, matrix: matrix.arrays[0].type.dtype,
    "diagonal": _diagonal,
    "nnz": _count,
}
