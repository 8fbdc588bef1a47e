"""Deciding how a call is traced.

`invoke` unwraps bound methods, partials and objects with `__call__`, until it has a function.
Python functions are inlined if `worth.py` says so. For any other function, the first of these that
applies is used: constant folding, a handler in `calls/`, a lowering in `ops/`, a library call, and
last a graph break.
"""

from __future__ import annotations

import enum
import functools
import operator
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tracejit.declarations import declaration_of, is_forwarding, shares_defaults
from tracejit.frontend.calls import (
    builtin_functions,
    callbacks,
    draws,
    foreign_ufuncs,
    forms,
    iterables,
    library,
    methods,
    nditer,
    operators,
    pure_scipy,
    stdlib,
    wrapped,
)
from tracejit.frontend.calls.lowered import accepts, call_primitive
from tracejit.frontend.classes import home_of, is_abstract, is_named_tuple
from tracejit.frontend.effects import graph_breaks
from tracejit.frontend.guards import lookups, outside
from tracejit.frontend.interpreter import inlining, worth
from tracejit.frontend.model import polyfills
from tracejit.frontend.model.examples import UNKNOWN, is_global_rng
from tracejit.frontend.model.state import DECLINED, Tracer, attempt
from tracejit.frontend.model.symbolic import (
    Bound,
    Choice,
    Closure,
    Method,
    Mixed,
    Partial,
    Ref,
    Sym,
    assemble,
    class_of,
    is_concrete,
    is_literal,
    is_tagged,
)
from tracejit.frontend.objects import arraylikes, attributes, containers, merging, stacked_lists
from tracejit.frontend.objects.arraylikes import as_arrays
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import Field
from tracejit.ir.values import is_array
from tracejit.ops import elementwise
from tracejit.ops.library.rows import JOINS
from tracejit.ops.lowerings import COMPOSITES, INTRINSICS, PRIMITIVES
from tracejit.reasons import Note, ProgramRaises, Reason

_HANDLERS = builtin_functions.HANDLERS | iterables.HANDLERS | stdlib.HANDLERS
_HANDLERS |= callbacks.HANDLERS | nditer.HANDLERS
_TYPE_QUERIES = frozenset({
    np.dtype, np.finfo, np.iinfo, np.result_type, np.promote_types, np.can_cast, np.issubdtype,
})  # fmt: skip
#: Constant-folded. `isinstance` and `issubclass` are not, because classes may change.
_FOLDED = builtin_functions.PURE - {isinstance, issubclass} | _TYPE_QUERIES
#: Their result depends on a number's value and not on its type.
_TAKE_PAYLOADS = frozenset({int, float, range})


def _name(function: Sym) -> str:
    if type(function) is Bound:
        return _name(function.function)
    if type(function) is Closure:
        return function.code.co_name
    if is_concrete(function) and (name := str(getattr(function, "__qualname__", ""))):
        module = getattr(function, "__module__", None)
        is_bare = "." in name or module in (None, "builtins", "__main__")
        return name if is_bare else f"{str(module).lstrip('_')}.{name}"
    return outside.label(function) or "this call"


def _graph_break(
    t: Tracer,
    function: Sym,
    args: Sequence[Sym],
    kwargs: Mapping[str, Sym],
    note: Note | None = None,
) -> Sym:
    note = note or Note(Reason.OPAQUE_CALL, _name(function), t.where)
    return graph_breaks.call(t, note, function, args, kwargs)


