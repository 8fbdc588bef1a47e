"""NumPy's functions of whole short vectors: making and converting them, sums and products."""

from __future__ import annotations

import functools
import itertools
import operator
import random
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from tracejit import tuning
from tracejit.ir.originals import np
from tracejit.objects.core.narrowing import as_number
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import DTYPES, INT, NP_FLOAT, Kind
from tracejit.objects.model.values import NONE, Const, Form, Num, Outcome, Value, is_none
from tracejit.objects.native.arithmetic import is_finite
from tracejit.objects.operations import arrays, mathematics, numbers, small_arrays, ufuncs, vectors
from tracejit.objects.operations.registry import intrinsic
from tracejit.objects.operations.small_arrays import TOTALS, Declined
from tracejit.objects.operations.vectors import elements_of, example_of, kind_given, new_vector
from tracejit.objects.operations.views import view_of

#: The kinds of elements, by the names and the ids of their dtypes, and the ids of their classes.
_NAMED = {key: kind for kind, x in DTYPES.items() for key in (x.name, id(x), id(x.type))}
_NAMED |= {
    key: kinds.kind(np.dtype(x).type) for x in (bool, int, float) for key in (x.__name__, id(x))
}
_DTYPE = ("dtype",)


def applied(p: Path, operation: Any, left: Num, right: Num) -> Num:
    if (result := numbers.binary(p, operation, left, right)) is None:
        raise Declined
    return result


def square_root(p: Path, number: Num) -> Num:
    return Num(number.kind, mathematics.evaluate(p, "sqrt", [number.reg]))


def _kind_named(dtype: Value) -> Kind | None:
    """The kind for a `dtype` argument."""
    value = dtype.value if type(dtype) is Const else None
    return _NAMED.get(value) if type(value) is str else _NAMED.get(id(value))


# Making vectors


@intrinsic(np.array, keywords=_DTYPE)
def _array(p: Path, items: Value, dtype: Value = NONE) -> Outcome:
    if (kind := _kind_named(dtype)) is None and not is_none(dtype):
        return None
    found = elements_of(p, items, kind=kind)
    if found:
        return new_vector(p, found)
    view = view_of(p, items)
    return view and (copy := vectors.copied(p, items, kind or view.element)) and copy.whole


@intrinsic(np.ndarray.astype)
def _cast(p: Path, items: Value, dtype: Value) -> Outcome:
    return None if is_none(dtype) else _array(p, items, dtype)


@intrinsic(np.copy, np.ndarray.copy)
def _copy(p: Path, items: Value) -> Outcome:
    return _array(p, items)


@intrinsic(np.asarray, keywords=_DTYPE)
def _as_array(p: Path, items: Value, dtype: Value = NONE) -> Outcome:
    view = view_of(p, items)
    is_same = view is not None and (is_none(dtype) or _kind_named(dtype) is view.element)
    return items if is_same else _array(p, items, dtype)


def _register_filled(function: Any, like: Any, value: int) -> None:
    def filled(p: Path, length: int | None, kind: Kind | None) -> Outcome:
        if kind is None or not length or not 0 < length <= tuning.SMALL_ARRAY:
            return None
        element = Num(kind, p.fn.const(kinds.REGISTERS[kind], value))
        if length <= tuning.LONGEST_VECTOR:
            return new_vector(p, [element] * length)
        made = small_arrays.new_array(p, kind, [p.word(length)])
        with small_arrays.each_position(p, [p.word(length)]) as positions:
            made.write(positions, element)
        vectors.note_saving(p)
        return made.whole

    @intrinsic(function, keywords=_DTYPE)
    def of_length(p: Path, length: Value, dtype: Value = NONE) -> Outcome:
        if (number := as_number(p, length)) is None or number.kind is not INT:
            return None
        kind = NP_FLOAT if is_none(dtype) else _kind_named(dtype)
        return filled(p, int(number.reg.constant or 0), kind)

    @intrinsic(like)
    def of_vector(p: Path, model: Value) -> Outcome:
        view = view_of(p, model)
        is_vector = view is not None and view.rank == 1
        return (
            filled(p, vectors.checked_length(p, view), view.element) if view and is_vector else None
        )


