"""`np.memmap`, which is traced as a plain array wherever NumPy gives a plain result.

Views and copies of one are memmaps too, so everything else is left to Python.
"""

from __future__ import annotations

import operator
from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.arraylikes.steps import Attribute, Rules
from tracejit.ops.elementwise import IN_PLACE, OPERATORS
from tracejit.ops.intrinsics import decline

FORM = None
RULES = Rules()
_REDUCTIONS = ("sum", "prod", "mean", "min", "max", "any", "all")

for _key in (*OPERATORS, *IN_PLACE, len, operator.getitem, operator.setitem):
    if _key not in (operator.matmul, operator.imatmul):
        RULES[_key] = (_key,)
for _name in ("shape", "ndim", "size", "dtype", "itemsize", "nbytes"):
    RULES[Attribute(_name)] = (lambda name, array: getattr(array, name)), _name


@RULES.add(np.ufunc)
def ufunc(function: Any, *operands: Any, dtype: Any = None, where: Any = True) -> Any:
    if len(operands) != function.nin or where is not True:
        decline()
    return function(*operands) if dtype is None else function(*operands, dtype=dtype)


@RULES.add(np.asarray)
def asarray(array: Any, dtype: Any = None, **options: Any) -> Any:
    return np.asarray(array[...], dtype, **options)  # Each call gives a new object.


@RULES.add(np.array)
def array(source: Any, dtype: Any = None, *, order: Any = "K") -> Any:
    return np.array(source, dtype, order=order)


def reduction(function: Any, array: Any, axis: Any = None, **options: Any) -> Any:
    if "out" in options:
        decline()
    return function(array, axis, **options)


for _name in _REDUCTIONS:
    RULES.add(_name, getattr(np, _name), given=(getattr(np, _name),))(reduction)
