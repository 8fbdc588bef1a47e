"""What is common to the values that one variable has on several paths.

A template says which parts are fixed, and which must be passed at run time.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from tracejit.frontend.effects import lifetimes
from tracejit.frontend.model.state import Restart, Tracer
from tracejit.frontend.model.symbolic import (
    Choice,
    Fields,
    Mixed,
    Ref,
    Sym,
    assemble,
    parts,
    reachable,
    tag_of,
)
from tracejit.ir.nodes import root_of
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly
from tracejit.ir.python.expressions import example_of
from tracejit.ir.values import (
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    INT_MAX,
    INT_MIN,
    SIZE_MAX,
    Access,
    Array,
    DType,
    Object,
    Operand,
    Scalar,
    Value,
    integer_range,
    is_array,
    is_dynamic,
    is_scalar,
    key_of,
    type_of,
    values_in,
)
from tracejit.ops import facts, numbers
from tracejit.reasons import Reason, Unsupported

_MAX_OPTIONS = 8
_NO_SPAN = (INT_MAX, INT_MIN)


@dataclass(frozen=True, eq=False)
class Same:
    """One value, which exists before the paths part."""

    value: Sym

    def __eq__(self, other: object) -> bool:
        return type(other) is Same and identical(self.value, other.value)

    __hash__ = None  # type: ignore[assignment]


@dataclass(frozen=True)
class Number:
    kinds: frozenset[Scalar]
    span: tuple[int, int] = _NO_SPAN
    #: Whether every Python float or complex among them is exact in any float dtype.
    short: bool = True

    @property
    def payload(self) -> Scalar | None:
        """The type that holds each of them exactly, if there is one."""
        strong = [kind for kind in self.kinds if not kind.weak]
        widest = strong[0] if strong else max(self.kinds, key=tag_of)
        if len(strong) > 1 or not all(self._fits(k, widest.dtype) for k in self.kinds - {widest}):
            return None
        return widest

    def _fits(self, kind: Scalar, dtype: DType) -> bool:
        if kind == INT and dtype.kind != "b":
            if dtype.kind in "iu":
                low, high = integer_range(dtype)
                return low <= self.span[0] and self.span[1] <= high
            return max(map(abs, self.span)) <= 1 << int(np.finfo(dtype).nmant)
        if kind in (FLOAT, COMPLEX) and dtype.kind in ("fc" if kind == FLOAT else "c"):
            return self.short or np.can_cast(kind.dtype, dtype)
        return kind == BOOL


@dataclass(frozen=True)
class Grid:
    """An array. None stands for a size or stride that varies."""

    dtype: DType
    shape: tuple[Index | None, ...]
    #: None where it is dense.
    strides: tuple[Index | None, ...] | None
    order: tuple[int, ...]
    access: Access
    born: int
    examples: tuple[Any, ...] = field(compare=False)


@dataclass(frozen=True)
class Thing:
    cls: type | None
    example: Any = field(compare=False)


@dataclass(frozen=True)
class Group:
    cls: type
    items: tuple[Template, ...]


@dataclass(frozen=True)
class Either:
    options: tuple[Template, ...]


Template: TypeAlias = Same | Number | Grid | Thing | Group | Either


def identical(left: Sym, right: Sym) -> bool:
    if left is right:
        return True
    if type(left) is not type(right):
        return False
    if (items := parts(left)) is not None:
        others = parts(right) or ()
        return len(items) == len(others) and all(map(identical, items, others))
    return bool(key_of(left) == key_of(right))


def _number(value: Sym) -> Number | None:
    if type(value) is Mixed:
        dtype = type_of(value.payload).dtype
        return Number(
            value.kinds, value.span, dtype.char in "efF" or not value.kinds & {FLOAT, COMPLEX}
        )
    if not is_scalar(value):
        return None
    kind = type_of(value)
    if kind == INT:
        low, high = numbers.range_of(value)
        if not is_dynamic(value) and not INT_MIN <= value <= INT_MAX:
            return None
        return Number(frozenset({kind}), (max(low, INT_MIN), min(high, INT_MAX)))
    short = kind not in (FLOAT, COMPLEX) or (
        not is_dynamic(value) and value in (0, 1, -1, 0.5, float("inf"), float("-inf"))
    )
    return Number(frozenset({kind}), short=short)


class Joiner:
    """Builds templates for the paths through a region that began at `since`."""

    def __init__(self, t: Tracer, since: int, widen: bool = False) -> None:
        self.t, self.since, self.widen = t, since, widen

    def _is_old(self, value: Sym) -> bool:
        operands = reachable([value], {})
        return all(v.since < self.since for operand in operands for v in values_in(operand))

    def describe(self, value: Sym) -> Template:
        return Same(value) if self._is_old(value) else self.opened(value)

    def opened(self, value: Sym) -> Template:
        """A template that lets the value vary."""
        if (number := _number(value)) is not None:
            return number
        if type(value) is Choice:
            return self._either([self.describe(option) for option in value.options.values()])
        if is_array(value):
            return self._grid(self.t.settle(value))
        if type(value) is Value:
            return Thing(value.type.cls, value.example)
        if (items := parts(value)) is not None:
            return Group(type(value), tuple(map(self.describe, items)))
        return Same(value)

    def _grid(self, array: Value) -> Grid:
        kind = array.type
        shape, strides = (
            tuple(n if self._is_old(n) else None for n in sizes)
            for sizes in (kind.shape, kind.strides)
        )
        born = min(root_of(array).born, self.since)
        examples = tuple(map(example_of, kind.shape))
        # Python can read the stride of an axis of length one, which `is_dense` overlooks.
        is_dense = kind.strides == Array.dense(kind.dtype, kind.shape, kind.order).strides
        loose = None if is_dense else strides
        return Grid(kind.dtype, shape, loose, kind.order, kind.access, born, examples)

    def join(self, left: Template, right: Template) -> Template:
        return self._fuse(left, right) or self._either([left, right])

    def _open(self, template: Template) -> Template:
        return self.opened(template.value) if type(template) is Same else template

    def _as_option(self, value: Sym) -> Template:
        """An old value as one of several, with any object in it that has a finaliser passed on."""
        if not lifetimes.must_be_passed(self.t, value):
            return Same(value)
        if (items := parts(value)) is None:
            return self.opened(value)
        return Group(type(value), tuple(map(self._as_option, items)))

    def _either(self, templates: list[Template]) -> Template:
        options: list[Template] = []
        pending = templates[::-1]
        while pending:
            template = pending.pop()
            if type(opened := self._open(template)) is Either:
                pending += opened.options[::-1]
                continue
            if type(template) is Same:
                template = self._as_option(template.value)
            for k, option in enumerate(options):
                if fused := self._fuse(option, template):
                    options[k] = fused
                    break
            else:
                options.append(template)
        if len(options) > _MAX_OPTIONS:
            raise Unsupported(Reason.LIMIT, f"{_MAX_OPTIONS} types for one variable")
        return options[0] if len(options) == 1 else Either(tuple(options))

    def _fuse(self, left: Any, right: Any) -> Template | None:
        """One template for both, with no tag to tell them apart."""
        if left == right:
            return left  # type: ignore[no-any-return]
        left, right = self._open(left), self._open(right)
        cls = type(left)
        if cls is not type(right):
            return None
        if cls is Number:
            return self._fuse_numbers(left, right)
        if cls is Thing:
            return left if left.cls is right.cls else Thing(None, None)
        if cls is Grid:
            return self._fuse_grids(left, right)
        if cls is Group and left.cls is right.cls and len(left.items) == len(right.items):
            items = tuple(map(self.join, left.items, right.items))
            # Only a tuple's items may be of several kinds: code and keys must be fixed.
            is_fixed = issubclass(left.cls, tuple | slice) or Either not in map(type, items)
            if is_fixed and (left.cls is not Fields or type(items[0]) is Same):
                return Group(left.cls, items)
        return None

    def _fuse_numbers(self, left: Number, right: Number) -> Number | None:
        low, high = min(left.span[0], right.span[0]), max(left.span[1], right.span[1])
        if self.widen and left.span != _NO_SPAN:
            low = low if low == left.span[0] else 0 if low >= 0 else INT_MIN
            high = high if high == left.span[1] else INT_MAX
        fused = Number(left.kinds | right.kinds, (low, high), left.short and right.short)
        return fused if fused.payload else None

    def _fuse_grids(self, left: Grid, right: Grid) -> Grid | None:
        if (left.dtype, left.order, left.access) != (right.dtype, right.order, right.access):
            return None

        def common(a: Index | None, b: Index | None) -> Index | None:
            known = a is not None and b is not None and facts.assumed_equal(self.t, a, b)
            return a if known else None

        strides = None
        if left.strides is not None or right.strides is not None:
            strides = tuple(
                a if a == b else None for a, b in zip(*map(_strides, (left, right)), strict=True)
            )
        shape = tuple(map(common, left.shape, right.shape))
        return replace(left, shape=shape, strides=strides, born=min(left.born, right.born))

    def arguments(self, template: Template, value: Sym) -> list[Operand]:
        """What a jump passes for a value that the template covers."""
        if type(template) is Same:
            return []
        if type(value) is Choice or type(template) is Either:
            return self._tagged(template, value)
        if type(template) is Number:
            assert template.payload is not None
            mixed = type(value) is Mixed
            payload = numbers.convert(self.t, value.payload if mixed else value, template.payload)
            tag = value.tag if mixed else tag_of(type_of(value))
            return [tag, payload] if len(template.kinds) > 1 else [payload]
        if type(template) is Grid:
            wanted = (*template.shape, *(template.strides or ()))
            actual = (*value.type.shape, *value.type.strides)
            return [*(n for fixed, n in zip(wanted, actual, strict=False) if fixed is None), value]
        if type(template) is Group:
            pairs = zip(template.items, parts(value) or (), strict=True)
            return [operand for pair in pairs for operand in self.arguments(*pair)]
        return [value]

    def _tagged(self, template: Template, value: Sym) -> list[Operand]:
        targets = template.options if type(template) is Either else (template,)
        is_opened = type(value) is Choice and Same(value) not in targets
        sources = value.options if is_opened else {0: value}
        tag: Any = None
        passed: list[list[Operand] | None] = [None] * len(targets)
        for code, option in sources.items():
            kind = self.describe(option)
            k = next(k for k, target in enumerate(targets) if self._fuse(target, kind) == target)
            new, old = self.arguments(targets[k], option), passed[k]
            if tag is not None:
                picked = facts.compare(self.t, np.equal, value.tag, code)
                if old is not None:
                    new = [self._select(picked, *pair) for pair in zip(new, old, strict=True)]
            tag = k if tag is None else numbers.select(self.t, picked, k, tag)
            passed[k] = new
        filled = [fillers(t) if x is None else x for t, x in zip(targets, passed, strict=True)]
        return [tag] * (type(template) is Either) + [x for group in filled for x in group]

    def _select(self, condition: Operand, yes: Operand, no: Operand) -> Operand:
        if yes is None or no is None or not is_scalar(yes):
            raise Unsupported(Reason.CONSTRUCT, "a variable of this many kinds")
        return numbers.select(self.t, condition, yes, no)


def _strides(grid: Grid) -> tuple[Index | None, ...]:
    if grid.strides is not None:
        return grid.strides
    strides: list[Index | None] = [None] * len(grid.shape)
    step: Index | None = 1
    for axis in reversed(grid.order):
        size = grid.shape[axis]
        strides[axis], step = step, None if step is None or size is None else step * size
    return tuple(strides)


def fillers(template: Template) -> list[Operand | None]:
    """What a jump passes for a value that is absent on its path."""
    made: list[Value] = []

    def define(kind: Any) -> Value:
        made.append(Value(kind))
        return made[-1]

    instantiate(template, define)
    return [
        value.type.cls(min(max(value.low, 0), value.high)) if is_scalar(value) else None
        for value in made
    ]


def instantiate(template: Template, define: Callable[[Any], Value]) -> Sym:
    """The value after the paths meet, with a new parameter for each part that varies."""

    def integer(low: int, high: int, example: Any = None) -> Poly:
        atom = define(INT)
        atom.low, atom.high, atom.example = low, high, example
        return Poly.of(atom)

    if isinstance(template, Same):
        return template.value
    if isinstance(template, Number):
        payload: Operand
        tag = integer(0, 4) if len(template.kinds) > 1 else None
        if template.payload == INT:
            low, high = template.span
            payload = integer(*((min(low, 0), max(high, 1)) if tag is not None else (low, high)))
        else:
            payload = define(template.payload).operand
        return payload if tag is None else Mixed(tag, payload, template.kinds, template.span)
    if isinstance(template, Grid):
        pairs = zip(template.shape, template.examples, strict=True)
        shape = [integer(0, SIZE_MAX, example) if n is None else n for n, example in pairs]
        kind = replace(Array.dense(template.dtype, shape, template.order), access=template.access)
        if template.strides is not None:
            steps = (integer(-SIZE_MAX, SIZE_MAX) if n is None else n for n in template.strides)
            kind = replace(kind, strides=tuple(steps))
        array = define(kind)
        array.born = template.born
        return array
    if isinstance(template, Thing):
        thing = define(Object(template.cls))
        thing.example, thing.born = template.example, 0
        return thing
    if isinstance(template, Group):
        return assemble(template.cls, [instantiate(item, define) for item in template.items])
    choice = integer(0, len(template.options) - 1)
    return Choice(choice, {k: instantiate(x, define) for k, x in enumerate(template.options)})


def check_contents(t: Tracer, ref: Ref, template: Template, since: int) -> None:
    """A list that grows, or an object that gains a field, cannot stay symbolic."""
    if type(template) is Either and ref.cls is not types.CellType:
        if sites := {site for place, site in t.decidable if place > since}:
            t.memory.decided |= sites
            raise Restart
        raise t.realise(ref)
