"""NumPy, `math` and the builtins as they were when tracejit was imported.

A program may replace `np.sqrt` or `len`, as a mock does. That changes what the user's code calls,
but not what `a ** 0.5` or `np.std` does. So the compiler, the code that it generates, and our own
versions of NumPy's functions take `np` and `math` from here.
"""

from __future__ import annotations

import builtins as _builtins
import math as _math
import types
from typing import TYPE_CHECKING

import numpy as _numpy

__all__ = ["BUILTINS", "math", "np", "replaced_builtin"]

#: Shells and debuggers replace these, and nothing that we compute rests on them.
_REPLACEABLE = ("print", "input", "open", "breakpoint", "__import__", "__build_class__")


def _copy(module: types.ModuleType) -> types.ModuleType:
    copy = types.ModuleType(module.__name__)
    vars(copy).update(vars(module))
    return copy


if TYPE_CHECKING:
    import math

    import numpy as np
else:
    math, np = _copy(_math), _copy(_numpy)
    np.linalg = _copy(_numpy.linalg)

BUILTINS = dict(vars(_builtins))
_RELIED_ON = {
    name: value
    for name, value in BUILTINS.items()
    if isinstance(value, type | types.BuiltinFunctionType) and name not in (*_REPLACEABLE, "_")
}


def replaced_builtin() -> str | None:
    """The name of a builtin that the compiler's own code needs, and that is now something else."""
    for name, value in _RELIED_ON.items():  # It calls no builtin itself.
        if name not in _builtins.__dict__ or _builtins.__dict__[name] is not value:
            return name
    return None
