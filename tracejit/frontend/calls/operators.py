"""Operators and truth, on every kind of symbolic value."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

from tracejit.frontend.calls import library, sparse, subscripts, wrapped
from tracejit.frontend.calls.lowered import in_python, opened
from tracejit.frontend.classes import FACTORY_MARK, has_own_operators, is_immutable
from tracejit.frontend.effects import contents, graph_breaks, opaque, reify
from tracejit.frontend.guards import lookups, outside
from tracejit.frontend.guards.outside import special_method
from tracejit.frontend.model import polyfills
from tracejit.frontend.model.examples import ANY_BOOL, UNKNOWN, Instance
from tracejit.frontend.model.state import DECLINED, Tracer, attempt
from tracejit.frontend.model.symbolic import (
    Choice,
    Compound,
    ConstObject,
    Method,
    Mixed,
    Ref,
    Sym,
    class_of,
    is_concrete,
    is_literal,
    is_tagged,
    reachable,
)
from tracejit.frontend.model.wrapped import Date, Text, Wrapped, whole_array
from tracejit.frontend.objects import arraylikes, containers, flattening, merging, sequences
from tracejit.frontend.objects.merging import resolved
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import ANYTHING
from tracejit.ir.python.expressions import example_of
from tracejit.ir.python.operations import Basic
from tracejit.ir.values import (
    BOOL,
    COMPLEX,
    INT,
    Operand,
    is_array,
    is_dynamic,
    is_numeric,
    is_scalar,
    operand_in,
    type_of,
)
from tracejit.ops import elementwise, facts, numbers
from tracejit.ops.elementwise import IN_PLACE, OPERATORS
from tracejit.reasons import ProgramRaises, Reason, Unsupported

_SEQUENCES = (list, tuple)
_NUMBERS = (int, float, complex, bool)
_MAX_REPEATED = 256
_TO_TEXT = (str, repr, ascii, format)


def _result_may_change(t: Tracer, function: Any, args: Sequence[Any]) -> bool:
    """Whether a call of constants depends on a mutable class, or on NumPy's print options."""
    is_text = function in _TO_TEXT or (function is operator.mod and type(args[0]) is str)
    return (is_text or function is np.dtype) and any(
        not is_immutable(x) if isinstance(x, type) else is_text and isinstance(x, np.generic)
        for x in reachable(args, t.heap)
    )


def _may_warn(function: Any, args: Sequence[Any]) -> bool:
    """Whether a call of constants may discard an imaginary part, or (from 3.12) invert a bool."""
    if function is operator.invert:
        return type(args[0]) is bool and numbers.INVERTED_BOOL_WARNS
    wants_reals = function in (int, float) or getattr(function, "__module__", None) == "math"
    return wants_reals and any(isinstance(x, np.complexfloating) for x in args)


def fold(t: Tracer, function: Any, args: Sequence[Any], kwargs: Any = None) -> Sym:
    """Constant-fold a pure call. One that may warn or vary becomes a library call."""
    if function is operator.getitem and isinstance(args[0], type) and not is_immutable(args[0]):
        return graph_breaks.unknown_operation(t, function, *args)  # It calls `__class_getitem__`.
    if _result_may_change(t, function, args) or _may_warn(function, args):
        return library.call(t, function, args, kwargs or {})
    try:
        with np.errstate(all="raise", under="ignore"):
            result = function(*args, **(kwargs or {}))
    except FloatingPointError:
        return library.call(t, function, args, kwargs or {})
    except Exception as error:
        raise ProgramRaises(repr(error)) from None
    if type(result) is list and all(map(is_literal, result)):
        return containers.new_list(t, result)
    if not (is_literal(result) or isinstance(result, enum.Enum)):
        return library.call(t, function, args, kwargs or {})
    return ConstObject(result)


def truth(t: Tracer, value: Sym) -> Sym:
    """`bool(value)`."""
    if type(value) is Mixed:
        value = value.payload
    if type(value) is Choice:
        return merging.split(t, value, lambda option: truth(t, option))
    if is_numeric(value):
        return numbers.truth(t, value)
    if type(value) is Date:
        return numbers.truth(t, value.ticks)
    if type(value) is containers.DictView:
        return truth(t, value.source)
    if (result := arraylikes.apply(t, operator.truth, [value], {})) is not DECLINED:
        return result
    cls = outside.guarded_class(t, value)
    if is_literal(value) or (
        cls is not None and cls.__module__ == "builtins" and is_concrete(value)
    ):
        return bool(value)
    if isinstance(value, tuple):
        return len(value) > 0
    if cls in (list, dict, str, tuple, *containers.COLLECTIONS):
        return numbers.truth(t, containers.length(t, value))
    has_bool = lookups.has(t, cls, "__bool__")
    if cls is not None and not has_bool and not lookups.has(t, cls, "__len__"):
        return True
    if not has_bool and special_method(t, value, "__len__"):
        return numbers.truth(t, operand_in(t.call(len, value)))
    if library.is_data(t, [value]):
        return opaque.pure(t, py.Apply(bool), [value], ANY_BOOL)
    result = graph_breaks.unknown_operation(t, bool, value, found=ANY_BOOL)
    if type_of(result) != BOOL:
        raise Unsupported(Reason.NO_SNAPSHOT, "this condition")
    return result


