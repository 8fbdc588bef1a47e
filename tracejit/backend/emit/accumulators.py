"""Reductions in registers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracejit.backend import elements
from tracejit.backend.builder import Reg
from tracejit.backend.elements import Element
from tracejit.backend.elements.values import each, lanes_of, parts_of
from tracejit.backend.emit.scope import Scope, StackSlot
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Fn
from tracejit.ir.originals import np
from tracejit.ir.values import INT_MAX, DType, Operand, number_in, type_of

#: A block of a `Sum` ends after this many additions to each lane.
BLOCK = 32
_INT64 = np.dtype(np.int64)
_BOOL = np.dtype(bool)


class Accumulator:
    """A running reduction with one element op, which keeps a total for each lane.

    With `across`, the lanes are parts of one reduction, and `finish` combines them.
    """

    def __init__(self, scope: Scope, begin: Node, lanes: int, across: bool) -> None:
        self.scope, self.fn, self.op = scope, scope.fn, begin.fn
        self.dtype, self.lanes, self.across = type_of(begin.value).dtype, lanes, across
        self.total = self._variable(self.dtype, begin.value)
        #: How many loops are open where it begins.
        self.depth = 0

    def _variable(self, dtype: DType, start: Any) -> StackSlot:
        variable = StackSlot(self.fn, dtype, self.lanes)
        variable.set(elements.constant(self.fn, start, dtype, self.lanes))
        return variable

    def _apply(self, op: Any, dtype: DType, *operands: Element, result: DType | None = None) -> Any:
        return elements.apply(self.fn, op, (*[dtype] * len(operands), result or dtype), operands)

    def _where(self, condition: Reg, yes: Element, no: Element) -> Element:
        return each(lambda a, b: self.fn.fence(self.fn.select(condition, a, b)), yes, no)

    def _active(self) -> Reg | None:
        return self.scope.lanes.mask if self.across and self.scope.lanes else None

    def _operand(self, operand: Operand, idle: Any) -> Element:
        value, mask = self.scope.element(operand, self.lanes), self._active()
        if mask is None:
            return value
        # The fence makes LLVM compute every lane as written. Otherwise it could fill the idle
        # ones with numbers that raise a flag.
        filler = elements.constant(self.fn, idle, type_of(operand).dtype, self.lanes)
        return self._where(mask, each(self.fn.fence, value), filler)

    def add(self, node: Node) -> None:
        value = self._operand(node.value, node.accumulator.node.value)
        self.total.set(self._apply(self.op, self.dtype, self.total.get(), value))

    def is_decided(self) -> Reg | None:
        """True once no further element can change the result. None if the op never stops early."""
        if self.dtype.kind != "b" or self.op not in (np.logical_or, np.logical_and):
            return None
        total: Any = self.total.get()
        return self.fn.any(total if self.op is np.logical_or else ~total)

    def _folded(
        self, values: list[Element], combine: Callable[..., list[Element]]
    ) -> list[Element]:
        """Halve the vectors until one lane is left."""
        while self.across and (lanes := lanes_of(values[0])) > 1:
            halves = [range(lanes // 2), range(lanes // 2, lanes)]
            values = combine(*([self._half(x, picks) for x in values] for picks in halves))
        return values

    def _half(self, value: Element, picks: range) -> Element:
        if len(picks) == 1:
            return each(lambda part: self.fn.lane(part, picks[0]), value)
        return each(lambda part: self.fn.shuffle(part, None, picks), value)

    def _reduced(self, value: Element, dtype: DType) -> Element:
        return self._folded([value], lambda a, b: [self._apply(self.op, dtype, *a, *b)])[0]

    def finish(self) -> list[Element]:
        return [self._reduced(self.total.get(), self.dtype)]


class Sum(Accumulator):
    """Adds a block at a time in a narrow type, and the blocks in a wide one.

    For float64 the wide total carries its rounding error along. Either way the error
    stays that of one short block, which is no worse than NumPy's pairwise sum.
    """

    def __init__(self, scope: Scope, begin: Node, lanes: int, across: bool, source: DType) -> None:
        super().__init__(scope, begin, lanes, across)
        dtype = self.dtype
        self.wide = np.result_type(dtype, np.float64) if dtype.kind in "fc" else dtype
        self.narrow = dtype
        if dtype.kind in "iu" and source.itemsize <= 2 < dtype.itemsize:
            self.narrow = np.dtype(f"i{2 * source.itemsize}")
        self.total = self._variable(self.wide, 0)
        self.block = self._variable(self.narrow, 0)
        self.lost = self._variable(self.wide, 0) if dtype.char in "dD" else None

    def add(self, node: Node) -> None:
        source = type_of(node.value).dtype
        value = elements.cast(self.fn, self._operand(node.value, 0), source, self.narrow)
        self.block.set(each(lambda a, b: a + b, self.block.get(), value))

    def end_block(self) -> None:
        """Add the block to the wide total, and start an empty one."""
        fn, old = self.fn, self.total.get()
        block = elements.cast(fn, self.block.get(), self.narrow, self.wide)
        self.block.set(elements.constant(fn, 0, self.narrow, self.lanes))
        self.total.set(new := each(lambda a, b: a + b, old, block))
        if self.lost is not None:
            self.lost.set(each(self._error, self.lost.get(), old, block, new))

    def _error(self, lost: Reg, old: Reg, block: Reg, new: Reg) -> Reg:
        """Add the rounding error of `old + block` to `lost`, unless the sum is huge or not finite.

        The error is exact unless the block outweighs the total. Then it is off by one rounding.
        """
        fn = self.fn
        safe = fn.fcmp("olt", fn.intrinsic("fabs", new), 1e300)
        a, b, total = (fn.fence(fn.select(safe, x, 0.0)) for x in (old, block, new))
        return lost + (b - (total - a))

    def finish(self) -> list[Element]:
        rest = elements.cast(self.fn, self.block.get(), self.narrow, self.wide)
        if self.lost is not None:
            rest = each(lambda a, b: a + b, rest, self.lost.get())
        total = each(lambda a, b: a + b, self.total.get(), rest)
        return [elements.cast(self.fn, self._reduced(total, self.wide), self.wide, self.dtype)]


class Extreme(Accumulator):
    """The least or greatest float. A separate flag notes NaN, so a step is one instruction."""

    def __init__(self, scope: Scope, begin: Node, lanes: int, across: bool) -> None:
        super().__init__(scope, begin, lanes, across)
        self.start = begin.value
        self.ordering = "olt" if begin.fn in (np.minimum, Fn.ARGMIN) else "ogt"
        self.met_nan = self._variable(_BOOL, False)

    def take(self, operand: Operand) -> tuple[Reg, Reg]:
        """Add a value. Returns the lanes in which it is the best so far, and those where it is NaN.

        Idle lanes need no mask: they repeat lane 0, which cannot change the result.
        """
        fn, value = self.fn, self.scope.reg(operand, self.lanes)
        (best,) = parts_of(self.total.get())
        is_nan = fn.fcmp("uno", value, value)
        number = fn.fence(fn.select(is_nan, float(number_in(self.start)), value))
        # A plain comparison raises no flag here, because neither operand is NaN.
        wins = fn.value(f"fcmp {self.ordering} {number}, {best.name}", "i1", number.lanes)
        self.total.set(fn.select(wins, number, best))
        return wins, is_nan

    def add(self, node: Node) -> None:
        self.met_nan.set(self.take(node.value)[1] | self.met_nan.get())  # type: ignore[operator]

    def finish(self) -> list[Element]:
        met_nan: Any = self.met_nan.get()
        (best,) = super().finish()
        nan = elements.constant(self.fn, np.nan, self.dtype, lanes_of(best))
        return [self._where(self.fn.any(met_nan) if self.across else met_nan, nan, best)]


class Search(Accumulator):
    """`argmin` or `argmax`: the first NaN, or else the first of the best."""

    def __init__(self, scope: Scope, begin: Node, lanes: int, across: bool) -> None:
        super().__init__(scope, begin, lanes, across)
        self.position = self._variable(_INT64, 0)
        self._floats = Extreme(scope, begin, lanes, across) if self.dtype.char in "fd" else None
        self._first_nan = self._variable(_INT64, INT_MAX)

    def _beats(self, new: Any, old: Any) -> Reg:
        if self.dtype.kind == "f":
            ordering = self.fn.fcmp("ult" if self.op is Fn.ARGMIN else "ugt", new, old)
            return ordering & self.fn.fcmp("ord", old, old)
        compare = np.less if self.op is Fn.ARGMIN else np.greater
        return self._apply(compare, self.dtype, new, old, result=_BOOL)  # type: ignore[no-any-return]

    def add(self, node: Node) -> None:
        assert node.position is not None
        fn, position = self.fn, self.scope.reg(node.position, self.lanes)
        if self._floats is None:
            value = self.scope.element(node.value, self.lanes)
            wins = self._beats(value, self.total.get())  # Idle lanes repeat lane 0.
            self.total.set(self._where(wins, value, self.total.get()))
        else:
            wins, is_nan = self._floats.take(node.value)
            with fn.when(fn.any(is_nan), rare=True):
                first: Any = self._first_nan.get()
                self._first_nan.set(
                    fn.intrinsic("smin", first, fn.select(is_nan, position, INT_MAX))
                )
        self.position.set(self._where(wins, position, self.position.get()))

    def is_decided(self) -> Reg | None:
        if self.dtype.kind != "b":
            return None
        found: Any = self.total.get()
        return self.fn.any(found if self.op is Fn.ARGMAX else ~found)

    def finish(self) -> list[Element]:
        def better(left: Any, right: Any) -> list[Element]:
            earlier = self.fn.icmp("slt", right[0], left[0])
            wins = self._beats(right[1], left[1]) | (earlier & ~self._beats(left[1], right[1]))
            return [self._where(wins, new, old) for new, old in zip(right, left, strict=True)]

        position, best = self.position.get(), (self._floats or self).total.get()
        if self._floats is not None:
            first: Any = self._first_nan.get()
            met_nan = self.fn.icmp("ne", first, INT_MAX)
            nan = elements.constant(self.fn, np.nan, self.dtype, self.lanes)
            position, best = self._where(met_nan, first, position), self._where(met_nan, nan, best)
        return self._folded([position, best], better)


def begin(scope: Scope, node: Node, lanes: int, across: bool, source: DType) -> Accumulator:
    dtype = type_of(node.value).dtype
    if node.fn in (Fn.ARGMIN, Fn.ARGMAX):
        return Search(scope, node, lanes, across)
    if node.fn is np.add and dtype.kind != "b":
        return Sum(scope, node, lanes, across, source)
    if node.fn in (np.minimum, np.maximum) and dtype.char in "fd":
        return Extreme(scope, node, lanes, across)
    return Accumulator(scope, node, lanes, across)
