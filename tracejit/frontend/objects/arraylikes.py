"""Tracing operations on array-likes: Variables, memmaps, masked arrays, pandas and xarray.

    def f(s):                      guard:  values, labels = flatten(s)
        return np.exp(-s) + 1      kernel: result = exp(-values) + 1
                                   return unflatten(result, labels)

A guard takes a real one apart (see `ir/arraylikes/`). An operation is a composite over the parts
(see `ops/arraylikes/`), and its result exists only in the tracer, as a `Ref`. If that escapes, the
next attempt makes it for real where the user's code does, and still knows its parts until unknown
code has run. Any operation that has no composite is a graph break, on real objects.
"""

from __future__ import annotations

import functools
import importlib
import operator
import sys
import types
from collections.abc import Mapping, Sequence
from typing import Any

from tracejit.frontend.classes import ABSENT, defines_own, home_of
from tracejit.frontend.guards import lookups, outside
from tracejit.frontend.model.state import DECLINED, Tracer, attempt
from tracejit.frontend.model.symbolic import Method, Ref, Sym, class_of, is_literal, reachable
from tracejit.frontend.objects import flattening, stacked_lists
from tracejit.ir.arraylikes.kinds import KINDS, Kind, kind_of, stand_in_of
from tracejit.ir.originals import np
from tracejit.ir.values import is_array, is_numeric
from tracejit.ops.arraylikes.steps import ROWS, Attribute, Element, Named, Replaced
from tracejit.ops.elementwise import IN_PLACE, OPERATORS
from tracejit.reasons import Reason, Unsupported

#: The kind that a module's own functions serve, even when they are given only plain arrays.
_BY_MODULE = {"numpy.ma": KINDS["MaskedArray"], "xarray": KINDS["DataArray"]}


def kind_in(value: Sym) -> Kind | None:
    return kind_of(class_of(value)) if type(value) is Ref or outside.is_object(value) else None


@functools.cache
def _module_of(kind: Kind) -> Any:
    return importlib.import_module(f"tracejit.ops.arraylikes.{kind.rules}")


def _named(function: Any) -> tuple[Kind, Named] | None:
    """The key of a function that belongs to an array-like's own module, if that has a composite."""
    owner = function if type(function) in (types.FunctionType, type) else type(function)
    home = owner.__module__ if type(owner) is type else home_of(owner)
    for module, kind in _BY_MODULE.items() if type(home) is str else ():
        if f"{home}.".startswith(f"{module}.") and module in sys.modules:
            key = Named(module, getattr(function, "__name__", ""))
            is_own = any(x is function for x in vars(sys.modules[module]).values())
            return (kind, key) if is_own and key in _module_of(kind).RULES else None
    return None


def is_own_function(function: Sym) -> bool:
    """Whether an object from outside is a function such as `np.ma.sqrt`, which is an instance."""
    return class_of(function) is not types.FunctionType and bool(_named(outside.example(function)))


def as_arrays(t: Tracer, value: Sym) -> Sym:
    """`value`, with the array in place of each `Variable` or stacked list in it."""
    if kind := stand_in_of(class_of(value)):
        return t.call(kind.cls._array, value)
    if stacked := stacked_lists.stacked(t, value):
        return stacked_lists.as_array(t, stacked)
    is_list = type(value) is Ref and value.cls is list
    items = t.heap[value] if type(value) is Ref and is_list else value
    if type(items) is not tuple:
        return value
    new = tuple(as_arrays(t, item) for item in items)
    if all(a is b for a, b in zip(new, items, strict=True)):
        return value
    return t.new(list, new) if is_list else new


def plain_array(t: Tracer, value: Sym) -> Sym:
    """`value`, or the array over its memory if it is an array-like that has no labels or mask."""
    kind = kind_in(value)
    if kind is None or not kind.is_bare:
        return value
    array = apply(t, np.asarray, [value], {})
    return value if array is DECLINED else array