def _not(t: Tracer, value: Sym) -> Operand:
    with t.mid_instruction(t.is_mid_instruction or not (is_numeric(value) or is_literal(value))):
        holds = truth(t, value)
    return merging.negation(t, holds) if is_dynamic(holds) else not holds


def _is(t: Tracer, left: Sym, right: Sym) -> Sym:
    if left is right or whole_array(left) is whole_array(right):
        return True
    if is_concrete(left) and is_concrete(right) and not is_numeric(left):
        if type(left) is type(right) and type(left) in (str, bytes, tuple) and left == right:
            raise Unsupported(Reason.CONSTRUCT, "the identity of equal constants")
        return False
    classes = class_of(left), class_of(right)
    is_masked = [cls in flattening.masked_constants() for cls in classes]
    if all(is_masked) or classes == (FACTORY_MARK, FACTORY_MARK):
        return True
    if classes == (object, object) and all(
        getattr(x, "guard", None) is t.entry for x in (left, right)
    ):
        is_same = outside.example(left) is outside.example(right)  # A default may be a sentinel.
        outside.test(t, left, py.IS if is_same else Basic.IS_NOT, right, changed_by=())
        return is_same
    if any(is_masked) and None in classes:  # It is the one `Ref` that stands for an older object.
        return reify.test(t, py.IS, reify.real(t, left, copy=True), reify.real(t, right, copy=True))
    if Ref in (type(left), type(right)) or (None not in classes and classes[0] is not classes[1]):
        return False
    left, right = whole_array(left), whole_array(right)
    if classes == (bool, bool):
        return apply(t, operator.eq, [left, right])
    if is_array(left) and is_array(right):
        if not max(left, right, key=lambda x: x.since).node.op.may_return_existing:
            return False
    elif None not in classes and (is_scalar(left) or isinstance(left, Compound | tuple)):
        raise Unsupported(Reason.CONSTRUCT, "the identity of numbers, tuples or methods")
    return reify.test(t, py.IS, reify.real(t, left, copy=True), reify.real(t, right, copy=True))


def _tag_test(t: Tracer, choice: Choice | Mixed, other: Sym, same: bool) -> Operand | None:
    """`x is None` as an ordering of the tag, from which each branch learns what `x` can be."""
    if isinstance(choice, Mixed):
        return not same if is_concrete(other) and not is_numeric(other) else None
    if class_of(other) is None:
        return None
    tags = sorted(choice.options)
    for tag, rest in ((tags[0], tags[1:]), (tags[-1], tags[:-1])):
        others = [choice.options[k] for k in rest]
        classes = {class_of(x) for x in others if other is not None or type(x) is not Mixed}
        if choice.options[tag] is other and not classes & {None, class_of(other)}:
            is_below = (tag == tags[0]) == same
            bound = tags[1] if tag == tags[0] else tags[-1]
            return facts.compare(t, np.less if is_below else np.greater_equal, choice.tag, bound)
    return None


def _is_not(t: Tracer, left: Sym, right: Sym) -> Sym:
    return _not(t, _is(t, left, right))


def _contains(t: Tracer, container: Sym, item: Sym) -> Sym:
    cls = class_of(container)
    key = containers.fixed_key(t, item) if cls is dict else item
    if cls is dict and containers.is_plain_lookup(t, container, key):
        return containers.contains_key(t, container, key)
    if type(container) is Ref and cls is list and is_literal((t.heap[container], item)):
        return fold(t, operator.contains, [t.heap[container], item])
    exact = not _may_be_nan(item) or (isinstance(item, enum.Enum) and containers.is_key(item))
    if type(container) is frozenset and any(isinstance(x, tuple) for x in container):
        exact = False  # A set goes by hashes, and `==` would broadcast.
    if exact and (
        isinstance(container, tuple | frozenset) or (type(container) is Ref and cls is list)
    ):
        return t.invoke(polyfills.contains, [container, item], {})
    if method := special_method(t, container, "__contains__"):
        return truth(t, t.call(method, container, item))
    if _is_builtin(t, container) and library.is_data(t, [item]):
        runs_code = contents.search_may_run_code(t, container, item)
        return contents.evaluate(t, runs_code, Basic.CONTAINS, [container, item], ANY_BOOL)
    return in_python(t, operator.contains, container, item)


