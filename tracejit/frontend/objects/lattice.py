"""Joining abstract values (`abstract_values.py`), where several paths meet.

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
from dataclasses import replace
from typing import Any

from tracejit.frontend.effects import lifetimes
from tracejit.frontend.model.state import Restart, Tracer
from tracejit.frontend.model.symbolic import (
    Choice,
    Fields,
    Mixed,
    Ref,
    Sym,
    parts,
    reachable,
    tag_of,
)
from tracejit.frontend.objects.abstract_values import (
    NO_SPAN,
    AbstractValue,
    Aggregate,
    AnyArray,
    AnyNumber,
    AnyObject,
    Exact,
    TaggedUnion,
    placeholders,
)
from tracejit.ir.nodes import root_of
from tracejit.ir.originals import np
from tracejit.ir.poly import Index
from tracejit.ir.python.expressions import example_of
from tracejit.ir.values import (
    COMPLEX,
    FLOAT,
    INT,
    INT_MAX,
    INT_MIN,
    Array,
    Operand,
    Value,
    is_array,
    is_dynamic,
    is_scalar,
    number_in,
    operand_in,
    type_of,
    value_in,
    values_in,
)
from tracejit.ops import facts, numbers
from tracejit.reasons import Reason, Unsupported

_MAX_OPTIONS = 8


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
        if self.widen and left.span != NO_SPAN:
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
