"""The lattice of abstract values, which describe a variable where several paths meet.

    if c: x, n = a[:k], 1
    else: x, n = a[:m], 2.5

After the branch, `x` is an `AnyArray` whose length varies, and `n` an `AnyNumber` that is an int
or a float. `Joiner.join` finds an abstract value that covers both paths. Each part that varies
becomes a parameter of the region (`instantiate`), for which each jump passes an operand
(`Joiner.arguments`): here a length, an array, a tag and a float64.

Whatever the paths agree on stays known, and later code is traced once, not once for each path.
The lattice rises from `Exact`, through the `Any...` classes and `Aggregate`, to `TaggedUnion`.
At a loop's header the join also widens ranges of ints, so that it soon reaches a fixed point.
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
    number_in,
    operand_in,
    type_of,
    value_in,
    values_in,
)
from tracejit.ops import facts, numbers
from tracejit.reasons import Reason, Unsupported

_MAX_OPTIONS = 8
_NO_SPAN = (INT_MAX, INT_MIN)


@dataclass(frozen=True, eq=False)
class Exact:
    """The same value on every path. It predates the region, so nothing is passed for it."""

    value: Sym

    def __eq__(self, other: object) -> bool:
        return type(other) is Exact and identical(self.value, other.value)

    __hash__ = None  # type: ignore[assignment]


@dataclass(frozen=True)
class AnyNumber:
    """A scalar of one of these types. If there are several, a tag is passed with it."""

    kinds: frozenset[Scalar]
    #: The range of the Python int, if that is among the types.
    span: tuple[int, int] = _NO_SPAN
    #: True if each Python float or complex that it may be is exact in any float dtype.
    is_narrow: bool = True

    @property
    def payload(self) -> Scalar | None:
        """The type that holds every possible value exactly, if there is one."""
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
            return self.is_narrow or np.can_cast(kind.dtype, dtype)
        return kind == BOOL


@dataclass(frozen=True)
class AnyArray:
    """An array. None stands for a size or stride that varies."""

    dtype: DType
    shape: tuple[Index | None, ...]
    #: None for a dense array, whose strides follow from its shape and order.
    strides: tuple[Index | None, ...] | None
    order: tuple[int, ...]
    access: Access
    is_packed: bool
    born: int
    examples: tuple[Any, ...] = field(compare=False)


@dataclass(frozen=True)
class AnyObject:
    """A real Python object. `cls` is None if its class varies."""

    cls: type | None
    example: Any = field(compare=False)


@dataclass(frozen=True)
class Aggregate:
    """A tuple, slice or `Compound`, with an abstract value for each of its `parts`."""

    cls: type
    items: tuple[AbstractValue, ...]


@dataclass(frozen=True)
class TaggedUnion:
    """One of several abstract values, and a tag that says which. It instantiates as a `Choice`."""

    options: tuple[AbstractValue, ...]


AbstractValue: TypeAlias = Exact | AnyNumber | AnyArray | AnyObject | Aggregate | TaggedUnion


def identical(left: Sym, right: Sym) -> bool:
    """Whether two symbolic values are known to be the same at run time."""
    if left is right:
        return True
    if type(left) is not type(right):
        return False
    if (items := parts(left)) is not None:
        others = parts(right) or ()
        return len(items) == len(others) and all(map(identical, items, others))
    return bool(key_of(left) == key_of(right))


def _number(value: Sym) -> AnyNumber | None:
    if type(value) is Mixed:
        dtype = type_of(value.payload).dtype
        return AnyNumber(
            value.kinds, value.span, dtype.char in "efF" or not value.kinds & {FLOAT, COMPLEX}
        )
    if not is_scalar(value):
        return None
    kind = type_of(value)
    if kind == INT:
        low, high = numbers.range_of(value)
        if not is_dynamic(value) and not INT_MIN <= number_in(value) <= INT_MAX:
            return None
        return AnyNumber(frozenset({kind}), (max(low, INT_MIN), min(high, INT_MAX)))
    is_narrow = kind not in (FLOAT, COMPLEX) or (
        not is_dynamic(value) and value in (0, 1, -1, 0.5, float("inf"), float("-inf"))
    )
    return AnyNumber(frozenset({kind}), is_narrow=is_narrow)


class Joiner:
    """The lattice's operations, for the paths through one region.

    `since` is the region's serial number. Only older values are in scope after the region, so only
    they can be `Exact`. With `widen`, a bound that a join moves goes straight to 0 or the extreme.
    """

    def __init__(self, t: Tracer, since: int, widen: bool = False) -> None:
        self.t, self.since, self.widen = t, since, widen

    def _predates_region(self, value: Sym) -> bool:
        operands = reachable([value], {})
        return all(v.since < self.since for operand in operands for v in values_in(operand))

    def abstract_of(self, value: Sym) -> AbstractValue:
        """The most precise abstract value that covers `value`."""
        return Exact(value) if self._predates_region(value) else self.generalise(value)

    def generalise(self, value: Sym) -> AbstractValue:
        """An abstract value that covers `value` and others of its type."""
        if (number := _number(value)) is not None:
            return number
        if type(value) is Choice:
            return self._union([self.abstract_of(option) for option in value.options.values()])
        if is_array(value):
            return self._of_array(self.t.canonical(value))
        if type(value) is Value:
            return AnyObject(value.type.cls, value.example)
        if (items := parts(value)) is not None:
            return Aggregate(type(value), tuple(map(self.abstract_of, items)))
        return Exact(value)

    def _of_array(self, array: Value) -> AnyArray:
        kind = array.type
        shape, strides = (
            tuple(n if self._predates_region(n) else None for n in sizes)
            for sizes in (kind.shape, kind.strides)
        )
        born = min(root_of(array).born, self.since)
        examples = tuple(map(example_of, kind.shape))
        # Python can read the stride of an axis of length one, which `is_dense` overlooks.
        is_dense = kind.strides == Array.dense(kind.dtype, kind.shape, kind.order).strides
        loose = None if is_dense and not kind.is_packed else strides
        layout = kind.order, kind.access, kind.is_packed
        return AnyArray(kind.dtype, shape, loose, *layout, born, examples)

    def join(self, left: AbstractValue, right: AbstractValue) -> AbstractValue:
        return self._join_untagged(left, right) or self._union([left, right])

    def _varying(self, abstract: AbstractValue) -> AbstractValue:
        return self.generalise(abstract.value) if type(abstract) is Exact else abstract

    def _as_option(self, value: Sym) -> AbstractValue:
        """`value` as one option of a union. An object with a finaliser is passed, not `Exact`."""
        if not lifetimes.must_be_passed(self.t, value):
            return Exact(value)
        if (items := parts(value)) is None:
            return self.generalise(value)
        return Aggregate(type(value), tuple(map(self._as_option, items)))

    def _union(self, members: list[AbstractValue]) -> AbstractValue:
        """Join these, with one option for each group of them that needs no tag."""
        options: list[AbstractValue] = []
        pending = members[::-1]
        while pending:
            abstract = pending.pop()
            if type(nested := self._varying(abstract)) is TaggedUnion:
                pending += nested.options[::-1]
                continue
            if type(abstract) is Exact:
                abstract = self._as_option(abstract.value)
            for k, option in enumerate(options):
                if joined := self._join_untagged(option, abstract):
                    options[k] = joined
                    break
            else:
                options.append(abstract)
        if len(options) > _MAX_OPTIONS:
            raise Unsupported(Reason.MANY_TYPES, f"over {_MAX_OPTIONS}")
        return options[0] if len(options) == 1 else TaggedUnion(tuple(options))

    def _join_untagged(self, left: Any, right: Any) -> AbstractValue | None:
        """The join, or None if only a `TaggedUnion` covers both."""
        if left == right:
            return left  # type: ignore[no-any-return]
        left, right = self._varying(left), self._varying(right)
        cls = type(left)
        if cls is not type(right):
            return None
        if cls is AnyNumber:
            return self._join_numbers(left, right)
        if cls is AnyObject:
            return left if left.cls is right.cls else AnyObject(None, None)
        if cls is AnyArray:
            return self._join_arrays(left, right)
        if cls is Aggregate and left.cls is right.cls and len(left.items) == len(right.items):
            items = tuple(map(self.join, left.items, right.items))
            # Only a tuple's items may be of several kinds: code and keys must be fixed.
            is_fixed = issubclass(left.cls, tuple | slice) or TaggedUnion not in map(type, items)
            if is_fixed and (left.cls is not Fields or type(items[0]) is Exact):
                return Aggregate(left.cls, items)
        return None

    def _join_numbers(self, left: AnyNumber, right: AnyNumber) -> AnyNumber | None:
        low, high = min(left.span[0], right.span[0]), max(left.span[1], right.span[1])
        if self.widen and left.span != _NO_SPAN:
            low = low if low == left.span[0] else 0 if low >= 0 else INT_MIN
            high = high if high == left.span[1] else INT_MAX
        joined = AnyNumber(
            left.kinds | right.kinds, (low, high), left.is_narrow and right.is_narrow
        )
        return joined if joined.payload else None

    def _join_arrays(self, left: AnyArray, right: AnyArray) -> AnyArray | None:
        if (left.dtype, left.order, left.access) != (right.dtype, right.order, right.access):
            return None
        if left.is_packed != right.is_packed:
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

    def arguments(self, abstract: AbstractValue, value: Sym) -> list[Operand]:
        """The operands that a jump passes for `value`, in the order of `instantiate`."""
        if type(abstract) is Exact:
            return []
        if type(value) is Choice or type(abstract) is TaggedUnion:
            return self._tagged_arguments(abstract, value)
        if type(abstract) is AnyNumber:
            assert abstract.payload is not None
            number = value.payload if type(value) is Mixed else operand_in(value)
            payload = numbers.convert(self.t, number, abstract.payload)
            tag = value.tag if type(value) is Mixed else tag_of(type_of(value))
            return [tag, payload] if len(abstract.kinds) > 1 else [payload]
        if type(abstract) is AnyArray:
            wanted = (*abstract.shape, *(abstract.strides or ()))
            value = value_in(value)
            actual = (*value.type.shape, *value.type.strides)
            return [*(n for fixed, n in zip(wanted, actual, strict=False) if fixed is None), value]
        if type(abstract) is Aggregate:
            pairs = zip(abstract.items, parts(value) or (), strict=True)
            return [operand for pair in pairs for operand in self.arguments(*pair)]
        return [operand_in(value)]

    def _tagged_arguments(self, abstract: AbstractValue, value: Sym) -> list[Operand]:
        """`arguments`, where `abstract` is a union or `value` a `Choice`. Their tags may differ."""
        targets = abstract.options if type(abstract) is TaggedUnion else (abstract,)
        choice = value if type(value) is Choice and Exact(value) not in targets else None
        sources = choice.options if choice else {0: value}
        tag: Any = None
        passed: list[list[Operand] | None] = [None] * len(targets)
        for code, option in sources.items():
            kind = self.abstract_of(option)
            k = next(
                k for k, target in enumerate(targets) if self._join_untagged(target, kind) == target
            )
            new, old = self.arguments(targets[k], option), passed[k]
            if choice and tag is not None:
                picked = facts.compare(self.t, np.equal, choice.tag, code)
                if old is not None:
                    new = [self._select(picked, *pair) for pair in zip(new, old, strict=True)]
            tag = k if tag is None else numbers.select(self.t, picked, k, tag)
            passed[k] = new
        filled = [placeholders(t) if x is None else x for t, x in zip(targets, passed, strict=True)]
        return [tag] * (type(abstract) is TaggedUnion) + [x for group in filled for x in group]

    def _select(self, condition: Operand, yes: Operand, no: Operand) -> Operand:
        if yes is None or no is None or not is_scalar(yes):
            raise Unsupported(Reason.MANY_TYPES, "several")
        return numbers.select(self.t, condition, yes, no)


def _strides(array: AnyArray) -> tuple[Index | None, ...]:
    if array.strides is not None:
        return array.strides
    strides: list[Index | None] = [None] * len(array.shape)
    step: Index | None = 1
    for axis in reversed(array.order):
        size = array.shape[axis]
        strides[axis], step = step, None if step is None or size is None else step * size
    return tuple(strides)


def placeholders(abstract: AbstractValue) -> list[Operand | None]:
    """Dummy operands, for a jump on whose path the value does not exist."""
    made: list[Value] = []

    def define(kind: Any) -> Value:
        made.append(Value(kind))
        return made[-1]

    instantiate(abstract, define)
    return [
        value.type.cls(min(max(value.low, 0), value.high)) if is_scalar(value) else None
        for value in made
    ]


def instantiate(abstract: AbstractValue, define: Callable[[Any], Value]) -> Sym:
    """The value after the paths meet, with a new parameter for each part that varies."""

    def integer(low: int, high: int, example: Any = None) -> Poly:
        atom = define(INT)
        atom.low, atom.high, atom.example = low, high, example
        return Poly.of(atom)

    if isinstance(abstract, Exact):
        return abstract.value
    if isinstance(abstract, AnyNumber):
        payload: Operand
        tag = integer(0, 4) if len(abstract.kinds) > 1 else None
        if abstract.payload == INT:
            low, high = abstract.span
            payload = integer(*((min(low, 0), max(high, 1)) if tag is not None else (low, high)))
        else:
            payload = define(abstract.payload).operand
        return payload if tag is None else Mixed(tag, payload, abstract.kinds, abstract.span)
    if isinstance(abstract, AnyArray):
        pairs = zip(abstract.shape, abstract.examples, strict=True)
        shape = [integer(0, SIZE_MAX, example) if n is None else n for n, example in pairs]
        kind = replace(Array.dense(abstract.dtype, shape, abstract.order), access=abstract.access)
        if abstract.strides is not None:
            steps = (integer(-SIZE_MAX, SIZE_MAX) if n is None else n for n in abstract.strides)
            kind = replace(kind, strides=tuple(steps), is_packed=abstract.is_packed)
        array = define(kind)
        array.born = abstract.born
        return array
    if isinstance(abstract, AnyObject):
        instance = define(Object(abstract.cls))
        instance.example, instance.born = abstract.example, 0
        return instance
    if isinstance(abstract, Aggregate):
        return assemble(abstract.cls, [instantiate(item, define) for item in abstract.items])
    choice = integer(0, len(abstract.options) - 1)
    return Choice(choice, {k: instantiate(x, define) for k, x in enumerate(abstract.options)})


def check_contents(t: Tracer, ref: Ref, abstract: AbstractValue, since: int) -> None:
    """Restart if the paths give a list different lengths, or an object different fields.

    A symbolic object has one layout. So the next attempt guards the branches in the region, if
    guards can decide them, and otherwise creates the object for real.
    """
    if type(abstract) is TaggedUnion and ref.cls is not types.CellType:
        if sites := {site for place, site in t.decidable if place > since}:
            t.profile.decided |= sites
            raise Restart
        raise t.realise(ref)