def _is_builtin(t: Tracer, container: Sym) -> bool:
    cls = class_of(container)
    return cls is dict or cls in containers.COLLECTIONS or library.is_data(t, [container])


def _text(function: Any) -> Any:
    def convert(t: Tracer, *args: Sym) -> Sym:
        if library.is_data(t, args) and not contents.may_run_code(t, args, True):
            return opaque.pure(t, py.CALL, [function, *args], Instance(str))
        # An object's own `__str__` may change anything.
        return opaque.effect_call(t, function, args, {}, [ANYTHING], Instance(str))

    return convert


def _tuple(t: Tracer, value: Sym) -> Sym:
    value = sequences.drawn(t, value)
    items = sequences.unpack(t, value)
    return in_python(t, tuple, value) if items is None else items


def _sequence_arithmetic(t: Tracer, function: Any, left: Sym, right: Sym) -> Sym:
    """Joining, repeating and comparing lists and tuples whose items are known."""
    cls = class_of(left)
    if function is operator.iadd and cls is list:
        other = class_of(right)  # Its `__radd__` goes first.
        if other is None or lookups.has(t, other, "__radd__"):
            return DECLINED
        t.call(Method(left, "extend"), right)
        return left
    function = IN_PLACE.get(function, function) if cls is not list else function
    if function is operator.mul and is_scalar(left):
        return _sequence_arithmetic(t, function, right, left)
    items = sequences.unpack(t, left) if cls in _SEQUENCES else None
    if items is None:
        return DECLINED
    if function is operator.mul and type_of(right) == INT:
        is_long = (example_of(operand_in(right)) or _MAX_REPEATED) * len(items) >= _MAX_REPEATED
        if is_long or (cls is list and is_dynamic(t.canonical(right)) and not t.gradient_depth):
            held = tuple(reify.real(t, item) for item in items)
            repeat = Basic.MULTIPLY.of(py.CALL.of(py.COPY, py.COPY))
            result = opaque.pure(t, repeat, [cls, held, right], Instance(cls))
            t.stored[result] = items[-1] if items else UNKNOWN
            return result
        items *= facts.constant(t, right, "a repeat count")
    elif class_of(right) is not cls or (others := sequences.unpack(t, right)) is None:
        return DECLINED
    elif function is operator.add:
        items += others
    elif function in (operator.eq, operator.ne) and is_literal((items, others)):
        return fold(t, function, [items, others])
    elif function in (operator.eq, operator.ne) and not any(map(_may_be_nan, items)):
        same = len(items) == len(others) and t.call(polyfills.equal_items, items, others)
        return same if function is operator.eq else _not(t, same)
    else:
        return DECLINED
    return containers.new_list(t, items) if cls is list else items


def _may_be_nan(item: Sym) -> bool:
    """Whether `item == item` may be false. A container would then find it by identity alone."""
    if is_literal(item) or type(item) is Text:
        return bool(item != item)
    return not (is_scalar(item) and type_of(item).dtype.kind in "biu")


def _user_operator(t: Tracer, function: Any, args: Sequence[Sym]) -> Sym:
    """Inline a class's own operator method, or return `DECLINED`."""
    if t.frame.code is polyfills.binary_method.__code__:
        raise Unsupported(Reason.CONSTRUCT, "an operator that may return NotImplemented")
    names = [function.__name__.strip("_"), IN_PLACE.get(function, function).__name__.strip("_")]
    cls = class_of(args[0])
    name = next((name for name in names if lookups.has(t, cls, f"__{name}__")), names[0])
    if len(args) == 1:
        method = special_method(t, args[0], f"__{name}__")
        return t.invoke(method, args, {}) if method else DECLINED
    other = class_of(args[1])
    if cls is None or other is None or (other is not cls and lookups.inherits(t, other, cls)):
        return DECLINED
    own, method = args[0], special_method(t, args[0], f"__{name}__")
    if cls in _NUMBERS and not any(lookups.inherits(t, other, base) for base in _NUMBERS):
        own, method = args[1], special_method(t, args[1], f"__r{names[1]}__")
    if not method:
        return DECLINED
    return attempt(t, lambda: t.invoke(polyfills.binary_method, [method, function, own, *args], {}))


def _is_plain_int_enum(t: Tracer, value: Sym) -> bool:
    """Whether `value` is a member of an IntEnum that defines no operators of its own."""
    return isinstance(value, enum.IntEnum) and not lookups.ask(t, type(value), has_own_operators)


