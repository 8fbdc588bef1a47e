"""Loops over arrays of up to 128 elements, with one axis or two, whose lengths may vary.

Each operation has a loop and a result of its own, as in NumPy, but none of NumPy's overhead. A loop
writes only to a new array, so a check that fails in the middle of one can still exit.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence

from tracejit.backend.builder import Reg
from tracejit.ir.originals import np
from tracejit.objects.core import boxing
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import DTYPES, Kind
from tracejit.objects.model.shapes import SMALL
from tracejit.objects.model.values import Num
from tracejit.objects.operations.views import Axis, View

#: NumPy sums this many elements or more in as many running totals.
TOTALS = 8


class Declined(Exception):
    """Such elements have no native form of an operation."""


def _is_whole_matrix(view: View) -> bool:
    return view.rank == 2 and not view.fixed and all(x.length is None for x in view.axes)


def suits(p: Path, view: View) -> bool:
    """Whether it is predicted to be small, and no such prediction has failed here."""
    if view.rank > 2 or p.failures or not all(view.is_small(p, k) for k in range(view.rank)):
        return False
    if _is_whole_matrix(view) and view.whole.shape.has_large_matrices():  # type: ignore[union-attr]
        return False
    steady = (view.predicted_length(p, k) or 1 for k in range(view.rank))
    return functools.reduce(operator.mul, steady) <= SMALL


def checked_lengths(p: Path, views: Sequence[View]) -> list[Reg]:
    """The lengths of the first array, which is small and not empty. The others must fit them."""
    fn, first = p.fn, views[0]
    lengths = [first.length(p, k) for k in range(first.rank)]
    for axis, length in enumerate(lengths):
        first.predict(p, axis, fn.icmp("ult", length - 1, SMALL))
    if first.rank == 2:
        is_small = fn.icmp("ule", lengths[0] * lengths[1], SMALL)
        if _is_whole_matrix(first):
            first.predict(p, 0, is_small)
        else:
            p.require(is_small, "a slice is large")
    for view in views[1:]:
        for axis, length in enumerate(lengths[-view.rank :]):
            p.require(fn.icmp("eq", view.length(p, axis), length), "two arrays differ in shape")
    return lengths


@contextlib.contextmanager
def each_position(p: Path, lengths: Sequence[Reg]) -> Iterator[list[Reg]]:
    """Raises `Declined` only after the loops have been closed."""
    declined = None
    with contextlib.ExitStack() as loops:
        try:
            yield [loops.enter_context(p.fn.count(p.word(0), x)) for x in lengths]
        except Declined as error:
            declined = error
    if declined is not None:
        raise declined


def element_at(p: Path, operand: View | Num, positions: Sequence[Reg]) -> Num:
    return operand.load(p, positions[-operand.rank :]) if isinstance(operand, View) else operand


def new_array(p: Path, kind: Kind, lengths: Sequence[Reg]) -> View:
    """One that has yet to be filled."""
    made = boxing.new_array(p, DTYPES[kind], lengths)
    ref = p.made(made, kinds.kind(np.ndarray, DTYPES[kind], len(lengths)), (kind, len(lengths)))
    ref.shape.add_axes([[int(length.constant or SMALL)] for length in lengths])
    p.tick(8)
    return View(ref, kind, tuple(map(Axis, range(len(lengths)))))


def mapped(
    p: Path, kind: Kind, rule: Callable[..., Num], widest: View, operands: Sequence[View | Num]
) -> View:
    views = [x for x in operands if isinstance(x, View)]
    lengths = checked_lengths(p, [widest, *(x for x in views if x is not widest)])
    for view in (x for x in views if x.rank == 2):
        p.require(view.is_in_c_order(p), "a matrix is not in C order")
    result = new_array(p, kind, lengths)
    with each_position(p, lengths) as positions:
        result.write(positions, rule(*(element_at(p, x, positions) for x in operands)))
    return result


def overwrite(p: Path, target: View, source: View | Num) -> None:
    """`source` is a number, or a new array of the target's kind."""
    lengths = checked_lengths(p, [target, source] if isinstance(source, View) else [target])
    target.require_writeable(p)
    with each_position(p, lengths) as positions:
        target.write(positions, element_at(p, source, positions))
    p.effect()


def folded(
    p: Path, view: View, start: Sequence[Num], step: Callable[..., Sequence[Num]]
) -> list[Num]:
    """`step(position, element, *totals)` gives the next totals. The position is a flat one."""
    fn, lengths = p.fn, checked_lengths(p, [view])
    slots = [fn.alloca(x.reg.elem) for x in start]

    def keep(totals: Sequence[Num]) -> None:
        for slot, total in zip(slots, totals, strict=True):
            fn.store(total.reg, slot)

    def kept() -> list[Num]:
        return [
            Num(x.kind, fn.load(slot, x.reg.elem)) for slot, x in zip(slots, start, strict=True)
        ]

    keep(start)
    with each_position(p, lengths) as positions:
        flat = positions[0] * lengths[1] + positions[1] if view.rank == 2 else positions[0]
        keep(step(flat, view.load(p, positions), *kept()))
    return kept()


def sum_of_totals(totals: Sequence[Num], add: Callable[..., Num]) -> Num:
    """NumPy adds its running totals in pairs, and then those sums in pairs."""
    while len(totals) > 1:
        totals = [add(*totals[k : k + 2]) for k in range(0, len(totals), 2)]
    return totals[0]


def total(
    p: Path, views: Sequence[View], zero: Num, term: Callable[..., Num], add: Callable[..., Num]
) -> Num:
    """The sum of a term for each position, in the order of NumPy's additions."""
    fn, lengths, elem = p.fn, checked_lengths(p, views), zero.reg.elem
    size, totals = functools.reduce(operator.mul, lengths), fn.alloca(elem, count=TOTALS)
    whole = size & -TOTALS

    def slot(k: Reg | int) -> Reg:
        return fn.offset(totals, k, elem)

    def add_terms(start: Reg, count: Reg, mask: int) -> None:
        with each_position(p, [count]) as (k,):
            flat = start + k
            positions = (
                [fn.binary(x, flat, lengths[1]) for x in ("udiv", "urem")]
                if lengths[1:]
                else [flat]
            )
            running = Num(zero.kind, fn.load(place := slot(k & mask), elem))
            fn.store(add(running, term(*(x.load(p, positions) for x in views))).reg, place)

    for k in range(TOTALS):
        fn.store(zero.reg, slot(k))
    add_terms(p.word(0), whole, TOTALS - 1)
    parts = [Num(zero.kind, fn.load(slot(k), elem)) for k in range(TOTALS)]
    fn.store(sum_of_totals(parts, add).reg, slot(0))
    add_terms(whole, size - whole, 0)
    return Num(zero.kind, fn.load(slot(0), elem))
