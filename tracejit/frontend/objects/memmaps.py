"""`np.memmap`, which is traced as a plain array wherever NumPy gives a plain result.

Views and copies of one are memmaps too, so everything else is left to Python.
"""

from __future__ import annotations

from typing import Any, TypeGuard

from tracejit.frontend.guards import outside
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Sym, class_of
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import Effects
from tracejit.ir.values import Value

_REDUCTIONS = ("sum", "prod", "mean", "min", "max", "any", "all")
ATTRIBUTES = frozenset({"shape", "ndim", "size", "dtype", "itemsize", "nbytes", *_REDUCTIONS})
_FUNCTIONS = frozenset({len, np.asarray, np.array, *(getattr(np, name) for name in _REDUCTIONS)})


def is_memmap(value: Sym) -> TypeGuard[Value]:
    return type(value) is Value and class_of(value) is np.memmap


def plain(t: Tracer, value: Sym) -> Sym:
    """`value`, or a plain array over its memory if it is a memmap."""
    if not is_memmap(value):
        return value
    if value in t.plain_arrays:
        return t.plain_arrays[value]
    as_array = py.Apply(np.asarray, declared=Effects(outside.SHAPES))
    return outside.read(t, value, as_array, find=np.asarray, name=value.label)


def gives_plain_result(function: Any, count: int) -> bool:
    """Whether a call with that many arguments, and no `out` or `subok`, never returns a memmap."""
    if isinstance(function, np.ufunc):
        return count == function.nin
    return function in _FUNCTIONS and count <= 2
