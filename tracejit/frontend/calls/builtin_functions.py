"""Python's builtins. A handler returns `DECLINED` to leave a call to Python."""

from __future__ import annotations

import abc
import dataclasses
import functools
import io
import operator
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from tracejit.frontend.calls import library, operators, subscripts
from tracejit.frontend.classes import ABSENT, is_immutable
from tracejit.frontend.effects import contents, graph_breaks, opaque, reify
from tracejit.frontend.guards import lookups, outside
from tracejit.frontend.model import polyfills
from tracejit.frontend.model.examples import Instance
from tracejit.frontend.model.iterators import Range
from tracejit.frontend.model.state import DECLINED, Tracer, attempt
from tracejit.frontend.model.symbolic import (
    Fields,
    ItemGetter,
    Partial,
    Super,
    Sym,
    class_of,
    is_concrete,
    is_literal,
)
from tracejit.frontend.objects import assigning, attributes, containers, scopes, sequences, wrapped
from tracejit.frontend.objects.sequences import as_sequence
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import ANYTHING, Field, World, reading
from tracejit.ir.values import is_array, is_numeric
from tracejit.ops.table import registers
from tracejit.reasons import ProgramRaises, Reason, Unsupported

#: A poll asks often, and `isinstance` is slow with the abstract `io.IOBase`.
_TEXT_STREAMS = (io.TextIOWrapper, io.StringIO)
#: By the function that each one traces. `callees.py` merges these tables.
HANDLERS: dict[Any, Callable[..., Sym]] = {}
handles = functools.partial(registers, HANDLERS)
#: With constant arguments these are called while tracing, and with data they change nothing.
PURE = frozenset({
    abs, all, any, bin, bool, chr, complex, divmod, float, hex, int, isinstance, issubclass, len,
    max, min, oct, ord, pow, range, round, sorted, str, sum, tuple, type, frozenset, bytes,
    operator.index,
})  # fmt: skip


@handles(divmod)
def _divmod(t: Tracer, a: Sym, b: Sym, /) -> Sym:
    numeric = is_numeric(a) and is_numeric(b)
    return t.call(polyfills.quotient_and_remainder, a, b) if numeric else DECLINED


@handles(pow)
def _pow(t: Tracer, base: Sym, exp: Sym) -> Sym:
    return operators.apply(t, operator.pow, [base, exp])


@handles(bool)
def _bool(t: Tracer, value: Sym, /) -> Sym:
    return operators.truth(t, value)


@handles(operator.setitem)
def _setitem(t: Tracer, container: Sym, key: Sym, value: Sym, /) -> None:
    subscripts.setitem(t, container, key, value)


@handles(len)
def _len(t: Tracer, value: Sym, /) -> Sym:
    if method := outside.special_method(t, value, "__len__"):
        return t.call(polyfills.length, method, value)
    is_container = class_of(value) in (list, dict, str, tuple, *containers.COLLECTIONS)
    if is_container and type(value) is not tuple:
        return containers.length(t, value)
    if isinstance(value, tuple | Range) or is_array(value) or wrapped.is_sequence(t, value):
        return sequences.length(t, as_sequence(t, value))
    return DECLINED


@handles(type)
def _type(t: Tracer, value: Sym, /) -> Sym:
    return outside.guarded_class(t, value) if _has_true_class(value) else DECLINED


def _has_true_class(value: Sym) -> bool:
    """Whether `class_of` is exact. It is not for iterators, and takes `filter` for a generator."""
    return class_of(value) not in (None, Iterator, object, types.GeneratorType)


@handles(isinstance)
def _isinstance(t: Tracer, value: Sym, classes: Sym, /) -> Sym:
    if not _has_standard_checks(t, classes):
        return DECLINED
    cls = outside.guarded_class(t, value)
    if cls is None or not _has_true_class(value):
        return opaque.pure(t, py.Apply(isinstance), [value, classes], Instance(bool))
    if any(lookups.inherits(t, cls, option) for option in _options(classes)):
        return True
    return _is_registered(t, cls, classes) if _reports_its_class(t, cls) else DECLINED


@handles(issubclass)
def _issubclass(t: Tracer, cls: Sym, classes: Sym, /) -> Sym:
    if not isinstance(cls, type) or not _has_standard_checks(t, classes):
        return DECLINED
    is_subclass = any(lookups.inherits(t, cls, option) for option in _options(classes))
    return is_subclass or _is_registered(t, cls, classes)


