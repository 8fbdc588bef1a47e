"""Tracing a library's function by a composite that is found by name.

A plain trace uses `ops/scipy_library/`, and a derivative uses the forms in `ops/derivatives/`.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Mapping, Sequence
from typing import Any

from tracejit.frontend.calls import distributions, library, pure_scipy, sparse
from tracejit.frontend.calls.lowered import is_valid_call
from tracejit.frontend.classes import home_of
from tracejit.frontend.guards import outside
from tracejit.frontend.model.state import DECLINED, Tracer, attempt
from tracejit.frontend.model.symbolic import Sym, class_of
from tracejit.frontend.objects.arraylikes import as_arrays
from tracejit.ir.python import operations as py
from tracejit.ops.lowerings import named_composites

#: The modules that trace the methods which are defined in each of SciPy's packages.
_METHODS = {"scipy.stats.": distributions.call, "scipy.sparse.": sparse.call}


def may_have_form(t: Tracer, function: Any) -> bool:
    """Whether a function should be offered to `call`, rather than inlined."""
    # A wrapper of the user's may have copied the name and module of a function of SciPy's.
    module = home_of(function) or str(getattr(function, "__module__", ""))
    if module.partition(".")[0] not in ("numpy", "scipy"):
        return False
    entries = named_composites(getattr(function, "__name__", ""), t.gradient_depth > 0)
    return bool(entries) or module.startswith(tuple(_METHODS))


def is_multimethod(t: Tracer, function: Sym) -> bool:
    """Whether an outside object is a function of `scipy.fft` that has a form, or is pure."""
    if getattr(class_of(function), "__module__", "") != "uarray":
        return False
    return may_have_form(t, example := outside.example(function)) or pure_scipy.is_listed(example)


def call(t: Tracer, function: Any, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    """Trace a function that `may_have_form`, or return `DECLINED`."""
    for module, path, form, _ in named_composites(function.__name__, t.gradient_depth > 0):
        found: Any = sys.modules.get(module)
        for name in path:
            found = getattr(found, name, None)
        if getattr(found, "__func__", found) is not function:
            continue
        if not is_valid_call(function, len(args), tuple(kwargs)):
            break
        if type(found) is not types.MethodType:
            return _trace(t, form, args, kwargs)
        if args and outside.example(args[0]) is found.__self__:
            if outside.is_object(args[0]):
                outside.test(t, args[0], py.IS, found.__self__)
            return _trace(t, form, args[1:], kwargs)
    for package, trace_method in _METHODS.items():
        if args and home_of(function).startswith(package):
            return trace_method(t, function, args, kwargs)
    return DECLINED


def _trace(t: Tracer, form: Any, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    args, kwargs = [as_arrays(t, x) for x in args], {k: as_arrays(t, x) for k, x in kwargs.items()}
    if not library.is_data(t, [*args, *kwargs.values()]):
        return DECLINED
    with t.lowering():
        return attempt(t, lambda: t.call(form, *args, **kwargs))