def apply(t: Tracer, key: Any, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    """Trace an operation on array-likes, or return `DECLINED`. See `steps.Rules` for the keys."""
    given = [*args, *kwargs.values()]
    if any(stand_in_of(class_of(x)) for x in given) and _reads_operands(key, args):
        return t.invoke(key, [as_arrays(t, x) if stand_in_of(class_of(x)) else x for x in args], {})
    owner = kind_in(args[0]) if key in (operator.getitem, operator.setitem) and args else None
    if owner and owner.member and len(args) == 2 + (key is operator.setitem):
        act = flattening.member if key is operator.getitem else flattening.set_member
        is_named = type(args[1]) is str
        return _if_usable(t, owner, key, lambda: act(t, owner, *args)) if is_named else DECLINED
    kinds = {kind for kind in map(kind_in, given) if kind is not None}
    if named := _named(key):
        kinds, key = kinds | {named[0]}, named[1]
    if len(kinds) != 1:
        return DECLINED
    (kind,) = kinds
    if kind.is_bare and args and not (kind_in(args[0]) or is_numeric(args[0])):
        return DECLINED  # A list would keep the plain array in its place.
    rules = _module_of(kind).RULES
    rule = rules.get(key)
    if rule is None and type(key) is np.ufunc and key.nout == 1 and np.ufunc in rules:
        rule = None if key.signature else (*rules[np.ufunc], key)
    if rule is None or not all(kind_in(x) or _is_operand(t, x) for x in given):
        return DECLINED
    return _if_usable(t, kind, key, lambda: _trace(t, kind, rule, args, kwargs))


def _reads_operands(key: Any, args: Sequence[Sym]) -> bool:
    """Whether `key` is an operator that assigns to no object which stands for an array."""
    return key in OPERATORS or (key in IN_PLACE and not stand_in_of(class_of(args[0])))


def _is_operand(t: Tracer, value: Sym) -> bool:
    """Whether a composite may be given a value: using it must run none of the user's code."""
    return all(
        is_numeric(x)
        or is_literal(x)
        or class_of(x) in (tuple, slice, list, *flattening.masked_constants())
        for x in reachable([value], t.heap)
    )


def _entries(key: Any) -> tuple[str, ...]:
    """The entries of a class that decide what an operation does."""
    if type(key) in (str, Attribute):
        return (getattr(key, "name", key),)
    name = key.name if type(key) is Named else key.__name__.strip("_")
    hooks = "__array_ufunc__", "__array_wrap__", "__array__"
    return name, f"__{name}__", f"__r{name}__", *hooks


def _if_usable(t: Tracer, kind: Kind, key: Any, trace: Any) -> Sym:
    """Attempt an operation, unless the library has other ways than those of the composites."""
    if (t.gradient_depth or not t.has_plain_function) and not kind.is_bare:
        return DECLINED

    def guarded() -> Sym:
        flattening.require_usable(t, kind)
        if not lookups.ask(t, kind.cls, defines_own, _entries(key), kind.module):
            raise Unsupported(Reason.CONSTRUCT, "a method that the program has replaced")
        result: Sym = trace()
        return result

    return attempt(t, guarded)


def _trace(
    t: Tracer, kind: Kind, rule: tuple[Any, ...], args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Sym:
    form, forms = _module_of(kind).FORM, dict[Sym, Sym]()

    def opened(value: Sym) -> Sym:
        if not kind_in(value):
            return value
        if value not in forms:
            parts = flattening.parts_of(t, kind, value)
            forms[value] = parts[0] if form is None else form(*parts)
        return forms[value]

    function, *leading = rule
    operands = [*leading, *map(opened, args)]
    named = {name: opened(value) for name, value in kwargs.items()}
    if function is operator.setitem:  # It may be a side effect in Python, and so has to come last.
        return t.invoke(function, operands, named)
    if form is None:
        result: Any = t.call(function, *operands, **named)
    else:
        with t.lowering():
            result = t.call(function, *operands, **named)
    if same := [value for value, each in forms.items() if each is result]:
        return same[0]
    if type(result) is Element:
        return flattening.element(t, *result)
    if type(result) is Replaced:
        return flattening.replace_parts(t, kind, args[0], tuple(result.form))
    if function is operator.getitem and is_array(result) and kind_in(args[0]):
        return flattening.item_of_subclass(t, kind, args[0], operands[1], result)
    return flattening.new(t, kind, tuple(result)) if type(result) is form else result


def attribute(t: Tracer, base: Sym, name: str) -> Sym:
    """An attribute of an array-like, or `DECLINED`."""
    if (kind := kind_in(base)) is None:
        return DECLINED
    rules = _module_of(kind).RULES
    if Attribute(name) in rules:
        return apply(t, Attribute(name), [base], {})
    if name in rules and name != ROWS:
        return _if_usable(t, kind, name, lambda: _method(t, kind, base, name))
    if kind.member and not name.startswith("_") and lookups.find(t, kind.cls, name) is ABSENT:
        return _if_usable(t, kind, "__getattr__", lambda: flattening.member(t, kind, base, name))
    return DECLINED


def row_count(t: Tracer, value: Sym) -> Any:
    """How many rows a loop over an array-like gives, or None if it is not traced by its rows."""
    count = apply(t, ROWS, [value], {})
    return None if count is DECLINED else count


def _method(t: Tracer, kind: Kind, base: Sym, name: str) -> Method:
    flattening.parts_of(t, kind, base)  # An instance with attributes of its own has no parts.
    return Method(base, name)
