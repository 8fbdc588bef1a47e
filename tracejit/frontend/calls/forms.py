"""Under a derivative, tracing a library's function by its form in `ops/derivatives/`."""

from __future__ import annotations

import operator
import sys
import types
from collections.abc import Mapping, Sequence
from typing import Any

from tracejit.frontend.calls import library
from tracejit.frontend.calls.lowered import as_arrays, is_valid_call
from tracejit.frontend.guards import outside
from tracejit.frontend.model.state import DECLINED, Tracer, attempt
from tracejit.frontend.model.symbolic import Sym, class_of
from tracejit.ir.python import operations as py
from tracejit.ir.values import is_array
from tracejit.ops.derivatives import sparse
from tracejit.ops.derivatives.steps import FORMS

_TRANSPOSES = {"csr": "csc", "csc": "csr"}


def may_have_form(t: Tracer, function: Any) -> bool:
    """Whether a function should be offered to `call`, rather than inlined."""
    if not t.gradient_depth:
        return False
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    name = getattr(function, "__name__", "") if package in ("numpy", "scipy") else ""
    return name in FORMS or name in ("dot", "T")


def is_multimethod(t: Tracer, function: Sym) -> bool:
    """Whether an outside object is a function of `scipy.fft` that `may_have_form`."""
    is_dispatcher = t.gradient_depth and getattr(class_of(function), "__module__", "") == "uarray"
    return bool(is_dispatcher) and may_have_form(t, outside.example(function))


def call(t: Tracer, function: Any, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    """Trace the form of a function that `may_have_form`, or return `DECLINED`."""
    if function.__name__ == "dot" and len(args) == 2 and _sparse_class(args[0]):
        is_dense = is_array(dense := as_arrays(t, args[1]))
        return sparse_product(t, args[0], dense) if is_dense else DECLINED
    if function.__name__ == "T" and len(args) == 1 and (own := _sparse_class(args[0])):
        other = getattr(sys.modules["scipy.sparse"], _TRANSPOSES.get(own[:3], "") + own[3:], None)
        return _trace(t, sparse.transposed, [args[0], other], [], {}) if other else DECLINED
    for module, path, form in FORMS.get(function.__name__, ()):
        found: Any = sys.modules.get(module)
        for name in path:
            found = getattr(found, name, None)
        if getattr(found, "__func__", found) is not function:
            continue
        if not is_valid_call(function, len(args), tuple(kwargs)):
            break
        if type(found) is not types.MethodType:
            return _trace(t, form, (), args, kwargs)
        if args and outside.example(args[0]) is found.__self__:
            if outside.is_object(args[0]):
                outside.test(t, args[0], py.IS, found.__self__)
            return _trace(t, form, (), args[1:], kwargs)
    return DECLINED


def _trace(
    t: Tracer, form: Any, leading: Sequence[Sym], args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Sym:
    args, kwargs = [as_arrays(t, x) for x in args], {k: as_arrays(t, x) for k, x in kwargs.items()}
    if not library.is_data(t, [*args, *kwargs.values()]):
        return DECLINED
    with t.lowering():
        return attempt(t, lambda: t.call(form, *leading, *args, **kwargs))


def _sparse_class(value: Sym) -> str:
    """The name of a value's class, such as "csr_array", if that is one of `scipy.sparse`."""
    name = getattr(cls := class_of(value), "__name__", "")
    return name if cls and getattr(sys.modules.get("scipy.sparse"), name, None) is cls else ""


def is_sparse_product(function: Any, args: Sequence[Sym]) -> bool:
    names = "".join(map(_sparse_class, args))
    is_product = function is operator.matmul or (function is operator.mul and "_matrix" in names)
    return is_product and bool(names) and any(map(is_array, args))


def sparse_product(t: Tracer, left: Sym, right: Sym) -> Sym:
    matrix, dense = (right, left) if is_array(left) else (left, right)
    return _trace(
        t, sparse.product, [matrix, _sparse_class(matrix)[:3]], [dense, dense is left], {}
    )