def _arithmetic(t: Tracer, function: Any, args: Sequence[Sym]) -> Sym:
    if (result := arraylikes.apply(t, function, args, {})) is not DECLINED:
        return result
    if function is operator.iadd and class_of(args[0]) is list and is_array(args[1]):
        function = operator.add  # The array's `__radd__` goes first.
    if all(isinstance(arg, enum.IntEnum) or class_of(arg) in (int, float) for arg in args):
        args = [int(cast(int, arg)) if _is_plain_int_enum(t, arg) else arg for arg in args]
    if any(arg is None for arg in args) and all(arg is None or is_scalar(arg) for arg in args):
        if function not in (operator.eq, operator.ne):
            raise ProgramRaises("None is not a number")
        if all(arg is None or type_of(arg).weak for arg in args):
            return function is operator.ne
    if all(map(is_numeric, args)) or (
        any(map(is_array, args))
        and all(is_numeric(x) or class_of(x) in _SEQUENCES for x in args)
        and (is_array(args[0]) or function not in IN_PLACE)
    ):
        lists = [t.canonical(opened(t, arg)) for arg in args]
        result = attempt(
            t, lambda: resolved(t, lists, lambda x: elementwise.operate(t, function, x))
        )
    elif any(isinstance(arg, Wrapped) for arg in args) and class_of(args[0]) not in _SEQUENCES:
        result = wrapped.operate(t, function, args)
    elif len(args) == 2 and any(class_of(arg) in _SEQUENCES for arg in args):
        result = _sequence_arithmetic(t, function, *args)
    elif function is operator.or_ and class_of(args[0]) is class_of(args[1]) is dict:
        result = t.call(polyfills.united, *args)
    elif function in (operator.eq, operator.ne) and all(map(containers.is_key, args)):
        result = function(*args)
    elif sparse.is_product(function, args):
        result = sparse.product(t, function, *args)
    elif not arraylikes.kind_in(args[0]):
        result = _user_operator(t, function, args)
    if result is not DECLINED:
        return result
    if function in IN_PLACE and class_of(args[0]) in (list, dict, set):
        return graph_breaks.unknown_operation(t, function, *args)
    return in_python(t, function, *args)


def _without_needless_tags(function: Any, args: Sequence[Sym]) -> list[Sym]:
    """Drop the tag of a number where a NumPy operand decides the type anyway."""
    if len(args) != 2 or (function not in OPERATORS and function not in IN_PLACE):
        return list(args)
    return [_untagged(function, args[0], args[1]), _untagged(function, args[1], args[0])]


def _untagged(function: Any, value: Sym, other: Sym) -> Sym:
    if type(value) is not Mixed or not is_numeric(other) or getattr(type_of(other), "weak", False):
        return value
    if function in (operator.pow, operator.ipow) or COMPLEX in value.kinds:
        return value
    dtype = type_of(other).dtype
    if any(np.result_type(kind.cls(0), dtype) != dtype for kind in value.kinds):
        return value
    is_widened = type_of(value.payload).weak and len({x.dtype.kind for x in value.kinds}) > 1
    return value if is_widened and dtype.kind != "f" else value.payload


_SPECIAL: dict[Any, Callable[..., Sym]] = {
    operator.is_: _is, operator.is_not: _is_not, operator.contains: _contains,
    operator.getitem: subscripts.getitem, iter: sequences.iterate, tuple: _tuple,
    **{function: _text(function) for function in _TO_TEXT},
}  # fmt: skip
FUNCTIONS = frozenset({*_SPECIAL, *OPERATORS, *IN_PLACE, operator.truth, operator.not_, slice})


def apply(t: Tracer, function: Any, args: Sequence[Sym]) -> Sym:
    """Apply one of `FUNCTIONS`."""
    if function is slice:
        return slice(*args)
    if function in (operator.truth, operator.not_):
        return (truth if function is operator.truth else _not)(t, *args)
    args = _without_needless_tags(function, args)
    if function is operator.getitem and class_of(args[0]) is not dict:
        args[1] = subscripts.with_plain_positions(t, *args)
    choice = next((arg for arg in args if is_tagged(arg)), None)
    if choice is not None and function in (operator.is_, operator.is_not):
        other = args[1] if args[0] is choice else args[0]
        if (test := _tag_test(t, choice, other, function is operator.is_)) is not None:
            return test
    if choice is not None:
        return merging.split(
            t, choice, lambda one: apply(t, function, [one if x is choice else x for x in args])
        )
    args = [t.canonical(arg) for arg in args]
    may_warn = function is operator.invert and type(args[0]) is bool  # from Python 3.12
    is_pure = function not in (iter, operator.is_, operator.is_not) and not may_warn
    if is_pure and all(map(is_literal, args)):
        return fold(t, function, args)
    if function in _SPECIAL:
        return _SPECIAL[function](t, *args)
    return _arithmetic(t, function, args)
