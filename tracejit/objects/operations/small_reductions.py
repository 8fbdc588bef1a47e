"""NumPy's reductions of a small array whose length may vary, each as a loop."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from tracejit.ir.originals import np
from tracejit.objects.core.narrowing import as_number
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import BOOL, INT, NP_BOOL, NP_INT, Kind
from tracejit.objects.model.values import Num, Outcome, Value
from tracejit.objects.operations import arrays, numbers, small_arrays, ufuncs, vectors
from tracejit.objects.operations.registry import intrinsic
from tracejit.objects.operations.small_arrays import Declined
from tracejit.objects.operations.vector_functions import applied, square_root
from tracejit.objects.operations.views import View, view_of

#: Gives the result, from its kind and the operands.
Formula = Callable[..., Num]


def _zero(p: Path, kind: Kind) -> Num:
    return Num(kind, p.fn.const(kinds.REGISTERS[kind], 0))


def _sum_of(p: Path, kind: Kind, term: Callable[..., Num], *views: View) -> Num:
    def converted(*elements: Num) -> Num:
        return term(*(arrays.converted(p, x, kind) for x in elements))

    add = functools.partial(applied, p, operator.add)
    return small_arrays.total(p, views, _zero(p, kind), converted, add)


def _sum(p: Path, kind: Kind, view: View) -> Num:
    return _sum_of(p, kind, lambda x: x, view)


def _dot(p: Path, kind: Kind, left: View, right: View) -> Num:
    if left.rank != 1 or right.rank != 1:
        raise Declined
    return _sum_of(p, kind, functools.partial(applied, p, operator.mul), left, right)


def _per_element(p: Path, view: View, total: Num) -> Num:
    size = functools.reduce(operator.mul, (view.length(p, k) for k in range(view.rank)))
    return applied(p, operator.truediv, total, Num(INT, size, 8))


def _mean(p: Path, kind: Kind, view: View) -> Num:
    return _per_element(p, view, _sum(p, kind, view))


def _square(p: Path, number: Num) -> Num:
    return applied(p, operator.mul, number, number)


def _variance(p: Path, kind: Kind, view: View) -> Num:
    mean = _mean(p, kind, view)
    squares = _sum_of(p, kind, lambda x: _square(p, applied(p, operator.sub, x, mean)), view)
    return _per_element(p, view, squares)


def _norm(p: Path, kind: Kind, view: View) -> Num:
    return square_root(p, _sum_of(p, kind, functools.partial(_square, p), view))


def _count(p: Path, view: View, test: Callable[[Num], Any]) -> Num:
    def step(_: Any, element: Num, count: Num) -> list[Num]:
        return [Num(NP_INT, count.reg + p.fn.convert("zext", test(element), "i64"))]

    return small_arrays.folded(p, view, [_zero(p, NP_INT)], step)[0]


def _any(p: Path, view: View, test: Callable[[Num], Any]) -> Num:
    return Num(NP_BOOL, p.fn.icmp("ne", _count(p, view, test).reg, 0))


def _extreme(comparison: Any, which: int, p: Path, kind: Kind, view: View) -> Num:
    """`which` is 0 for the element, and 1 for its position."""

    def step(position: Any, element: Num, best: Num, place: Num) -> list[Num]:
        if (beats := ufuncs.beats(p, comparison, element, best)) is None:
            raise Declined
        wins = beats.reg | p.fn.icmp("eq", position, 0)
        regs = p.fn.select(wins, element.reg, best.reg), p.fn.select(wins, position, place.reg)
        return [Num(best.kind, regs[0]), Num(NP_INT, regs[1])]

    return small_arrays.folded(p, view, [_zero(p, view.element), _zero(p, NP_INT)], step)[which]


def _register(function: Any, formula: Formula, count: int = 1, *also: Any) -> None:
    method = getattr(np.ndarray, function.__name__, function)

    @intrinsic(*{function, method, *also})
    def apply(p: Path, *operands: Value) -> Outcome:
        views = [x for x in (view_of(p, x) for x in operands) if x]
        if not len(views) == len(operands) == count or not small_arrays.suits(p, views[0]):
            return None
        kind = vectors.kind_given(function, *map(vectors.example_for, operands, views))
        try:
            result = formula(p, kind, *views) if kind else None
        except Declined:
            return None
        vectors.note_saving(p)
        return result


_register(np.sum, _sum)
_register(np.mean, _mean)
_register(np.var, _variance)
_register(np.std, lambda p, kind, view: square_root(p, _variance(p, kind, view)))
_register(np.linalg.norm, _norm)
_register(np.dot, _dot, 2, operator.matmul, np.matmul)
_register(np.count_nonzero, lambda p, _, view: _count(p, view, numbers.truth))
_register(np.any, lambda p, _, view: _any(p, view, numbers.truth))
_register(np.all, lambda p, _, view: Num(NP_BOOL, ~_any(p, view, lambda x: ~numbers.truth(x)).reg))
_register(np.max, functools.partial(_extreme, operator.gt, 0), 1, np.amax)
_register(np.min, functools.partial(_extreme, operator.lt, 0), 1, np.amin)
_register(np.argmax, functools.partial(_extreme, operator.gt, 1))
_register(np.argmin, functools.partial(_extreme, operator.lt, 1))


@intrinsic(np.cumsum, np.ndarray.cumsum)
def _running_total(p: Path, array: Value) -> Outcome:
    view = view_of(p, array)
    if view is None or view.rank != 1 or not small_arrays.suits(p, view):
        return None
    if (kind := view.element) not in (NP_INT, kinds.NP_FLOAT):
        return None
    result = small_arrays.new_array(p, kind, small_arrays.checked_lengths(p, [view]))

    def step(position: Any, element: Num, total: Num) -> list[Num]:
        result.write([position], total := applied(p, operator.add, total, element))
        return [total]

    start = Num(kind, p.fn.const("double", -0.0)) if kind is kinds.NP_FLOAT else _zero(p, kind)
    small_arrays.folded(p, view, [start], step)  # Adding to -0.0 keeps the sign of any zero.
    vectors.note_saving(p)
    return result.whole


@intrinsic(np.searchsorted, np.ndarray.searchsorted)
def _search_sorted(p: Path, array: Value, sought: Value) -> Outcome:
    """It counts the smaller elements, which is right only if they are in order."""
    view, number = view_of(p, array), as_number(p, sought)
    if view is None or number is None or view.rank != 1 or not small_arrays.suits(p, view):
        return None
    if view.element not in (NP_INT, kinds.NP_FLOAT) or number.reg.elem not in ("i64", "double"):
        return None

    def step(position: Any, element: Num, count: Num) -> list[Num]:
        is_less = applied(p, operator.lt, element, number).reg
        is_ordered = is_less | applied(p, operator.ge, element, number).reg
        is_in_turn = ~is_less | p.fn.icmp("eq", count.reg, position)
        p.require(is_ordered & is_in_turn, "an array is not sorted")
        return [Num(NP_INT, count.reg + p.fn.convert("zext", is_less, "i64"))]

    vectors.note_saving(p)
    return small_arrays.folded(p, view, [_zero(p, NP_INT)], step)[0]


@intrinsic(operator.contains)
def _contains(p: Path, array: Value, sought: Value) -> Outcome:
    view, number = view_of(p, array), as_number(p, sought)
    if view is None or number is None or not small_arrays.suits(p, view):
        return None
    try:
        found = _any(p, view, lambda x: applied(p, operator.eq, x, number).reg)
    except Declined:
        return None
    vectors.note_saving(p)
    return Num(BOOL, found.reg)
