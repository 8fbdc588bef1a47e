"""The intrinsics that SciPy's composites share."""

from __future__ import annotations

import sys
from typing import Any

from tracejit.ir.originals import np
from tracejit.ir.values import Operand, is_array, is_dynamic, is_scalar, type_of
from tracejit.ops import creation, elementwise, numbers
from tracejit.ops.recorder import Recorder
from tracejit.ops.table import intrinsic
from tracejit.reasons import Reason, Unsupported


def has_our_formulas() -> bool:
    """Older versions of SciPy compute several densities and `logsumexp` in other ways."""
    return bool(np.lib.NumpyVersion(sys.modules["scipy"].__version__) >= "1.15.0")


@intrinsic
def need_our_formulas(_: Recorder) -> None:
    if not has_our_formulas():
        raise Unsupported(Reason.NUMPY, "this version of SciPy")


@intrinsic
def special(rec: Recorder, name: str, *operands: Operand) -> Operand:
    """Call a ufunc of `scipy.special`, whose error state the caller has guarded.

    A name with an underscore is one of the private ufuncs that `scipy.stats` calls.
    """
    module = "scipy.special._ufuncs" if name.startswith("_") else "scipy.special"
    ufunc = getattr(sys.modules.get(module), name, None)
    if type(ufunc) is not np.ufunc:
        raise Unsupported(Reason.NUMPY, f"{name} in this version of SciPy")
    return elementwise.apply(rec, ufunc, operands)


@intrinsic
def array_or_scalar(rec: Recorder, value: Any) -> Operand:
    """`np.asarray(value)[()]`, which for a number needs no array."""
    if is_scalar(value):
        return creation.converted(rec, value, type_of(value).dtype)
    array = creation.asarray(rec, value)
    return array if array.type.ndim else numbers.element(rec, array)


@intrinsic
def choose(rec: Recorder, condition: Operand, yes: Operand, no: Operand) -> Operand:
    """`np.where`, but scalars give a scalar, and a constant condition may give an operand back."""
    if not is_dynamic(condition) and not is_array(no if condition else yes):
        dtype = elementwise.result_dtype([yes, no])
        return creation.converted(rec, yes if condition else no, dtype)
    return elementwise.select(rec, condition, yes, no)
