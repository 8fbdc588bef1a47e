"""The methods of `Generator` and `RandomState` that rearrange, sample or correlate an array.

Each is one plain draw with array operations around it. All checks come before the draw, since
CPython cannot redo that.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.random import Generator

from tracejit.frontend.calls.draws import numpy_methods
from tracejit.frontend.calls.draws.sampling import INTEGER_METHOD, is_number, sample, sample_integer
from tracejit.frontend.calls.lowered import opened
from tracejit.frontend.model.state import DECLINED, Tracer, attempt
from tracejit.frontend.model.symbolic import Sym, class_of
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, product
from tracejit.ir.values import FLOAT, INT, Access, Operand, Value, is_array, is_numeric, value_in
from tracejit.ops import creation, facts, intrinsics, numbers, routines, stores, views
from tracejit.ops.library import moments, searching
from tracejit.reasons import Reason, Unsupported
from tracejit.tuning import MAX_DISTINCT_DRAWS

#: From a larger population, a `Generator` takes more than one in fifty by another algorithm.
_SMALL_POPULATION, _SPARSE = 10_000, 50


def _need(condition: object) -> None:
    if not condition:
        raise Unsupported(Reason.NUMPY, "this draw")


def _population(t: Tracer, given: Any) -> tuple[Value | None, Index]:
    """The array to take from, or None if it is a range of integers, and its length."""
    if is_number(given, "iu"):
        count = numbers.to_int(t, given)
        facts.ensure(t, count, "there is nothing to choose from")
        return None, count
    array = creation.asarray(t, given)
    _need(array.type.ndim == 1 or (array.type.ndim and array.type.is_dense()))
    return array, array.type.shape[0]


def _shape(t: Tracer, size: Any) -> list[Index]:
    sizes = size if type(size) in (tuple, list) else [size]
    _need(sizes and all(is_number(n, "iu") for n in sizes))
    return views.as_shape(t, tuple(sizes))


def _picked(t: Tracer, array: Value | None, positions: Value) -> Operand:
    picked: Operand = positions if array is None else intrinsics.taken(t, array, positions)
    return picked


def _permutation(t: Tracer, receiver: Sym, x: Any, /) -> Operand:
    array, count = _population(t, x)
    _need(array is not None or x is count)  # A NumPy integer may set the dtype.
    return _picked(t, array, sample(t, receiver, "permutation", [], INT, [count]))


def _shuffle(t: Tracer, receiver: Sym, x: Any, /) -> None:
    _need(is_array(x) and x.type.ndim and x.type.access == Access.WRITEABLE)
    for size in x.type.shape[1:]:
        facts.ensure(t, size - 1, "an array is empty")
    order = sample(t, receiver, "permutation", [], INT, x.type.shape[:1])
    stores.assign(t, x, intrinsics.taken(t, x, order))


def _distinct(t: Tracer, receiver: Sym, count: Index, shape: Sequence[Index]) -> Value:
    _need(len(shape) == 1)
    facts.ensure(t, count - shape[0], "a sample is larger than its population")
    if class_of(receiver) is not Generator:
        order = sample(t, receiver, "permutation", [], INT, [count])
        return value_in(intrinsics.span(t, order, 0, shape[0]))
    _need(facts.assumed(t, MAX_DISTINCT_DRAWS - shape[0]))
    if not facts.assumed(t, _SMALL_POPULATION - count):
        _need(facts.assumed(t, count - _SPARSE * shape[0]))
    return sample(t, receiver, "choice", [count], INT, shape)


def _choice(
    t: Tracer, receiver: Sym, a: Any, size: Any, replace: Any = True, p: Any = None
) -> Operand:
    (array, count), shape = _population(t, a), _shape(t, size)
    _need(array is None or array.type.ndim == 1 or class_of(receiver) is Generator)
    _need(is_numeric(replace) and not is_array(replace))
    facts.ensure(t, count - 1, "there is nothing to choose from")
    if not facts.constant(t, replace, "an argument"):
        _need(p is None)
        return _picked(t, array, _distinct(t, receiver, count, shape))
    if p is None:
        return _picked(t, array, value_in(sample_integer(t, receiver, 0, count, shape)))
    chances = creation.asarray(t, p)
    _need(chances.type.ndim == 1 and chances.type.dtype == np.float64)
    facts.ensure_equal(t, chances.type.shape[0], count, "the chances are not one for each")
    limits = numpy_methods.running_chances(t, chances)
    units = sample(t, receiver, "random", [], FLOAT, shape)
    return _picked(t, array, value_in(t.call(searching.positions_in, limits, units, True)))


def _multivariate_normal(t: Tracer, receiver: Sym, mean: Any, cov: Any, size: Any = None) -> Sym:
    mean, cov = creation.asarray(t, mean), creation.asarray(t, cov)
    shape = [] if size is None else _shape(t, size)
    with t.lowering():
        factor = t.call(moments.normal_factor, mean, cov, class_of(receiver) is Generator)
    sizes = product(shape), mean.type.shape[0]
    plain = sample(t, receiver, "standard_normal", [], FLOAT, sizes)
    with t.lowering():
        drawn: Sym = t.call(moments.correlated, plain, factor, mean, (*shape, sizes[1]))
    return drawn


_METHODS: dict[str, Callable[..., Any]] = {
    "permutation": _permutation,
    "shuffle": _shuffle,
    "choice": _choice,
    "multivariate_normal": _multivariate_normal,
}


@functools.cache
def _draws_as_we_do(cls: Any, name: str) -> bool:
    """Test that this NumPy's method is the plain draw that we take it for. It does not promise."""
    theirs, ours = (cls(np.random.PCG64(0)) for _ in range(2))
    method, table = getattr(theirs, name), np.arange(80).reshape(40, 2)
    if name == "permutation":
        pairs = [(method(x), x[ours.permutation(40)]) for x in (table, table[:, 1])]
    elif name == "shuffle":
        pairs = [(x, x[ours.permutation(40)]) for x in (table, table[:, 1].copy())]
        for x, _ in pairs:
            method(x)
    elif name == "choice":
        chances = np.full(40, 0.025)
        pairs = [
            (method(40, 9), getattr(ours, INTEGER_METHOD[cls])(40, size=9)),
            (method(40, 9, p=chances), chances.cumsum().searchsorted(ours.random(9), "right")),
        ]
        if cls is not Generator:
            pairs.append((method(40, 9, False), ours.permutation(40)[:9]))
    else:
        u, s, _ = np.linalg.svd(cov := np.array([[2, 1, 0], [1, 3, -1], [0, -1, 5]]))
        pairs = [
            (method([1, 2, 3], cov, 4), ours.standard_normal((4, 3)) @ (u * s**0.5).T + [1, 2, 3])
        ]
    return all(np.allclose(*pair) for pair in pairs) and theirs.random() == ours.random()


def draw(
    t: Tracer, receiver: Sym, name: str, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Sym:
    """The method's result, or `DECLINED`."""
    if name not in _METHODS or not routines.is_in_plain_loop(t):
        return DECLINED
    try:
        inspect.signature(_METHODS[name]).bind(t, receiver, *args, **kwargs)
    except TypeError:
        return DECLINED
    cls: Any = class_of(receiver)
    if not _draws_as_we_do(cls, name):
        return DECLINED

    def record() -> Sym:
        given = args if name == "shuffle" else [t.canonical(opened(t, x)) for x in args]
        named = {key: t.canonical(opened(t, x)) for key, x in kwargs.items()}
        result: Sym = _METHODS[name](t, receiver, *given, **named)
        return result

    return attempt(t, record)