def _is_registered(t: Tracer, cls: type, classes: Any) -> bool:
    """Whether one of the abstract classes among `classes` takes `cls` for a subclass."""
    abstract = tuple(option for option in _options(classes) if isinstance(option, abc.ABCMeta))
    holds = issubclass(cls, abstract)
    if abstract:  # A class can be registered at any time.
        test = py.Apply(issubclass, declared=reading(World.SETTINGS)).of(py.COPY, py.COPY)
        outside.test(t, cls, test if holds else py.NOT.of(test), abstract)
    return holds


def _options(classes: Any) -> list[Any]:
    """The classes in nested tuples and unions."""
    if type(classes) is types.UnionType:
        classes = classes.__args__
    return [x for part in classes for x in _options(part)] if type(classes) is tuple else [classes]


def _has_standard_checks(t: Tracer, classes: Sym) -> bool:
    """Whether `isinstance` asks these only about an object's class, in the standard way."""

    def is_standard(option: Any, name: str) -> bool:
        meta = abc.ABCMeta if isinstance(option, abc.ABCMeta) else type
        return lookups.find(t, type(option), name) is vars(meta)[name]

    checks = ("__instancecheck__", "__subclasscheck__")
    return is_concrete(classes) and all(
        is_standard(option, name) for option in _options(classes) for name in checks
    )


def _reports_its_class(t: Tracer, cls: type) -> bool:
    """Whether `__class__` is the real class. `isinstance` also believes a proxy's false one."""
    is_inherited = lookups.find(t, cls, "__class__") is vars(object)["__class__"]
    return is_inherited and lookups.has_plain_lookup(t, cls)


@handles(callable)
def _callable(t: Tracer, value: Sym, /) -> Sym:
    cls = outside.guarded_class(t, value)
    return DECLINED if cls is None else lookups.has(t, cls, "__call__")


@handles(getattr)
def _getattr(t: Tracer, base: Sym, name: Sym, default: Sym = ABSENT, /) -> Sym:
    if type(name) is not str:
        return DECLINED
    if default is ABSENT:
        return attributes.load(t, base, name)
    value = _passive_lookup(t, base, name)
    return default if value is ABSENT else value


def _passive_lookup(t: Tracer, base: Sym, name: str) -> Sym:
    """An attribute, unless finding it runs code, whose AttributeError would be caught."""
    cls = class_of(base)
    if cls is None or lookups.has(t, cls, "__getattr__") or not lookups.has_plain_lookup(t, cls):
        return DECLINED
    if type(lookups.find(t, cls, name)) is property:
        return DECLINED
    breaks = len(t.breaks)

    def look() -> Sym:
        with t.mid_instruction():
            value = attributes.lookup(t, base, name)
        if len(t.breaks) > breaks or (outside.is_object(value) and class_of(value) is None):
            raise Unsupported(Reason.CONSTRUCT, "this attribute")
        return value

    return attempt(t, look)


@handles(hasattr)
def _hasattr(t: Tracer, base: Sym, name: Sym, /) -> Sym:
    if is_numeric(base) and type(name) is str:
        return lookups.has(t, class_of(base), name)
    value = _passive_lookup(t, base, name) if type(name) is str else DECLINED
    return value if value is DECLINED else value is not ABSENT


@handles(setattr)
def _setattr(t: Tracer, base: Sym, name: Sym, value: Sym, /) -> Sym:
    if type(name) is not str:
        return DECLINED
    assigning.store(t, base, name, value)
    return None


@handles(object.__setattr__)
def _object_setattr(t: Tracer, base: Sym, name: Sym, value: Sym, /) -> Sym:
    if type(name) is not str or class_of(base) is None or is_numeric(base):
        return DECLINED
    assigning.store_plainly(t, base, name, value)
    return None


@handles(delattr)
def _delattr(t: Tracer, base: Sym, name: Sym, /) -> Sym:
    if type(name) is not str:
        return DECLINED
    assigning.delete(t, base, name)
    return None


@handles(types.SimpleNamespace)
def _namespace(t: Tracer, /, **fields: Sym) -> Sym:
    if t.site not in t.profile.real:
        return t.new(types.SimpleNamespace, Fields.of(fields))
    values = [reify.real(t, value) for value in fields.values()]
    call = py.Call(keywords=tuple(fields))
    t.stored.update(fields)
    return reify.create(t, types.SimpleNamespace, call, types.SimpleNamespace, *values)


@handles(operator.itemgetter)
def _item_getter(t: Tracer, key: Sym, /) -> Sym:
    return ItemGetter(polyfills.item_getter, (key,), Fields.of({}))


@handles(object.__init__)
def _object_init(_: Tracer, __: Sym, /) -> None:
    return None


