"""Deciding whether a kernel may call the inner loop of another package's ufunc.

A loop may take the GIL and raise or warn, which NumPy passes on when the loop returns. A kernel
cannot: it runs operations fused, early or on other threads. So a loop becomes native only if it
is known to stay out of Python. Otherwise NumPy makes the call, from the user's line.

Of other packages only `scipy.special` is known. Its error state belongs to each thread, and the
trace is guarded by the caller's.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence

from tracejit.frontend.guards import outside
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Sym
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import World, reading
from tracejit.ir.values import is_numeric, type_of
from tracejit.numpy_internals import CLIP

_NUMPYS_OWN = frozenset(x for x in (*vars(np).values(), CLIP) if isinstance(x, np.ufunc))
#: In any error state, these warn unless their loop takes the count or order as an integer.
_TAKE_AN_INTEGER = frozenset({
    "bdtr", "bdtrc", "bdtri", "expn", "kn", "nbdtr", "nbdtrc", "nbdtri", "pdtri", "smirnov",
    "smirnovi", "yn",
})  # fmt: skip
#: In any error state, these may report a division by zero to `sys.unraisablehook`.
_MAY_REPORT = frozenset({"hyp0f1"})


def may_be_native(t: Tracer, ufunc: np.ufunc, args: Sequence[Sym]) -> bool:
    if ufunc in _NUMPYS_OWN:
        return True
    return is_silent_by_default(ufunc, args) and scipy_is_silent(t)


def scipy_is_silent(t: Tracer) -> bool:
    """Whether the error state of `scipy.special` is the default, on which the trace then rests."""
    state = outside.read(
        t,
        scipy_ignores_errors,
        py.Call(declared=reading(World.SETTINGS)),
        find=lambda ask: ask(),
        name="whether scipy.special ignores errors",
    )
    return state is True


def is_silent_by_default(ufunc: np.ufunc, args: Sequence[Sym]) -> bool:
    name = ufunc.__name__
    if getattr(sys.modules.get("scipy.special"), name, None) is not ufunc or name in _MAY_REPORT:
        return False
    return name not in _TAKE_AN_INTEGER or _has_integer_loop(ufunc, args[: ufunc.nin])


def _has_integer_loop(ufunc: np.ufunc, operands: Sequence[Sym]) -> bool:
    if not all(map(is_numeric, operands)):
        return False
    kinds = [type_of(operand) for operand in operands]
    given = [kind.cls if getattr(kind, "weak", False) else kind.dtype for kind in kinds]
    try:
        return any(dtype.kind == "i" for dtype in ufunc.resolve_dtypes((*given, None)))
    except TypeError:
        return False


def scipy_ignores_errors() -> bool:
    """By default SciPy raises only if a function cannot allocate its few bytes of work space."""
    modes = sys.modules["scipy.special"].geterr()
    if modes.get("memory") == "raise":
        del modes["memory"]
    return operator.countOf(modes.values(), "ignore") == len(modes)
