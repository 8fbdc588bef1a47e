"""The methods of the distributions of `scipy.stats`, frozen or not.

A distribution is known by its class, since each frozen one has an instance of its own. This module
binds the arguments as SciPy does, and `ops/scipy_library/` has the arithmetic.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any, cast

from tracejit.frontend.calls import foreign_ufuncs, library
from tracejit.frontend.classes import home_of
from tracejit.frontend.guards import lookups, outside
from tracejit.frontend.model import library_state, polyfills
from tracejit.frontend.model.examples import GLOBAL_RNGS, UNKNOWN
from tracejit.frontend.model.state import DECLINED, Tracer, attempt
from tracejit.frontend.model.symbolic import Fields, Method, Partial, Sym, class_of
from tracejit.frontend.objects import attributes, container_reads, containers, postponed
from tracejit.frontend.objects.arraylikes import as_arrays
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import Field, reading
from tracejit.ir.values import INT, is_array, is_numeric, shape_of, type_of
from tracejit.ops import facts, numbers, views
from tracejit.ops.lowerings import named_composites
from tracejit.ops.scipy_library import multivariate
from tracejit.ops.scipy_library.distributions import CONTINUOUS, DISCRETE, is_proper_scale
from tracejit.ops.scipy_library.families import FAMILIES, Family
from tracejit.ops.scipy_library.steps import has_our_formulas
from tracejit.reasons import Reason, Unsupported

_FROZEN = {False: "rv_continuous_frozen", True: "rv_discrete_frozen"}
#: By family, the method of a generator that gives the standard form's values, and its arguments.
_SAMPLERS = {
    "norm": ("standard_normal", ()),
    "expon": ("standard_exponential", ()),
    "uniform": ("uniform", (0.0, 1.0)),
}
_HAS_SUPPORT = py.Apply(
    library_state.has_support, declared=reading(Field("a"), Field("b"), Field("badvalue"))
).of(py.COPY, py.COPY, py.COPY)
_IS_UNSEEDED = py.Apply(library_state.is_unseeded, declared=reading(Field("_random_state")))


def call(t: Tracer, function: Any, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    """Trace a method that `scipy.stats` defines, or return `DECLINED`."""
    name, cls = function.__name__, class_of(args[0])
    if name not in (*CONTINUOUS, *DISCRETE, "__call__", "freeze", "rvs"):
        return DECLINED
    if not has_our_formulas() or lookups.find(t, cls, name) is not function:
        return DECLINED
    is_multivariate = home_of(function) == "scipy.stats._multivariate"
    trace = _of_multivariate if is_multivariate else _of_univariate
    return attempt(t, lambda: trace(t, name, args[0], args[1:], kwargs))


def _declined() -> Unsupported:
    return Unsupported(Reason.NUMPY, "this form of the call")


def _private_class(module: str, name: str) -> Any:
    return getattr(sys.modules.get(f"scipy.stats.{module}"), name, None)


def _frozen_class(is_discrete: bool) -> Any:
    return _private_class("_distn_infrastructure", _FROZEN[is_discrete])


def _bound(
    names: Sequence[str], defaults: dict[str, Sym], args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> dict[str, Sym]:
    """The arguments by name, for parameters that are the `names` and then the `defaults`."""
    names = (*names, *defaults)
    given = dict(zip(names, args, strict=False)) | dict(kwargs)
    if len(given) != len(args) + len(kwargs) or (defaults | given).keys() != set(names):
        raise _declined()
    return defaults | given


def _attributes(t: Tracer, value: Sym, *names: str) -> list[Sym]:
    with t.lowering(), t.mid_instruction():
        return [attributes.lookup(t, value, name) for name in names]


def _lower(t: Tracer, composite: Any, *operands: Sym) -> Any:
    with t.lowering():
        return t.call(composite, *operands)


def _form(t: Tracer, family: str, method: str) -> Any:
    """What a derivative uses in place of SciPy's own formula, if that has kinks or no rules."""
    entries = named_composites(method, is_form=True) if t.gradient_depth else []
    return next((x.composite for x in entries if x.path[0] == family), None)


def _data(t: Tracer, values: Sequence[Sym]) -> list[Sym]:
    found = [as_arrays(t, value) for value in values]
    if not library.is_data(t, found):
        raise _declined()
    return found


# Distributions of one variable


