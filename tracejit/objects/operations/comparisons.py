"""Identity, and the comparison of strings and tuples."""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import MethodType
from typing import Any, cast

from tracejit.backend.builder import Reg
from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.objects.composites import protocols
from tracejit.objects.core import boxing, merging, narrowing
from tracejit.objects.core.narrowing import as_number, class_of
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import BOOL, CHAR, FLOAT, INT
from tracejit.objects.model.values import (
    Call,
    Const,
    Mixed,
    Num,
    Outcome,
    Ref,
    Value,
    Virtual,
    is_none,
)
from tracejit.objects.native import access, tables
from tracejit.objects.native.arithmetic import ordered
from tracejit.objects.operations import characters, integers, numbers, sequences
from tracejit.objects.operations.registry import intrinsic

Operator = Callable[[Any, Any], Any]
_TESTS, _BRANCHES = (operator.truth, operator.not_), (Opcode.JUMP_IF_TRUE, Opcode.JUMP_IF_FALSE)
_NUMBERS = frozenset({INT, FLOAT, kinds.NP_INT, kinds.NP_FLOAT})
_UNORDERED = "only Python can compare two items"


def _is_optional(p: Path, value: Value) -> bool:
    """Whether it is None or of one other kind, which a test for None then tells."""
    if type(value) is Ref and value.kind is None:
        return len(options := value.shape.predicted()) == 2 and kinds.NONE in options
    return type(value) is Mixed and kinds.NONE in value.kinds


def _may_be_a_copy(p: Path, value: Value) -> bool:
    """Whether it may be of a class whose virtual objects a join is free to copy."""
    if (thing := p.state.thing(value)) is not None:
        return thing.form in merging.IMMUTABLE
    if type(value) is not Ref:
        return False
    options = [value.kind] if value.kind else value.shape.predicted()
    return any(issubclass(kind.cls, (tuple, range, slice, MethodType)) for kind in options)


def _identity(p: Path, left: Value, right: Value) -> Value:
    left, right = sorted(
        (p.state.latest(left), p.state.latest(right)), key=lambda x: type(x) is Const
    )
    if is_none(right) and _is_optional(p, left):
        left = narrowing.resolve(p, left)
    if type(left) is Const and type(right) is Const:
        return Const(left.value is right.value)
    is_new = merging.TESTS_IDENTITY not in p.knowledge.failures
    if is_new and not p.frame.is_ours and _may_be_a_copy(p, left) and _may_be_a_copy(p, right):
        p.knowledge.generalise(merging.TESTS_IDENTITY)
    if type(left) is Virtual or type(right) is Virtual:
        return Const(left is right)
    if (
        type(right) is Const
        and type(left) is Num
        and left.kind is BOOL
        and type(right.value) is bool
    ):
        return Num(BOOL, left.reg if right.value else ~left.reg)
    if left is right:
        return Const(True)
    classes = class_of(p, left), class_of(p, right)
    if None not in classes and classes[0] is not classes[1]:
        return Const(False)
    if (
        type(left) is Mixed
        and type(right) is Const
        and not any(x.cls is classes[1] for x in left.kinds)
    ):
        return Const(False)
    return Num(BOOL, p.fn.icmp("eq", boxing.real(p, left).reg, boxing.real(p, right).reg))


def negated(value: Value) -> Value:
    if type(value) is Const:
        return Const(not value.value)
    assert type(value) is Num
    return Num(BOOL, ~value.reg)


@intrinsic(operator.is_, resolved=0)
def _is(p: Path, left: Value, right: Value) -> Outcome:
    return _identity(p, left, right)


@intrinsic(operator.is_not, resolved=0)
def _is_not(p: Path, left: Value, right: Value) -> Outcome:
    return negated(_identity(p, left, right))


def _sign(is_less: Reg, is_greater: Reg) -> Reg:
    fn = is_less.fn
    return fn.convert("zext", is_greater, "i64") - fn.convert("zext", is_less, "i64")