_register_filled(np.zeros, np.zeros_like, 0)
_register_filled(np.ones, np.ones_like, 1)


@intrinsic(np.empty, keywords=_DTYPE)
def _empty(p: Path, length: Value, dtype: Value = NONE) -> Outcome:
    """For a composite, which fills it, and has the length from a list."""
    kind, count = _kind_named(dtype), as_number(p, length)
    if kind is None or count is None or p.failures or not p.frame.is_ours:
        return None
    # Compiled code has no way to fail for want of memory, but a reserve that covers this much.
    p.require(p.fn.icmp("ule", count.reg, 1 << 16), "a list is long")
    vectors.note_saving(p)
    return small_arrays.new_array(p, kind, [count.reg]).whole


@intrinsic(tuple)
def _as_tuple(p: Path, items: Value) -> Outcome:
    found = elements_of(p, items) if vectors.is_array(p, items) else None
    return p.new_tuple(found) if found else None


@intrinsic(np.ndarray.tolist)
def _as_list(p: Path, items: Value) -> Outcome:
    if not vectors.is_array(p, items) or not (found := elements_of(p, items)):
        return None
    kind = kinds.kind_of(found[0].kind.cls(1).item())
    regs = [numbers.to_float(p, x) if x.reg.is_float else x.reg for x in found]
    return p.virtual(Form.LIST, (list,), {k: Num(kind, x) for k, x in enumerate(regs)})


# Reductions and products

#: Gives the result, from the elements of each operand in the kind of the result.
Formula = Callable[..., Num | list[Num]]


def _evaluate(p: Path, function: Any, formula: Formula, *operands: Value) -> Outcome:
    hint = vectors.common_length(p, operands)
    if not any(vectors.is_array(p, x) for x in operands) and function is not np.linalg.norm:
        return None
    columns = [x for x in (elements_of(p, x, hint) for x in operands) if x]
    if len(columns) < len(operands) or (function is np.cross and hint != 3):
        return None
    if (kind := kind_given(function, *map(example_of, columns))) is None:
        return None
    if function not in (np.argmax, np.argmin):
        columns = [[arrays.converted(p, x, kind) for x in column] for column in columns]
    try:
        result = formula(p, *columns)
    except Declined:
        return None
    if isinstance(result, list):
        return new_vector(p, result)
    vectors.note_saving(p)
    return Num(kind, result.reg)


def _register(function: Any, formula: Formula, count: int = 1, *also: Any) -> None:
    method = getattr(np.ndarray, function.__name__, function)

    @intrinsic(*{function, method, *also})
    def apply(p: Path, *operands: Value) -> Outcome:
        return _evaluate(p, function, formula, *operands) if len(operands) == count else None


def _fold(p: Path, operation: Any, elements: Sequence[Num]) -> Num:
    return functools.reduce(functools.partial(applied, p, operation), elements)


def _sum(p: Path, elements: list[Num]) -> Num:
    """In the order of NumPy's additions."""
    add, whole = operator.add, len(elements) - len(elements) % TOTALS
    terms = elements[whole:]
    if whole:
        totals = [_fold(p, add, elements[k:whole:TOTALS]) for k in range(TOTALS)]
        terms = [small_arrays.sum_of_totals(totals, functools.partial(applied, p, add)), *terms]
    return _fold(p, add, [Num(INT, p.word(0), 0), *terms])


def _mean(p: Path, elements: list[Num]) -> Num:
    return applied(p, operator.truediv, _sum(p, elements), Num(INT, p.word(len(elements)), 8))


def _position_of_extreme(comparison: Any, p: Path, elements: list[Num]) -> tuple[Num, Num]:
    best, position = elements[0], p.word(0)
    for k, element in enumerate(elements[1:], 1):
        if (wins := ufuncs.beats(p, comparison, element, best)) is None:
            raise Declined
        best = Num(best.kind, p.fn.select(wins.reg, element.reg, best.reg))
        position = p.fn.select(wins.reg, p.word(k), position)
    return best, Num(kinds.NP_INT, position)


