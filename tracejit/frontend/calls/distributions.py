"""The methods of the distributions of `scipy.stats`, frozen or not.

A distribution is known by its class, since each frozen one has an instance of its own. This module
binds the arguments as SciPy does, and `ops/scipy_library/` has the arithmetic.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from tracejit.frontend.calls import foreign_ufuncs, library
from tracejit.frontend.classes import home_of
from tracejit.frontend.guards import lookups, outside
from tracejit.frontend.model import library_state
from tracejit.frontend.model.examples import UNKNOWN
from tracejit.frontend.model.state import DECLINED, Tracer, attempt
from tracejit.frontend.model.symbolic import Sym, class_of
from tracejit.frontend.objects import attributes, containers, postponed
from tracejit.frontend.objects.arraylikes import as_arrays
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import Field, reading
from tracejit.ir.values import is_numeric
from tracejit.ops.scipy_library.distributions import CONTINUOUS, DISCRETE
from tracejit.ops.scipy_library.families import FAMILIES, Family
from tracejit.reasons import Reason, Unsupported

_FROZEN = {False: "rv_continuous_frozen", True: "rv_discrete_frozen"}
_HAS_SUPPORT = py.Apply(
    library_state.has_support, declared=reading(Field("a"), Field("b"), Field("badvalue"))
).of(py.COPY, py.COPY, py.COPY)


def call(t: Tracer, function: Any, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    """Trace a method that `scipy.stats` defines, or return `DECLINED`."""
    name, cls = function.__name__, class_of(args[0])
    if name not in (*CONTINUOUS, *DISCRETE, "__call__", "freeze") or t.gradient_depth:
        return DECLINED
    if lookups.find(t, cls, name) is not function:
        return DECLINED
    if name in ("__call__", "freeze"):
        return attempt(t, lambda: _freeze(t, args[0], args[1:], kwargs))
    if cls not in map(_frozen_class, _FROZEN):
        return attempt(t, lambda: _evaluate(t, name, args[0], args[1:], kwargs))
    if len(args) != 2 or kwargs:
        return DECLINED
    with t.lowering():
        return attempt(t, lambda: _evaluate_frozen(t, name, *args))


def _declined() -> Unsupported:
    return Unsupported(Reason.NUMPY, "this form of the call")


def _frozen_class(is_discrete: bool) -> Any:
    return getattr(sys.modules["scipy.stats._distn_infrastructure"], _FROZEN[is_discrete], None)


def _family_of(t: Tracer, distribution: Sym) -> Family:
    """The family, under a guard that nobody has changed the distribution's support."""
    cls = outside.guarded_class(t, distribution)
    name = getattr(cls, "__name__", "").removesuffix("_gen")
    is_standard = type(getattr(sys.modules.get("scipy.stats"), name, None)) is cls
    if name not in FAMILIES or not is_standard or not outside.is_object(distribution):
        raise _declined()
    family, example = FAMILIES[name], outside.example(distribution)
    ends = family.support[:2]
    if example is not UNKNOWN and not library_state.has_support(example, *ends):
        raise _declined()
    outside.test(t, distribution, _HAS_SUPPORT, *ends)
    return family


def _parameters(family: Family, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> list[Sym]:
    """The location, the scale if there is one, and the shapes."""
    defaults: dict[str, Sym] = {"loc": 0} if family.is_discrete else {"loc": 0, "scale": 1}
    names = (*family.shapes, *defaults)
    given = dict(zip(names, args, strict=False)) | dict(kwargs)
    if len(given) != len(args) + len(kwargs) or (defaults | given).keys() != set(names):
        raise _declined()
    return [(defaults | given)[name] for name in (*defaults, *family.shapes)]


def _evaluate(
    t: Tracer, name: str, distribution: Sym, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Sym:
    family = _family_of(t, distribution)
    if not args or name not in family.formulas:
        raise _declined()
    operands = [as_arrays(t, x) for x in (args[0], *_parameters(family, args[1:], kwargs))]
    is_patched = not home_of(lookups.find(t, class_of(distribution), name)).startswith("scipy.")
    if is_patched or not library.is_data(t, operands) or not foreign_ufuncs.scipy_is_silent(t):
        raise _declined()
    method = (DISCRETE if family.is_discrete else CONTINUOUS)[name]
    with t.lowering():
        return t.call(method, family.formulas[name], family.test, family.support, *operands)


def _freeze(t: Tracer, distribution: Sym, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    family = _family_of(t, distribution)
    cls = _frozen_class(family.is_discrete)
    if cls is None or not all(map(is_numeric, _parameters(family, args, kwargs))):
        raise _declined()
    return postponed.make(t, cls, distribution, args, kwargs)


def _evaluate_frozen(t: Tracer, name: str, frozen: Sym, x: Sym) -> Sym:
    if made := postponed.call_of(t, frozen):
        return _evaluate(t, name, made.function, [x, *made.args], made.keywords.as_dict())
    with t.mid_instruction():
        distribution, args, named = (
            attributes.load(t, frozen, part) for part in ("dist", "args", "kwds")
        )
    keys = containers.keys(t, named) if class_of(named) is dict else None
    if type(args) is not tuple or keys is None:
        raise _declined()
    kwargs = {key: containers.getitem(t, named, key) for key in keys}
    return _evaluate(t, name, distribution, [x, *args], kwargs)