def invoke(t: Tracer, function: Sym, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    """Trace a call of anything. This is `Tracer.invoke`."""
    if type(function) is Choice:
        return merging.split(t, function, lambda option: invoke(t, option, args, kwargs))
    if type(function) is Bound:
        return invoke(t, function.function, [function.receiver, *args], kwargs)
    if isinstance(function, Partial):
        keywords = function.keywords.as_dict() | dict(kwargs)
        return invoke(t, function.function, [*function.args, *args], keywords)
    if type(function) is Closure:
        return _inline(t, function, args, kwargs)
    if type(function) is Method:
        if class_of(function.receiver) in (list, dict):
            return methods.call(t, function, args, kwargs)
        return _split_arguments(t, args, kwargs, functools.partial(methods.call, t, function))
    if is_concrete(function):
        return _call_constant(t, function, args, kwargs)
    if class_of(function) is types.FunctionType and outside.example(function) is not UNKNOWN:
        return _call_function(t, function, args, kwargs)
    if _is_partial(t, class_of(function)) and outside.example(function) is not UNKNOWN:
        inner, leading, named = (
            containers.attribute(t, function, n) for n in ("func", "args", "keywords")
        )
        bound = methods.as_mapping(t, named)
        if isinstance(leading, tuple) and bound is not None:
            return invoke(t, inner, [*leading, *args], bound | dict(kwargs))
    if forms.is_multimethod(t, function) or arraylikes.is_own_function(function):
        outside.test(t, function, py.IS, outside.example(function))
        return _call_constant(t, outside.example(function), args, kwargs)
    if method := outside.special_method(t, function, "__call__"):
        return invoke(t, method, [function, *args], kwargs)
    return _graph_break(t, function, args, kwargs)


def _is_partial(t: Tracer, cls: type | None) -> bool:
    return lookups.find(t, cls, "__call__") is functools.partial.__call__


def _split_arguments(
    t: Tracer, args: Sequence[Sym], kwargs: Mapping[str, Sym], call: Callable[..., Sym]
) -> Sym:
    """Trace `call(args, kwargs)` once for each option of the tagged values among the arguments."""
    choice = next((x for x in (*args, *kwargs.values()) if is_tagged(x)), None)
    if choice is None:
        return call([t.canonical(arg) for arg in args], kwargs)

    def follow(option: Sym) -> Sym:
        named = {name: option if x is choice else x for name, x in kwargs.items()}
        return _split_arguments(t, [option if x is choice else x for x in args], named, call)

    return merging.split(t, choice, follow)


def _call_function(t: Tracer, function: Sym, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    """Call a Python function that came from outside."""
    example = outside.example(function)
    if is_forwarding(example.__code__):
        has_code = py.IS.of(py.GetAttr("__code__"))
        outside.test(t, function, has_code, example.__code__, changed_by=())
        plain = attributes.load(t, function, "__wrapped__")
        if type(inner := outside.example(plain)) is types.FunctionType:
            t.packages.adopt(inner)
            if (
                len(args) + len(kwargs)
                < inner.__code__.co_argcount + inner.__code__.co_kwonlyargcount
            ):
                is_shared, test = shares_defaults(example), py.Apply(shares_defaults)
                places = Field("__defaults__"), Field("__kwdefaults__")
                outside.test(t, function, test if is_shared else py.NOT.of(test), changed_by=places)
                if not is_shared:
                    return _graph_break(t, function, args, kwargs)
        return invoke(t, plain, args, kwargs)
    given = [*args, *kwargs.values()]
    if forms.may_have_form(t, example) or not worth.is_inlined(t, example, given):
        if "<locals>" in example.__qualname__:
            return _graph_break(t, function, args, kwargs)
        outside.test(t, function, py.IS, example)
        return _call_constant(t, example, args, kwargs)
    return _inline(t, function, args, kwargs)


def _inline(t: Tracer, function: Sym, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    if inlining.is_trusted(function):
        return inlining.call(t, function, args, kwargs)
    code = function.code if type(function) is Closure else outside.example(function).__code__
    if known := worth.against_recursion(t, code):
        return _graph_break(t, function, args, kwargs, known)
    result = attempt(t, lambda: inlining.call(t, function, args, kwargs))
    if result is not DECLINED:
        return result
    error = t.declined
    if error.reason is Reason.RECURSION and t.may_decline and any(x.code is code for x in t.frames):
        raise worth.give_up_recursion(t, code)
    note = Note(error.reason, error.detail, error.where or t.where)
    return _graph_break(t, function, args, kwargs, note)


def _call_constant(t: Tracer, function: Any, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    if isinstance(function, enum.Enum):  # Its class may define `__call__`, now or later.
        return _graph_break(t, function, args, kwargs)
    if not callable(function):
        raise ProgramRaises("what is called is not callable")
    if declared := declaration_of(function).call:
        result: Sym = declared(t, *args, **kwargs)
        return result
    if function in INTRINSICS:
        return call_primitive(t, function, args, kwargs)
    if function is polyfills.each and type(args[0]) is Ref and args[0].cls is types.GeneratorType:
        return inlining.consume(t, args[0], args[1])
    if inlining.is_trusted(function):
        return inlining.call(t, function, args, kwargs)
    if function in operators.FUNCTIONS and not kwargs and _takes_count(function, len(args)):
        return operators.apply(t, function, args)
    if function in _TAKE_PAYLOADS or getattr(function, "__module__", None) == "math":
        args = [x.payload if type(x) is Mixed and _payload_is_equivalent(x) else x for x in args]
    if function in (float, int, abs) and len(args) == 1 and not kwargs:
        if (result := arraylikes.apply(t, function, args, {})) is not DECLINED:
            return result
        method = outside.special_method(t, args[0], f"__{function.__name__}__")
        if method is not None:
            return invoke(t, polyfills.converted, [function, method, args[0]], {})
    if args and function in iterables.CONSUMERS:
        args = [iterables.drawn_by(t, function, args, kwargs), *args[1:]]
    if function in builtin_functions.TAKE_CHOICES:
        return _call_known(t, function, args, kwargs)
    return _split_arguments(t, args, kwargs, functools.partial(_call_known, t, function))


def _payload_is_equivalent(number: Mixed) -> bool:
    kinds = {kind.dtype.kind for kind in number.kinds}
    return kinds <= set("iu") or kinds <= set("bf")


def _takes_count(function: Any, count: int) -> bool:
    if function in (slice, format):
        return 1 <= count <= 2 + (function is slice)
    ufunc = elementwise.OPERATORS.get(elementwise.IN_PLACE.get(function, function))
    binary = function.__name__ in ("is_", "is_not", "contains", "getitem")
    return bool(count == (ufunc.nin if ufunc else 1 + binary))


def _call_known(t: Tracer, function: Any, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    """Call a builtin, a class or a library's function, none of which is inlined."""
    if args and (stacked := stacked_lists.stacked(t, args[0])) and function in JOINS:
        return stacked_lists.join(t, function, stacked, args[1:], kwargs)
    if (result := arraylikes.apply(t, function, args, kwargs)) is not DECLINED:
        return result
    if isinstance(function, np.ufunc) or library.is_numpy_function(function):
        args = tuple(as_arrays(t, arg) for arg in args)
        kwargs = {name: x if name == "out" else as_arrays(t, x) for name, x in kwargs.items()}
    if function is np.result_type or function is np.can_cast:
        count = 1 if function is np.can_cast else len(args)
        args = [x.type.dtype if is_array(x) and k < count else x for k, x in enumerate(args)]
    values = [*args, *kwargs.values()]
    foldable = function in _FOLDED or getattr(function, "__module__", None) in ("math", "cmath")
    if foldable and "key" not in kwargs and all(map(is_literal, values)):
        return operators.fold(t, function, args, kwargs)
    handler = _HANDLERS.get(function)
    if handler is not None and accepts(handler, len(args), tuple(kwargs)):
        result = handler(t, *args, **kwargs)
    elif isinstance(function, np.ufunc) and wrapped.holds_wrapped(t, values):
        result = wrapped.call(t, function, args, kwargs)
    elif isinstance(function, np.ufunc) and not (function in PRIMITIVES or function in COMPOSITES):
        result = DECLINED
        if foreign_ufuncs.may_be_native(t, function, args):
            result = attempt(
                t, lambda: call_primitive(t, elementwise.call_ufunc, [function, *args], kwargs)
            )
    else:
        result = methods.lowered(t, function, args, kwargs)
    if result is DECLINED and forms.may_have_form(t, function):
        result = forms.call(t, function, args, kwargs)
    if result is not DECLINED:
        return result
    if library.is_data(t, values):
        is_pure = function in builtin_functions.PURE or library.is_numpy_function(function)
        if is_pure or pure_scipy.is_pure_call(function, args, kwargs):
            return library.call(t, function, args, kwargs)
        if is_global_rng(owner := getattr(function, "__self__", None)):
            return draws.draw(t, owner, function.__name__, args, kwargs)
    last_resort = _construct if isinstance(function, type) else draws.through_class
    result = last_resort(t, function, args, kwargs)
    return _graph_break(t, function, args, kwargs) if result is DECLINED else result


def _construct(t: Tracer, cls: Any, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    """Create an instance of a user's class symbolically, or return `DECLINED`."""
    if (
        lookups.find(t, type(cls), "__call__") is not type.__call__
        or lookups.ask(t, cls, is_abstract)
        or lookups.has(t, cls, "__del__")
    ):
        return DECLINED
    maker = lookups.find(t, cls, "__new__")
    if lookups.ask(t, cls, is_named_tuple):
        is_standard = home_of(maker).startswith("namedtuple_")
        if not is_standard or lookups.find(t, cls, "__init__") is not object.__init__:
            return DECLINED
        return _named_tuple(t, cls, maker.__func__.__code__, args, kwargs)
    if maker is not object.__new__:
        return DECLINED
    if not (worth.is_inlined(t, cls, ()) or lookups.has(t, cls, "__dataclass_fields__")):
        return DECLINED
    # `polyfills.construct` reads `__init__` as an attribute, which `__getattribute__` would see.
    if not lookups.has_plain_lookup(t, cls):
        return DECLINED
    return attempt(t, lambda: invoke(t, polyfills.construct, [cls, *args], kwargs))


def _named_tuple(
    t: Tracer, cls: type, maker: types.CodeType, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Sym:
    """The standard `__new__`, whose code is `maker`, only arranges its arguments."""
    names = maker.co_varnames[1 : maker.co_argcount]
    if len(args) > len(names) or not kwargs.keys() <= set(names[len(args) :]):
        raise ProgramRaises(f"the arguments do not fit {cls.__name__}()")
    items = dict(zip(names, args, strict=False)) | dict(kwargs)
    if len(items) < len(names):
        path = "__new__.__defaults__"
        find, name = operator.attrgetter(path), f"{cls.__name__}.{path}"
        load = py.GetAttr("__defaults__").of(py.GetAttr("__new__"))
        defaults = outside.read(t, cls, load, find=find, name=name)
        if type(defaults) is not tuple:
            return DECLINED
        items = dict(zip(names[::-1], defaults[::-1], strict=False)) | items
    return assemble(cls, [items[name] for name in names]) if len(items) == len(names) else DECLINED
