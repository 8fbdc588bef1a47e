"""The source text of each operation in `operations.py`. It is made only here, and never parsed.

A name from the user's program is written as an identifier only if it is a plain one. Any other
becomes a string literal, so it can never be taken for code.
"""

from __future__ import annotations

import keyword
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.ir import support
from tracejit.ir.originals import BUILTINS
from tracejit.ir.python import operations as py
from tracejit.ir.python.operations import Basic, Operation

_BASIC = {
    Basic.COPY: "{0}",
    Basic.RELEASE: "{0}",
    Basic.GET_ITEM: "{0}[{1}]",
    Basic.SET_ITEM: "{0}[{1}] = {2}",
    Basic.DEL_ITEM: "del {0}[{1}]",
    Basic.GET_CELL: "{0}.cell_contents",
    Basic.SET_CELL: "{0}.cell_contents = {1}",
    Basic.DEL_CELL: "del {0}.cell_contents",
    Basic.APPEND: "{0}.append({1})",
    Basic.RESOLVE_VIEW: "if type({0}) is int: {0} = {1}[{0}]",
}
#: These need brackets inside another expression.
_OPERATORS = {
    Basic.CONTAINS: "{1} in {0}",
    Basic.LACKS: "{1} not in {0}",
    Basic.NOT: "not {0}",
    Basic.OR: "{0} or {1}",
    Basic.IS: "{0} is {1}",
    Basic.IS_NOT: "{0} is not {1}",
    Basic.EQUAL: "{0} == {1}",
    Basic.LESS: "{0} < {1}",
    Basic.AT_LEAST: "{0} >= {1}",
    Basic.BETWEEN: "{1} <= {0} <= {2}",
    Basic.MULTIPLY: "{0} * {1}",
    Basic.FLOOR_DIVIDE: "{0} // {1}",
    Basic.SELECT: "{1} if {0} else {2}",
    # A dtype's `==` overlooks metadata, and the fields of a number.
    Basic.HAS_LAYOUT: "type({0}) is ndarray and ({0}.dtype is {1} or {0}.dtype == {1}"
    " and {0}.dtype.metadata is {0}.dtype.names is None)"
    " and {0}.ndim == {2} and {0}.flags.num & {3} == {4}",
}
_TEMPLATES = _BASIC | _OPERATORS


def is_statement(operation: Operation) -> bool:
    """Whether the source is a statement, and so has no value."""
    is_assignment = (
        py.outermost(operation) is Basic.RESOLVE_VIEW or py.load_for(operation) is not None
    )
    return is_assignment or py.is_deletion(operation)


def spell_operation(operation: Operation, args: Sequence[str], name: Callable[[Any], str]) -> str:
    """The source, given that of each operand. `name` spells a helper function."""
    if type(operation) is Basic:
        return _TEMPLATES[operation].format(*args)
    match operation:
        case py.GetAttr(attribute):
            return _attribute(args[0], attribute)
        case py.SetAttr(attribute, is_raw):
            if _is_plain(attribute) and not is_raw:
                return f"{args[0]}.{attribute} = {args[1]}"
            setter = "object.__setattr__" if is_raw else "setattr"
            return f"{setter}({args[0]}, {attribute!r}, {args[1]})"
        case py.DelAttr(attribute):
            return f"delattr({args[0]}, {attribute!r})"
        case py.GetClosureCell(position):
            return f"{args[0]}.__closure__[{position}]"
        case py.AsDate(code):
            return f"{args[0]}.view({code!r})"
        case py.TypeIs():
            return spell_type_test(operation, f"type({args[0]})", args, name)
        case py.Call(watches=True):
            callee = f"{name(support.watched)}({args[1]})"
            return _call(args[0], [callee, *args[2:]], operation.keywords)
        case py.Call():
            return _call(args[0], args[1:], operation.keywords)
        case py.Apply(function):
            return _call(_function(function, name), args, operation.keywords)
        case py.CallMethod(method):
            return _call(_attribute(args[0], method), args[1:], operation.keywords)
        case py.Build(cls):
            return _display(cls, args)
        case py.Unpacked(sequence):
            return spell_operation(sequence, args, name)
    assert type(operation) is py.Nested, operation
    parts = [_part(part, own, name) for part, own in operation.split(args)]
    return spell_operation(operation.outer, parts, name)


def spell_type_test(
    test: py.TypeIs, found: str, args: Sequence[str], name: Callable[[Any], str]
) -> str:
    """`found` is the source for the class of the first operand."""
    text = f"{found} is {args[1]}"
    if test.then is None:
        return text
    return f"{text} and {spell_operation(test.then, [args[0], *args[2:]], name)}"


def _part(operation: Operation, args: Sequence[str], name: Callable[[Any], str]) -> str:
    text, outer = spell_operation(operation, args, name), py.outermost(operation)
    return f"({text})" if outer in _OPERATORS or type(outer) is py.TypeIs else text


def _is_plain(name: str) -> bool:
    is_reserved = keyword.iskeyword(name) or name == "__debug__"
    return name.isidentifier() and name.isascii() and not is_reserved


def _attribute(owner: str, name: str) -> str:
    owner = f"({owner})" if owner.isdigit() else owner  # `1.real` would begin a float.
    return f"{owner}.{name}" if _is_plain(name) else f"getattr({owner}, {name!r})"


def _function(function: Any, name: Callable[[Any], str]) -> str:
    own: str = function.__name__
    return own if BUILTINS.get(own) is function else name(function)


def _call(function: str, args: Sequence[str], keywords: Sequence[str]) -> str:
    items = list(args)
    for k, key in enumerate(keywords, len(items) - len(keywords)):
        items[k] = f"{key}={items[k]}" if _is_plain(key) else f"**{{{key!r}: {items[k]}}}"
    return f"{function}({', '.join(items)})"


def _display(cls: type, args: Sequence[str]) -> str:
    if cls is dict:
        pairs = zip(args[::2], args[1::2], strict=True)
        return "{" + ", ".join(f"{key}: {item}" for key, item in pairs) + "}"
    text = ", ".join(args)
    return f"[{text}]" if cls is list else f"({text}{',' * (len(args) == 1)})"
