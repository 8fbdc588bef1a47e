"""Python's operators and truth, for numbers and for instances with special methods."""

from __future__ import annotations

import collections
import operator
import types
from collections.abc import Callable
from typing import Any

from tracejit.backend.builder import Reg
from tracejit.frontend.classes import ABSENT
from tracejit.objects.composites import protocols
from tracejit.objects.composites.registry import usually
from tracejit.objects.core import boxing, narrowing
from tracejit.objects.core.narrowing import as_number, class_of
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import BOOL, INT
from tracejit.objects.model.values import Call, Const, Form, Num, Outcome, Value
from tracejit.objects.native import access, layout
from tracejit.objects.operations import (
    attributes,
    comparisons,
    iteration,
    mappings,
    numbers,
    sequences,
)
from tracejit.objects.operations.registry import intrinsic
from tracejit.objects.operations.views import view_of

Operator = Callable[..., Any]

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
_ARITHMETIC_OF_BITS = ("lshift", "rshift", "and", "or", "xor")
_MIRRORS = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
#: Constants of these classes are folded, where that is quick.
_FOLDED = (int, float, bool)
_QUICK = (operator.add, operator.sub, operator.mul, *numbers.COMPARISONS)


def special(p: Path, value: Value, name: str) -> Any:
    """The special method of an instance of a class written in Python, or `ABSENT`."""
    kind = narrowing.kind_of(p, value)
    return p.in_class(kind.cls, name) if kind is not None and kind.is_instance else ABSENT


def _is_python(method: Any) -> bool:
    return type(method) is types.FunctionType


def _on_numbers(p: Path, operation: Operator, left: Value, right: Value) -> Outcome:
    if (
        type(left) is Const
        and type(right) is Const
        and operation in _QUICK
        and type(left.value) in _FOLDED
        and type(right.value) is type(left.value)
    ):
        return Const(operation(left.value, right.value))
    a, b = as_number(p, left), as_number(p, right)
    if a is None or b is None or (p.failures and (a.reg.is_float or b.reg.is_float)):
        return None
    return numbers.binary(p, operation, a, b)


def _on_instances(
    p: Path, operation: Operator, name: str, mirror: str, left: Value, right: Value
) -> Outcome:
    """Call the operand's own method, where it is clear which of the two goes first."""
    one, other = class_of(p, left), class_of(p, right)
    if one is None or other is None or (one is not other and issubclass(other, one)):
        return None
    is_foreign = [issubclass(x, (list, tuple, str, bytes, collections.deque)) for x in (one, other)]
    if any(is_foreign):  # A sequence has a second chance at `+` and `*`, after both have declined.
        return None
    if _is_python(method := special(p, left, name)):
        return Call(
            Const(protocols.binary), [Const(method), left, right, Const(operation), Const(mirror)]
        )
    is_declined = one in _FOLDED and not issubclass(other, int)  # A float takes any int itself.
    if is_declined and mirror.startswith("__r") and _is_python(method := special(p, right, mirror)):
        return Call(Const(protocols.reflected), [Const(method), left, right, Const(operation)])
    return None


def _register_arithmetic(name: str) -> None:
    plain, in_place = (getattr(operator, f"__{prefix}{name}__") for prefix in ("", "i"))

    @intrinsic(plain)
    def apply(p: Path, left: Value, right: Value) -> Outcome:
        names = f"__{name}__", f"__r{name}__"
        return _on_numbers(p, plain, left, right) or _on_instances(p, plain, *names, left, right)

    @intrinsic(in_place)
    def update(p: Path, left: Value, right: Value) -> Outcome:
        if _is_python(method := special(p, left, f"__i{name}__")):
            operands = [Const(method), left, right, Const(plain), Const(in_place)]
            return Call(Const(protocols.in_place), operands)
        if method is not ABSENT:
            return None
        names = f"__{name}__", f"__r{name}__"
        return _on_numbers(p, plain, left, right) or _on_instances(p, in_place, *names, left, right)


def _register_comparison(name: str, mirror: str) -> None:
    operation = getattr(operator, name)

    @intrinsic(operation)
    def compare(p: Path, left: Value, right: Value) -> Outcome:
        return (
            _on_numbers(p, operation, left, right)
            or _on_instances(p, operation, f"__{name}__", f"__{mirror}__", left, right)
            or comparisons.compare(p, operation, left, right)
        )