def _as_one_kind(p: Path, value: Value) -> Value:
    """An item that is one of several kinds of number, as a number that compares as it does."""
    fn = p.fn
    if type(value) is Mixed:
        options = list(value.kinds)
    else:
        options = value.shape.predicted() if type(value) is Ref else []
    if len(options) < 2 or not _NUMBERS.issuperset(options):
        return value
    is_whole, is_numpys = (
        kinds.FLOATS.isdisjoint(options),
        not kinds.DTYPES.keys().isdisjoint(options),
    )
    kind = ((FLOAT, kinds.NP_FLOAT), (INT, kinds.NP_INT))[is_whole][is_numpys]
    if type(value) is Mixed:
        boxing.keep_box(p, value)
    done, found = fn.label(), []
    for option in options:
        is_it = (
            fn.icmp("eq", value.tag, kinds.TAGS.index(option))
            if type(value) is Mixed
            else fn.icmp("eq", access.class_of(cast("Ref", value).reg), p.constant(option.cls))
        )
        if option is not options[-1]:
            fn.branch(is_it, this := fn.label(), other := fn.label())
            fn.begin(this)
        elif type(value) is Ref:
            p.predict(is_it, value.reg, value.shape)
        number = _unboxed(p, value, option)
        found.append(
            (number.reg if is_whole else numbers.to_float(p, number, is_exact=True), fn.block)
        )
        if option is not options[-1]:
            fn.jump(done)
            fn.begin(other)
    fn.begin(done)
    return Num(kind, fn.phi(*found))


def _unboxed(p: Path, value: Value, kind: kinds.Kind) -> Num:
    if type(value) is Mixed:
        return Num(kind, boxing.from_word(value.word, kind))
    return cast("Num", narrowing.as_kind(p, cast("Ref", value), kind))


def _code_point(p: Path, value: Value) -> Reg | None:
    if type(value) is Const and type(value.value) is str and len(value.value) == 1:
        return p.word(ord(value.value))
    return value.reg if type(value) is Num and value.kind is CHAR else None


def _order_of_numbers(p: Path, left: Num, right: Num) -> Reg | None:
    if not all(x.kind in (INT, FLOAT, BOOL, kinds.NP_INT, kinds.NP_FLOAT) for x in (left, right)):
        return None
    if not (left.reg.is_float or right.reg.is_float):
        a, b = integers.narrow(p, left), integers.narrow(p, right)
        return _sign(p.fn.icmp("slt", a, b), p.fn.icmp("sgt", a, b))
    a, b = (numbers.to_float(p, x, is_exact=True) for x in (left, right))
    p.require(ordered("ord", a, b), _UNORDERED)  # A NaN equals itself here, if it is one object.
    return _sign(ordered("olt", a, b), ordered("ogt", a, b))


def _order(p: Path, left: Value, right: Value, is_equality: bool) -> Reg | None:
    """Negative, zero or positive, as one item of a tuple compares with another.

    This is written under a condition, so it allocates nothing and leaves the state alone.
    """
    left, right = (_as_one_kind(p, p.state.latest(x)) for x in (left, right))
    a, b = as_number(p, left), as_number(p, right)
    if a is not None and b is not None:
        gives_numpys_bool = not is_equality and (a.kind in kinds.DTYPES or b.kind in kinds.DTYPES)
        return None if gives_numpys_bool and not _is_only_tested(p) else _order_of_numbers(p, a, b)
    points = [x for x in (_code_point(p, left), _code_point(p, right)) if x]
    if len(points) == 2:
        return points[0] - points[1]
    found = [narrowing.kind_of(p, x) for x in (left, right)]
    if all(x and x.length is not None for x in found) and _are_tuples(p, left, right):
        return _order_of_tuples(p, left, right, is_equality)
    if not all(type(x) in (Ref, Const) for x in (left, right)):
        return None
    regs = [boxing.real(p, x).reg for x in (left, right)]
    if found == [kinds.STR] * 2 and not is_equality:
        return p.fn.convert("sext", p.fn.call("PyUnicode_Compare", "i32", *regs), "i64")
    verdict = p.fn.call("py_same", "i64", *regs)
    is_sure = (
        p.fn.icmp("ne", verdict, tables.UNSURE)
        if is_equality
        else p.fn.icmp("eq", verdict, tables.SAME)
    )
    p.require(is_sure, _UNORDERED)
    return verdict - tables.SAME


