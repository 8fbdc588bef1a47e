"""What CPython does around a special method of the user's, or a dict's."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from tracejit.frontend.classes import ABSENT, bind_special, in_class
from tracejit.objects.composites.registry import OMITTED, builtin, composite, is_iterator
from tracejit.objects.native.layout import IS_IMMUTABLE

Operator = Callable[[Any, Any], Any]


def binary(method: Operator, left: Any, right: Any, operation: Operator, mirror: str) -> Any:
    result = method(left, right)
    if result is NotImplemented:
        return builtin(_declined, operation, left, right, mirror)
    return result


def reflected(method: Operator, left: Any, right: Any, operation: Operator) -> Any:
    result = method(right, left)
    if result is NotImplemented:
        return builtin(_declined, operation, left, right, "")
    return result


def in_place(method: Operator, left: Any, right: Any, plain: Operator, operation: Operator) -> Any:
    result = method(left, right)
    if result is NotImplemented:
        return builtin(_declined_in_place, plain, operation, left, right)
    return result


def _declined_in_place(plain: Operator, operation: Operator, left: Any, right: Any) -> Any:
    try:
        return plain(left, right)
    except TypeError as error:
        is_own = error.__traceback__ is not None and error.__traceback__.tb_next is None
        if not is_own or not str(error).startswith("unsupported operand"):
            raise
    return _unsupported(operation, left, right)  # The message names `+=`, and not `+`.


def _unsupported(operation: Operator, *operands: Any) -> Any:
    """Blank objects whose classes have the same names get CPython to raise in its own words."""
    return operation(*(type(_name_in_errors(type(x)), (), {})() for x in operands))


def _name_in_errors(cls: type) -> str:
    """That of a class written in C includes its module."""
    return type.__repr__(cls).split("'")[1] if cls.__flags__ & IS_IMMUTABLE else cls.__name__


def _declined(operation: Operator, left: Any, right: Any, mirror: str) -> Any:
    """Finish an operation whose left operand has declined. `mirror` is the right one's method."""
    is_comparison = not mirror.startswith("__r")
    if in_class(type(right), mirror) is not ABSENT and (
        is_comparison or type(left) is not type(right)
    ):
        result = bind_special(right, mirror)(left)
        if result is not NotImplemented:
            return result
    if operation in (operator.eq, operator.ne):
        return (left is right) == (operation is operator.eq)
    return _unsupported(operation, left, right)


def length(method: Callable[[Any], Any], instance: Any) -> Any:
    result = method(instance)
    if type(result) is int and result >= 0:
        return result
    return builtin(_checked_by, len, "__len__", result)


def truth(method: Callable[[Any], Any], instance: Any) -> Any:
    result = method(instance)
    return result if type(result) is bool else builtin(_checked_by, bool, "__bool__", result)


def iterator(method: Callable[[Any], Any], instance: Any) -> Any:
    result = method(instance)
    return result if is_iterator(result) else builtin(_checked_by, iter, "__iter__", result)


def throw(error: Any) -> None:
    raise (error, error := None)[0]  # The variable would be in a cycle with the traceback.


def missing(key: Any) -> None:
    raise KeyError(key)


def call_with_drawn(function: Any, args: Any, keywords: Any) -> Any:
    """`function(*args, **keywords)`, where `args` is an iterator that has not been allocated."""
    found = tuple(args)
    return function(*found, **keywords)


def _checked_by(function: Callable[[Any], Any], name: str, result: Any) -> Any:
    """What a builtin makes of an unusual result of its special method."""
    return function(type("Returning", (), {name: lambda _: result})())


def has_length(instance: Any) -> bool:
    return len(instance) != 0


def contains(method: Operator, instance: Any, item: Any) -> bool:
    return bool(method(instance, item))


def negation(value: Any) -> bool:
    return not bool(value)  # Not `not value`, whose native form is what this is a part of.


def filled_by_factory(table: Any, key: Any) -> Any:
    factory = table.default_factory
    if factory is None:
        raise KeyError(key)
    table[key] = value = factory()
    return value


def filled_by_default(table: Any, key: Any, default: Any) -> Any:
    table[key] = default
    return default


def with_items(table: Any, key: Any, value: Any, *rest: Any) -> Any:
    table[key] = value
    return with_items(table, *rest) if rest else table


def with_members(members: Any, first: Any, *rest: Any) -> Any:
    members.add(first)
    return with_members(members, *rest) if rest else members


def search(items: Any, sought: Any) -> bool:
    for item in items:  # noqa: SIM110
        if is_same(item, sought):
            return True
    return False


def is_same(item: Any, sought: Any) -> Any:
    """How a container compares its items. The compiler has a native form for numbers."""
    return item is sought or item == sought


def are_equal_lists(left: list[Any], right: list[Any]) -> bool:
    if len(left) != len(right):
        return False
    position = 0
    while position < len(left) and position < len(right):
        if not is_same(left[position], right[position]):
            return False
        position += 1
    return len(left) == len(right)


def are_unequal_lists(left: list[Any], right: list[Any]) -> bool:
    return not are_equal_lists(left, right)


def drawn(iterator: Any, default: Any = OMITTED) -> Any:
    """`next`, for an iterator that ends with a bare StopIteration."""
    for item in iterator:
        return item
    if default is OMITTED:
        raise StopIteration
    return default


@composite(divmod)
def quotient_and_remainder(left: Any, right: Any, /) -> Any:
    if type(left) is int and type(right) is int and right != 0:
        return left // right, left % right
    return builtin(divmod, left, right)