def _of_univariate(
    t: Tracer, name: str, distribution: Sym, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Sym:
    if class_of(distribution) in map(_frozen_class, _FROZEN):
        distribution, parameters, named = _thawed(t, distribution)
        if name == "rvs":
            options = _bound((), {"size": None, "random_state": None}, args, kwargs)
            args, kwargs = parameters, named | options
        else:
            point = "q" if name in ("ppf", "isf") else "k" if name.endswith("pmf") else "x"
            args, kwargs = [*_bound([point], {}, args, kwargs).values(), *parameters], named
    family_name = _family_of(t, distribution)
    family = FAMILIES[family_name]
    if not home_of(lookups.find(t, class_of(distribution), name)).startswith("scipy."):
        raise _declined()
    if name == "rvs" and not t.gradient_depth:
        return _sample(t, family_name, distribution, args, kwargs)
    if name in ("__call__", "freeze"):
        cls = _frozen_class(family.is_discrete)
        if cls is None or not all(map(is_numeric, _parameters(family, args, kwargs))):
            raise _declined()
        return postponed.make(t, cls, distribution, args, kwargs)
    if not args or name not in family.formulas or not foreign_ufuncs.scipy_is_silent(t):
        raise _declined()
    operands = _data(t, [args[0], *_parameters(family, args[1:], kwargs)])
    x, loc, *rest = operands
    is_shifted_count = family.is_discrete and not (type(loc) is int and loc == 0)
    if (form := _form(t, family_name, name)) and not is_shifted_count:
        parameters = rest if family.is_discrete else [*rest[1:], loc, rest[0]]
        return cast("Sym", _lower(t, form, x, *parameters))
    method = (DISCRETE if family.is_discrete else CONTINUOUS)[name]
    result: Sym = _lower(t, method, family.formulas[name], family.test, family.support, *operands)
    return result


def _thawed(t: Tracer, frozen: Sym) -> tuple[Sym, Sequence[Sym], dict[str, Sym]]:
    """A frozen distribution's own distribution, and the arguments that it passes to that."""
    if made := postponed.call_of(t, frozen):
        return made.function, made.args, made.keywords.as_dict()
    distribution, args, named = _attributes(t, frozen, "dist", "args", "kwds")
    keys = containers.keys(t, named) if class_of(named) is dict else None
    if type(args) is not tuple or keys is None:
        raise _declined()
    return distribution, args, {key: container_reads.getitem(t, named, key) for key in keys}


def _family_of(t: Tracer, distribution: Sym) -> str:
    """The family's name, under a guard that nobody has changed the distribution's support."""
    cls = outside.guarded_class(t, distribution)
    name = getattr(cls, "__name__", "").removesuffix("_gen")
    is_standard = type(getattr(sys.modules.get("scipy.stats"), name, None)) is cls
    if name not in FAMILIES or not is_standard or not outside.is_object(distribution):
        raise _declined()
    ends, example = FAMILIES[name].support[:2], outside.example(distribution)
    if example is not UNKNOWN and not library_state.has_support(example, *ends):
        raise _declined()
    outside.test(t, distribution, _HAS_SUPPORT, *ends)
    return name


def _parameters(family: Family, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> list[Sym]:
    """The location, the scale if there is one, and the shapes."""
    defaults: dict[str, Sym] = {"loc": 0} if family.is_discrete else {"loc": 0, "scale": 1}
    given = _bound(family.shapes, defaults, args, kwargs)
    return [given[name] for name in (*defaults, *family.shapes)]


def _sample(
    t: Tracer, family: str, distribution: Sym, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Sym:
    """`rvs`, as the generator's own draw, scaled and shifted."""
    named = dict(kwargs)
    generator = named.pop("random_state", None)
    given = _bound((), {"loc": 0, "scale": 1, "size": None}, args, named)
    loc, scale, size = (given[name] for name in ("loc", "scale", "size"))
    is_real = all(is_numeric(x) and type_of(x).dtype.kind in "if" for x in (loc, scale))
    if family not in _SAMPLERS or not is_real:
        raise _declined()
    if generator is None:
        example = outside.example(distribution)
        if example is UNKNOWN or not library_state.is_unseeded(example):
            raise _declined()
        outside.test(t, distribution, _IS_UNSEEDED)
        generator = GLOBAL_RNGS[1]
    if class_of(generator) not in (np.random.Generator, np.random.RandomState):
        raise _declined()
    shape = views.common_shape(t, [shape_of(loc), shape_of(scale)])
    if size is not None:
        if shape or not (type_of(size) == INT or type(size) is tuple):
            raise _declined()
        shape = tuple(views.as_shape(t, size))
    t.check(numbers.truth(t, _lower(t, is_proper_scale, scale)), "a scale is not positive")
    name, leading = _SAMPLERS[family]
    draw = Partial(Method(generator, name), leading, Fields((), ()))
    return t.invoke(polyfills.scaled_draw, [draw, shape, loc, scale], {})


# The multivariate normal distribution


def _of_multivariate(
    t: Tracer, name: str, distribution: Sym, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Sym:
    cls = outside.guarded_class(t, distribution)
    frozen = _private_class("_multivariate", "multivariate_normal_frozen")
    is_open = cls is _private_class("_multivariate", "multivariate_normal_gen")
    if not (is_open or cls is frozen) or name not in ("pdf", "logpdf", "__call__"):
        raise _declined()
    defaults: dict[str, Sym] = {"mean": None, "cov": 1, "allow_singular": False} if is_open else {}
    given = _bound(["x"] * (name != "__call__"), defaults, args, kwargs)
    given = dict(zip(given, _data(t, list(given.values())), strict=True))
    if is_open:
        mean, cov = _lower(t, multivariate.parameters, given["mean"], given["cov"])
        whitening = _lower(t, multivariate.whitening, cov)  # Freezing also makes its checks.
        if name == "__call__":
            options = {"allow_singular": given["allow_singular"]}
            return postponed.make(t, frozen, distribution, [mean, t.call(np.copy, cov)], options)
    elif made := postponed.call_of(t, distribution):
        if form := _form(t, "multivariate_normal", name):
            return cast("Sym", _lower(t, form, given["x"], *made.args))
        mean, whitening = made.args[0], _lower(t, multivariate.whitening, made.args[1])
    else:
        mean, *whitening = _stored_parts(t, distribution)
    result: Sym = _lower(t, multivariate.density, given["x"], mean, *whitening, name == "logpdf")
    return result


def _stored_parts(t: Tracer, frozen: Sym) -> list[Sym]:
    """The mean of a frozen distribution of full rank, and its `multivariate.whitening`."""
    mean, cov = _attributes(t, frozen, "mean", "cov_object")
    if class_of(cov) is not _private_class("_covariance", "CovViaPSD") or not is_array(mean):
        raise _declined()
    whitener, logarithm, rank = _attributes(t, cov, "_LP", "_log_pdet", "_rank")
    if mean.type.ndim != 1 or not (is_array(whitener) and is_numeric(logarithm)):
        raise _declined()
    if not facts.assumed_equal(t, numbers.as_index(t, rank), mean.type.shape[0]):
        raise _declined()
    return [mean, whitener, logarithm]