@functools.cache
def _blas_fuses(length: int) -> bool:
    """Whether NumPy's `dot` of so many floats rounds once for each multiplication and addition."""
    draw = random.Random(0).random
    for _ in range(8):
        left, right, total = [draw() for _ in range(length)], [draw() for _ in range(length)], 0.0
        for x, y in zip(left, right, strict=True):
            total = float(Fraction(x) * Fraction(y) + Fraction(total))
        if total != np.dot(left, right):
            return False
    return True


def _dot(p: Path, left: list[Num], right: list[Num]) -> Num:
    """With the bits that BLAS gives, if that takes the products in turn."""
    products = [applied(p, operator.mul, x, y) for x, y in zip(left, right, strict=True)]
    if products[0].kind is not NP_FLOAT or not _blas_fuses(len(products)):
        return _fold(p, operator.add, [Num(INT, p.word(0), 0), *products])
    total = products[0].reg.like(0.0)
    for x, y in zip(left, right, strict=True):
        total = p.fn.intrinsic("fma", x.reg, y.reg, total)
    p.require(is_finite(total), numbers.NOT_FINITE)
    return Num(NP_FLOAT, total)


def _norm(p: Path, elements: list[Num]) -> Num:
    return square_root(p, _dot(p, elements, elements))


def _differences(p: Path, elements: list[Num]) -> list[Num]:
    if len(elements) < 2:
        raise Declined
    return [applied(p, operator.sub, y, x) for x, y in itertools.pairwise(elements)]


def _cross(p: Path, left: list[Num], right: list[Num]) -> list[Num]:
    """Of vectors with three elements."""

    def term(i: int, j: int) -> Num:
        return applied(p, operator.mul, left[i], right[j])

    return [applied(p, operator.sub, term(i, j), term(j, i)) for i, j in ((1, 2), (2, 0), (0, 1))]


_register(
    np.cumsum,
    lambda p, x: list(itertools.accumulate(x, functools.partial(applied, p, operator.add))),
)
_register(np.diff, _differences)
_register(np.sum, _sum)
_register(np.mean, _mean)
_register(np.prod, lambda p, x: _fold(p, operator.mul, x))
_register(np.any, lambda p, x: _fold(p, operator.or_, x))
_register(np.all, lambda p, x: _fold(p, operator.and_, x))
_register(np.max, lambda p, x: _position_of_extreme(operator.gt, p, x)[0], 1, np.amax)
_register(np.min, lambda p, x: _position_of_extreme(operator.lt, p, x)[0], 1, np.amin)
_register(np.argmax, lambda p, x: _position_of_extreme(operator.gt, p, x)[1])
_register(np.argmin, lambda p, x: _position_of_extreme(operator.lt, p, x)[1])
_register(np.linalg.norm, _norm)
_register(np.cross, _cross, 2)
_register(np.dot, _dot, 2, operator.matmul, np.matmul, np.inner)


@intrinsic(np.array_equal)
def _are_equal(p: Path, left: Value, right: Value) -> Outcome:
    if (
        found := vectors.mapped(p, np.equal, vectors.operator_rule(operator.eq), left, right)
    ) is None:
        return None
    has_numbers = any(as_number(p, x) is not None for x in (left, right))
    elements = None if has_numbers else elements_of(p, found)
    return Num(kinds.BOOL, _fold(p, operator.and_, elements).reg) if elements else None


@intrinsic(operator.matmul, np.matmul, np.dot, np.ndarray.dot)
def _transform(p: Path, matrix: Value, vector: Value) -> Outcome:
    """A small matrix times a vector."""
    view = view_of(p, matrix)
    if view is None or view.rank != 2 or view.element is not NP_FLOAT:
        return None
    height, found = view.predicted_length(p, 0), elements_of(p, vector, view.predicted_length(p, 1))
    if not height or not found or height * len(found) > 2 * tuning.LONGEST_VECTOR:
        return None
    vectors.checked_length(p, view, 0)
    vectors.checked_length(p, view, 1, len(found))
    column = [arrays.converted(p, x, NP_FLOAT) for x in found]
    rows = (
        [view.load(p, [p.word(i), p.word(j)]) for j in range(len(found))] for i in range(height)
    )
    return new_vector(p, [_dot(p, row, column) for row in rows])