@handles(super)
def _super(t: Tracer, /, *args: Sym) -> Sym:
    frame = t.frame
    if not args and "__class__" in frame.locals and frame.code.co_argcount:
        first = frame.code.co_varnames[0]
        receiver = frame.locals[first]
        if first in frame.code.co_cellvars:
            receiver = scopes.load_cell(t, receiver, first)
        args = scopes.load_cell(t, frame.locals["__class__"], "__class__"), receiver
    if len(args) != 2 or not isinstance(args[0], type):
        raise ProgramRaises("super() has no class")
    own = args[1] if isinstance(args[1], type) else class_of(args[1])
    if own is not None and not lookups.inherits(t, own, args[0]):
        return DECLINED
    return Super(args[0], args[1])


@handles(functools.partial)
def _partial(t: Tracer, function: Sym, /, *args: Sym, **keywords: Sym) -> Sym:
    if _callable(t, function) is False:
        raise ProgramRaises("a partial needs a callable")
    if t.site in t.profile.real:
        given = [reify.real(t, x) for x in (function, *args)]
        named = {name: reify.real(t, x) for name, x in keywords.items()}
        return opaque.pure_call(t, functools.partial, given, named, Instance(functools.partial))
    result = Partial(function, args, Fields.of(keywords))
    t.partial_sites[result] = t.site
    return result


def _init_fields(cls: Any) -> tuple[str, ...] | None:
    """The fields that `dataclasses.replace` copies, unless some need special care."""
    if not dataclasses.is_dataclass(cls):
        return None
    fields = dataclasses.fields(cls)
    plain = len(fields) == len(cls.__dataclass_fields__) and all(field.init for field in fields)
    return tuple(field.name for field in fields) if plain else None


@handles(dataclasses.replace)
def _replace(t: Tracer, instance: Sym, /, **changes: Sym) -> Sym:
    cls = class_of(instance)
    names = None if cls is None else lookups.ask(t, cls, _init_fields)
    if names is None:
        return DECLINED
    return t.invoke(polyfills.replace, [instance, names, t.new(dict, Fields.of(changes))], {})


def _is_stream(value: Sym) -> bool:
    """Whether `value` is one of Python's own streams, which run none of the user's code."""
    cls = class_of(value) or object
    return is_immutable(cls) and issubclass(cls, io.IOBase)


def _is_stdout_builtin() -> bool:
    """Whether `print` calls the `write` of one of Python's own streams, and none of the user's."""
    write = getattr(sys.stdout, "write", None)
    return type(write) is types.BuiltinMethodType and isinstance(write.__self__, _TEXT_STREAMS)


def _prints_plainly(t: Tracer, file: Sym) -> bool:
    if file is not None:
        return _is_stream(file)
    stdout = Field("stdout")
    if not _is_stdout_builtin() or (t.snapshot is None and t.version(stdout).guard is None):
        return False
    if outside.guard_for(t, sys, stdout).site in t.profile.loose:
        return False  # The function itself has redirected it.
    outside.test_answer(t, _is_stdout_builtin, True, stdout)
    return True


@handles(print)
def _print(t: Tracer, /, *args: Sym, **kwargs: Sym) -> Sym:
    options = [value for name, value in kwargs.items() if name != "file"]
    given = [*args, *options]
    is_data = library.is_data(t, given) and not contents.may_run_code(t, given, True)
    if is_data and _prints_plainly(t, kwargs.get("file")):
        opaque.effect_call(t, print, args, kwargs, found=None, keeps=False)
    else:  # An object's own `__str__` or a stream's own `write` may change anything.
        opaque.effect_call(t, print, args, kwargs, [ANYTHING], found=None)
    return None


@handles(np.errstate)
def _errstate(t: Tracer, /, **modes: Sym) -> Sym:
    if not all(map(is_literal, modes.values())):
        return DECLINED
    return opaque.pure_call(t, np.errstate, (), modes, Instance(np.errstate))


@handles(np.errstate.__enter__)
def _enter_errstate(t: Tracer, state: Sym, /) -> Sym:
    opaque.effect(t, py.CallMethod("__enter__"), [state])
    graph_breaks.require_quiet_errors(t)
    return None


@handles(np.errstate.__exit__)
def _exit_errstate(t: Tracer, state: Sym, /, *details: Sym) -> Sym:
    opaque.effect(t, py.CallMethod("__exit__"), [state, *details])
    return None


#: Their handlers accept a `Choice` or `Mixed`, so a call need not branch on its tag first.
TAKE_CHOICES = frozenset({
    max, min, bool, print, setattr, dict,
    object.__setattr__, functools.partial, dataclasses.replace,
})  # fmt: skip
