"""The `cmath` module.

Finite numbers go through NumPy's functions, whose branch cuts are the same. Python has its own
rules for infinities and NaN, and raises where a result is not finite, so both of those exit.
"""

from __future__ import annotations

import cmath
from typing import Any

from tracejit.ir.originals import math, np
from tracejit.ir.values import BOOL, COMPLEX, Operand
from tracejit.ops.numbers import binary, to_complex
from tracejit.ops.python_math import as_float, is_close
from tracejit.ops.recorder import Recorder
from tracejit.ops.table import PRIMITIVES, composite, intrinsic, primitive

as_complex = intrinsic(to_complex)

_UFUNCS = {
    cmath.sqrt: np.sqrt, cmath.exp: np.exp, cmath.log10: np.log10,
    cmath.sin: np.sin, cmath.cos: np.cos, cmath.tan: np.tan,
    cmath.sinh: np.sinh, cmath.cosh: np.cosh, cmath.tanh: np.tanh,
    cmath.asin: np.arcsin, cmath.acos: np.arccos, cmath.atan: np.arctan,
    cmath.asinh: np.arcsinh, cmath.acosh: np.arccosh, cmath.atanh: np.arctanh,
}  # fmt: skip
_LOG = cmath.log


def _finite(rec: Recorder, fn: np.ufunc, function: Any, z: Operand) -> Operand:
    z = to_complex(rec, z)
    rec.check(rec.map(BOOL, np.isfinite, [z]), "an operand is not finite")
    result = rec.map(COMPLEX, fn, [z], scalar=True, python=function)
    rec.check(rec.map(BOOL, np.isfinite, [result]), "a result is not finite")
    return result


def _lowering(function: Any, fn: np.ufunc) -> Any:
    def lower(rec: Recorder, z: Operand, /) -> Operand:
        return _finite(rec, fn, function, z)

    return lower


def _predicate(fn: np.ufunc) -> Any:
    def lower(rec: Recorder, z: Operand, /) -> Operand:
        return rec.map(BOOL, fn, [to_complex(rec, z)])

    return lower


PRIMITIVES.update({function: _lowering(function, fn) for function, fn in _UFUNCS.items()})
PRIMITIVES.update(
    {getattr(cmath, x.__name__): _predicate(x) for x in (np.isnan, np.isinf, np.isfinite)}
)


@primitive(cmath.log)
def log(rec: Recorder, z: Operand, base: Any = ..., /) -> Operand:
    found = _finite(rec, np.log, _LOG, z)
    return found if base is ... else binary(rec, np.divide, found, _finite(rec, np.log, _LOG, base))


@composite(cmath.phase)
def phase(z: Any, /) -> float:
    z = as_complex(z)
    angle = math.atan2(z.imag, z.real)
    assert (angle != 0) | (z.imag == 0)  # Some versions of Python raise on underflow.
    return angle


@composite(cmath.polar)
def polar(z: Any, /) -> tuple[float, float]:
    return abs(as_complex(z)), phase(z)


@composite(cmath.rect)
def rect(r: Any, phi: Any, /) -> complex:
    r, phi = as_float(r), as_float(phi)
    assert math.isfinite(r)
    return complex(r * math.cos(phi), r * math.sin(phi))


@composite(cmath.isclose)
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-09, abs_tol: Any = 0.0) -> Any:
    return is_close(as_complex(a), as_complex(b), rel_tol, abs_tol)