def _register_unary(operation: Operator, name: str) -> None:
    @intrinsic(operation)
    def apply(p: Path, value: Value) -> Outcome:
        if _is_python(method := special(p, value, name)):
            return Call(Const(method), [value])
        if type(value) is Const and type(value.value) is int:
            return Const(operation(value.value))
        return (number := as_number(p, value)) and numbers.unary(p, operation, number)


for _name in (*_ARITHMETIC, *_ARITHMETIC_OF_BITS):
    _register_arithmetic(_name)
for _name, _mirror in _MIRRORS.items():
    _register_comparison(_name, _mirror)
for _operation in (operator.neg, operator.pos, operator.invert, abs):
    _register_unary(_operation, f"__{_operation.__name__}__")


def _register_item_method(operation: Operator, name: str, count: int) -> None:
    @intrinsic(operation, resolved=1)
    def forward(p: Path, holder: Value, *args: Value) -> Outcome:
        if not _is_python(method := special(p, holder, name)) or len(args) != count:
            return None
        if operation is operator.getitem:
            return Call(Const(method), [holder, *args])
        return attributes.as_statement(p, method, holder, *args)


_register_item_method(operator.getitem, "__getitem__", 1)
_register_item_method(operator.setitem, "__setitem__", 2)
_register_item_method(operator.delitem, "__delitem__", 1)


@intrinsic(operator.contains, resolved=1)
def _contains(p: Path, holder: Value, item: Value) -> Outcome:
    if _is_python(method := special(p, holder, "__contains__")):
        return Call(Const(protocols.contains), [Const(method), holder, item])
    cls, item = class_of(p, holder), narrowing.resolve(p, item)
    if cls is str and class_of(p, item) is str:
        regs = [boxing.real(p, x).reg for x in (holder, item)]
        p.raised_if(p.fn.icmp("slt", found := p.fn.call("PyUnicode_Contains", "i32", *regs), 0))
        return Num(BOOL, p.fn.icmp("ne", found, 0))
    is_scanned = cls in (list, tuple) and class_of(p, item) is not None
    return Call(Const(protocols.search), [holder, item]) if is_scanned else None


def _size(p: Path, value: Value) -> Reg | None:
    cls = class_of(p, value)
    if type(value) is Num:
        return p.word(1) if value.kind is kinds.CHAR else None
    if cls in mappings.SETS:
        return access.read(boxing.real(p, value).reg, layout.SET_LENGTH, "i64", access.Memory.SIZE)
    is_dict = (
        cls is not None and issubclass(cls, dict) and p.in_class(cls, "__len__") is dict.__len__
    )
    if is_dict or cls is collections.deque or sequences.is_sequence(p, value, "__len__"):
        return sequences.size(p, value)
    return None


@intrinsic(len)
def length(p: Path, value: Value) -> Outcome:
    if _is_python(method := special(p, value, "__len__")):
        return Call(Const(protocols.length), [Const(method), value])
    view = view_of(p, value)
    size = view.length(p) if view else _size(p, value) or iteration.length_of_range(p, value)
    if size is not None and size.constant is not None:
        return Const(int(size.constant))
    return Num(INT, size) if size else None


@intrinsic(operator.truth, bool)
def truth(p: Path, value: Value) -> Outcome:
    kind = narrowing.kind_of(p, value)
    if type(value) is Const and (kind in kinds.LEAVES or type(value.value) in (tuple, type)):
        return Const(bool(value.value))
    if (number := as_number(p, value)) is not None:
        return Num(BOOL, numbers.truth(number))
    if _is_python(method := special(p, value, "__bool__")):
        return Call(Const(protocols.truth), [Const(method), value])
    if method is ABSENT and (size := _size(p, value)) is not None:
        return (
            Const(size.constant != 0)
            if size.constant is not None
            else Num(BOOL, p.fn.icmp("ne", size, 0))
        )
    if method is ABSENT and kind is not None and kind.is_instance:
        has_length = special(p, value, "__len__") is not ABSENT
        return Call(Const(protocols.has_length), [value]) if has_length else Const(True)
    is_function = p.state.thing(value, Form.FUNCTION) or (kind and kind.cls is types.FunctionType)
    return Const(True) if is_function else None


@intrinsic(usually)
def _usually(p: Path, condition: Value) -> Outcome:
    if p.failures or (number := as_number(p, condition)) is None or number.kind is not BOOL:
        return condition
    p.require(number.reg, "a case is unusual")
    return Const(True)


@intrinsic(operator.not_)
def _not(p: Path, value: Value) -> Outcome:
    found = truth(p, value)
    if isinstance(found, Call):
        return Call(Const(protocols.negation), [value])
    return found and comparisons.negated(found)