def _are_tuples(p: Path, *values: Value) -> bool:
    return all(sequences.is_tuple(p, x, name) for x in values for name in _METHODS)


_METHODS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")


def _is_only_tested(p: Path) -> bool:
    """Whether only the truth of the instruction's result counts, and not its class."""
    following = p.frame.flow.instructions[p.frame.index + 1]
    is_truth = following.opcode is Opcode.APPLY and following.arg[0] in _TESTS
    return p.frame.is_ours or is_truth or following.opcode in _BRANCHES


def _order_of_tuples(p: Path, left: Value, right: Value, is_equality: bool) -> Reg:
    """Later items are read only if the earlier ones tie."""
    fn, done, found = p.fn, p.fn.label(), []
    lengths = [int(sequences.size(p, x).constant or 0) for x in (left, right)]
    was_fresh = p.state.is_fresh  # An item's test of the assumptions may be skipped.
    for k in range(min(lengths)):
        items = [sequences.tuple_item(p, x, k) for x in (left, right)]
        if (order := _order(p, items[0], items[1], is_equality)) is None:
            p.require(fn.const("i1", 0), _UNORDERED)
            break
        found.append((order, fn.block))
        fn.branch(fn.icmp("ne", order, 0), done, tie := fn.label())
        fn.begin(tie)
    found.append((p.word(lengths[0] - lengths[1]), fn.block))
    p.state.is_fresh = was_fresh
    fn.begin(done)
    return fn.phi(*found)


def compare(p: Path, operation: Operator, left: Value, right: Value) -> Outcome:
    """Compare resolved values that are not both numbers, nor have a method of the user's."""
    found = [narrowing.kind_of(p, x) for x in (left, right)]
    if found[0] is None or found[1] is None or p.failures:
        return None
    classes, is_equality = (found[0].cls, found[1].cls), operation in (operator.eq, operator.ne)
    if is_equality and classes == (list, list):
        method = (
            protocols.are_equal_lists if operation is operator.eq else protocols.are_unequal_lists
        )
        return Call(Const(method), [left, right])
    if is_equality and _compares_by_identity(p, found[0], found[1]):
        same = _identity(p, left, right)
        return same if operation is operator.eq else negated(same)
    if classes == (str, str):
        if not (_code_point(p, left) and _code_point(p, right)):
            left, right = characters.as_text(p, left), characters.as_text(p, right)
    elif not _are_tuples(p, left, right):
        return None
    elif found[0].length is None or found[1].length is None:
        if not is_equality:
            return None
        left, right = boxing.real(p, left), boxing.real(p, right)
    order = _order(p, left, right, is_equality)
    return integers.binary(p, operation, Num(INT, order), Num(INT, p.word(0))) if order else None


def _compares_by_identity(p: Path, *operands: kinds.Kind) -> bool:
    def is_default(kind: kinds.Kind) -> bool:
        if kind is kinds.NONE or kind.cls is type:
            return True
        names = "__eq__", "__ne__"
        return kind.is_instance and all(p.in_class(kind.cls, x) is vars(object)[x] for x in names)

    others = [x for x in operands if not is_default(x)]
    if len(others) == 2:  # A string and a number.
        return {x.cls is str for x in others} == {True, False} and all(
            x.cls in (str, int, float) for x in others
        )
    return all(x.cls in (int, float, bool, str, tuple, list) for x in others)


@intrinsic(protocols.is_same)
def _is_same(p: Path, item: Value, sought: Value) -> Outcome:
    if item is sought:
        return Const(True)
    if (left := as_number(p, item)) and (right := as_number(p, sought)) and not p.failures:
        for number in (left, right) if left.reg.is_float and right.reg.is_float else ():
            boxing.keep_box(p, number)
        order = _order_of_numbers(p, left, right)
        return Num(BOOL, p.fn.icmp("eq", order, 0)) if order else None
    is_plain = all(class_of(p, x) in (str, tuple) for x in (item, sought))
    return compare(p, operator.eq, item, sought) if is_plain else None
