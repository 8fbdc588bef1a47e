"""Reading attributes, by Python's descriptor rules.

The class is consulted while tracing, under guards (`guards/lookups.py`), and properties and
methods are inlined. A symbolic object's fields live in the tracer's heap. A real object's are read
in a guard and written by the driver. Hooks such as `__getattr__` are left to Python.
"""

from __future__ import annotations

import enum
import operator
import types
from collections.abc import Iterator
from typing import Any

from tracejit.frontend.classes import (
    ABSENT,
    TUPLE_FIELD,
    bind_special,
    home_of,
    is_enum,
    is_immutable,
    is_named_tuple,
)
from tracejit.frontend.effects import graph_breaks, lifetimes, opaque, reify
from tracejit.frontend.guards import lookups, outside, resize
from tracejit.frontend.guards.outside import class_entry
from tracejit.frontend.model import polyfills
from tracejit.frontend.model.examples import ANY_BOOL, FLAGS_TYPE, UNKNOWN, Instance, example_for
from tracejit.frontend.model.iterators import Range
from tracejit.frontend.model.state import DECLINED, Tracer
from tracejit.frontend.model.symbolic import (
    Bound,
    Compound,
    ConstObject,
    Fields,
    Method,
    Ref,
    Super,
    Sym,
    class_of,
    is_flattened,
    is_literal,
    is_tagged,
)
from tracejit.frontend.objects import arraylikes, containers, merging, postponed, visits, wrapped
from tracejit.frontend.objects.sequences import over_elements
from tracejit.ir.originals import np
from tracejit.ir.poly import product
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import Field, reading
from tracejit.ir.python.operations import Basic
from tracejit.ir.values import Operand, Value, is_array, is_numeric, shape_of, type_of
from tracejit.ops import elementwise
from tracejit.reasons import ProgramRaises, Unsupported

_C_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
#: An instance's own attribute hides these.
_METHODS = (types.FunctionType, classmethod, staticmethod, *_C_METHODS)
_ORDINARY = (*_METHODS, property, types.ClassMethodDescriptorType)


def _read(t: Tracer, base: Sym, name: str) -> Sym:
    """An attribute whose lookup runs none of the user's code."""
    text = f"{outside.label(base)}.{name}"

    def find(example: Any) -> Any:
        return getattr(example, name)

    def fallback() -> Any:
        return example_for(t.fields.get(base, {}).get(name, t.stored.get(name, UNKNOWN)))

    try:
        return outside.read(t, base, py.GetAttr(name), find=find, name=text, fallback=fallback)
    except outside.Missing:
        has_it = py.Apply(hasattr, declared=reading(Field(name))).of(py.COPY, py.COPY)
        outside.test(t, base, py.NOT.of(has_it), name)
        return ConstObject(ABSENT)


def _is_iterated(t: Tracer) -> bool:
    """Whether the instruction's result goes straight to a loop."""
    following = t.frame.flow.instructions[t.frame.index + 1]
    return following.arg == (iter, 1) and not t.is_mid_instruction and t.site not in t.profile.real


def _of_number(t: Tracer, value: Operand, name: str) -> Sym:
    kind, cls = type_of(t.canonical(value)), class_of(value) or object
    if not lookups.has(t, cls, name):
        return ConstObject(ABSENT)
    if name in ("real", "imag"):
        try:
            return elementwise.component(t, value, name)
        except Unsupported:
            pass
    elif name == "T" and is_array(value):
        return t.call(np.transpose, value)
    elif name == "mT" and len(shape_of(value)) > 1:
        return t.call(np.swapaxes, value, -1, -2)
    elif name in ("shape", "ndim", "size", "dtype", "itemsize", "nbytes"):
        shape, itemsize = shape_of(value), kind.dtype.itemsize
        size = product(shape)
        described: dict[str, Sym] = {
            "shape": shape,
            "ndim": len(shape),
            "size": size,
            "dtype": kind.dtype,
        }
        return (described | {"itemsize": itemsize, "nbytes": size * itemsize})[name]
    elif name == "flat" and is_array(value) and _is_iterated(t):
        return over_elements(t, value, operator.getitem)
    elif callable(getattr(cls, name)):
        return Method(value, name)
    if name in ("ctypes", "__array_interface__") and is_array(value):
        lifetimes.lend(t, value)
    found = Instance(FLAGS_TYPE) if name == "flags" else UNKNOWN
    return opaque.pure(t, py.GetAttr(name), [value], found)


def _bind(t: Tracer, instance: Sym, cls: type, name: str, after: type | None = None) -> Sym:
    """Look `name` up in the class, and bind it to the instance."""
    found = lookups.find(t, cls, name, after)
    if found is ABSENT:
        return ConstObject(ABSENT)
    if isinstance(found, _C_METHODS):
        return Method(instance, name) if after is None else Bound(found, instance)
    if not lookups.intercepts(t, found, "__get__") or type(found) is types.FunctionType:
        entry = class_entry(t, cls, name, after)
        return Bound(entry, instance) if type(found) is types.FunctionType else entry
    if type(found) is property:
        getter = containers.attribute(t, class_entry(t, cls, name, after), "fget")
        return t.invoke(getter, [instance], {})
    if type(found) in (classmethod, staticmethod):
        function = containers.attribute(t, class_entry(t, cls, name, after), "__func__")
        return Bound(function, cls) if type(found) is classmethod else function
    return _opaque(t, instance if after is None else Super(after, instance), name)


def _opaque(t: Tracer, base: Sym, name: str) -> Sym:
    return graph_breaks.unknown_operation(t, getattr, base, name)


_OF_NAMED_TUPLES = {"_replace": polyfills.tuple_replace, "_asdict": polyfills.tuple_as_dict}


def _has_standard_make(t: Tracer, cls: type) -> bool:
    """Whether `cls` is a named tuple with the standard `_make`."""
    is_standard = home_of(lookups.find(t, cls, "_make")) == "collections"
    return is_standard and lookups.ask(t, cls, is_named_tuple)


def _guard_filled(t: Tracer, base: Value, name: str) -> bool:
    """If the example's slot holds something, guard that it always does, and return True."""
    try:
        object.__getattribute__(outside.example(base), name)
    except AttributeError:
        return False
    # Only an AttributeError can fail this guard. The comparison is a dummy.
    found = py.Apply(object.__getattribute__, declared=reading(Field(name))).of(py.COPY, py.COPY)
    outside.test(t, base, Basic.IS_NOT.of(found), name, object.__getattribute__)
    return True


def guard_own(t: Tracer, base: Sym, name: str) -> bool:
    """If the example has the attribute in its own `__dict__`, guard that, and return True."""
    example = outside.example(base)
    if example is UNKNOWN or not lookups.has_plain_lookup(t, type(example)):
        return False
    if name not in getattr(example, "__dict__", ()):
        return False
    outside.test_own(t, base, name, True)
    return True


def _read_runs_no_code(t: Tracer, base: Value, cls: type, name: str, found: Any) -> bool:
    """Whether reading a real object's attribute runs no code. `found` is the class's entry."""
    example = outside.example(base)
    if type(found) is types.MemberDescriptorType:
        return not lookups.has(t, cls, "__getattr__") or _guard_filled(t, base, name)
    if example is not UNKNOWN and name in getattr(example, "__dict__", ()):
        if lookups.intercepts(t, found, "__set__"):
            return False
        # In a later call the object may lack it, say before its `cached_property` has run.
        has_hook = lookups.has(t, cls, "__getattr__") or lookups.intercepts(t, found, "__get__")
        return not has_hook or guard_own(t, base, name)
    if found is ABSENT:
        return not lookups.has(t, cls, "__getattr__")
    if type(found) is types.FunctionType:
        return example is not UNKNOWN
    return not lookups.intercepts(t, found, "__get__")


def _of_instance(t: Tracer, base: Sym, cls: type, name: str) -> Sym:
    if not lookups.has_plain_lookup(t, cls) or name == "__dict__":
        return _opaque(t, base, name)
    found = lookups.find(t, cls, name)
    if found is vars(object)["__class__"]:
        return cls
    postponed.allow_only_methods(t, base, found)
    is_slot = type(found) is types.MemberDescriptorType
    if type(found) is TUPLE_FIELD:
        return found.__get__(base) if isinstance(base, tuple) else _read(t, base, name)
    if name in _OF_NAMED_TUPLES and home_of(found) == "collections" and _has_standard_make(t, cls):
        return Bound(_OF_NAMED_TUPLES[name], base)
    if type(base) is Ref and type(contents := t.heap[base]) is Fields and cls is not dict:
        if name in contents.keys and (is_slot or not lookups.intercepts(t, found, "__set__")):
            return contents.as_dict()[name]
    elif outside.is_object(base):
        if _read_runs_no_code(t, base, cls, name, found):
            return _read(t, base, name)
        if isinstance(found, _METHODS) and lookups.has(t, cls, "__dict__"):
            outside.test_own(t, base, name, False)
        if callable(found) and cls in (np.random.Generator, np.random.RandomState):
            return Method(base, name)
    is_missing = found is ABSENT or is_slot
    # `__getattr__` also runs if a property raises AttributeError.
    if (is_missing or type(found) is property) and lookups.has(t, cls, "__getattr__"):
        return _opaque(t, base, name)
    return ABSENT if is_missing else _bind(t, base, cls, name)


def _of_module(t: Tracer, module: types.ModuleType, name: str) -> Sym:
    if t.frame.trusted:
        return ConstObject(getattr(module, name, ABSENT))
    cls = type(module)
    if not lookups.has_plain_lookup(t, cls) or type(lookups.find(t, cls, name)) is property:
        return _opaque(t, module, name)
    has_hook = "__getattr__" in vars(module) or lookups.has(t, cls, "__getattr__")
    if has_hook and not module.__name__.startswith(("numpy", "tracejit")):
        if name not in vars(module):
            return _opaque(t, module, name)
        outside.test_own(t, module, name, True)
    return _read(t, module, name)


def _of_class(t: Tracer, cls: type, name: str) -> Sym:
    meta, found = type(cls), lookups.find(t, cls, name)
    is_custom = lookups.intercepts(t, found, "__get__") and not isinstance(found, _ORDINARY)
    is_hooked = found is ABSENT and lookups.has(t, meta, "__getattr__")
    if (
        ((is_custom or is_hooked) and not is_enum(cls))
        or type(lookups.find(t, meta, name)) is property
        or not lookups.has_plain_lookup(t, meta)
    ):
        return _opaque(t, cls, name)
    if name == "_make" and _has_standard_make(t, cls):
        return Bound(polyfills.tuple_make, cls)
    if is_immutable(cls):
        value: Sym = getattr(cls, name, ABSENT)
        return Method(cls, name) if type(value) is types.BuiltinMethodType else value
    return _read(t, cls, name)


def _of_constant(t: Tracer, base: Any, name: str) -> Sym:
    if isinstance(base, types.ModuleType):
        return _of_module(t, base, name)
    if isinstance(base, type):
        return _of_class(t, base, name)
    if isinstance(base, enum.Enum):
        getter = getattr(lookups.find(t, type(base), name), "fget", None)
        is_plain = name in ("name", "value") and home_of(getter) == "enum"
        if is_plain and lookups.has_plain_lookup(t, type(base)):
            return _read(t, base, f"_{name}_")
        return _opaque(t, base, name)
    value: Sym = getattr(base, name, ABSENT)
    # NumPy's constants can be patched: `np.finfo(float)`, a ufunc, or a dtype's field names.
    own = None if t.frame.trusted else getattr(base, "__dict__", None)
    if callable(value) and not isinstance(value, type) and name not in (own or ()):
        if own is not None:
            outside.test_own(t, base, name, is_there=False)
        return Method(base, name)
    is_fixed = own is None and is_immutable(type(base)) and (name != "names" or value is None)
    if (is_fixed or t.frame.trusted) and (is_literal(value) or value is ABSENT):
        return value
    if not is_literal(value) or value != value:
        return _read(t, base, name)
    is_unchanged = py.TypeIs(py.EQUAL).of(py.GetAttr(name), py.COPY, py.COPY)
    outside.test(t, base, is_unchanged, type(value), value)
    return value


def lookup(t: Tracer, base: Sym, name: str) -> Sym:
    """`getattr(base, name, ABSENT)`."""
    if is_tagged(base):
        return merging.split(t, base, lambda option: load(t, option, name))
    if (found := arraylikes.attribute(t, base, name)) is not DECLINED:
        return found
    if is_flattened(base, t.heap) and name != "__class__":
        return _opaque(t, base, name)
    cls = outside.guarded_class(t, base)
    if name == "resize":
        owner = base.receiver if type(base) is Super else base
        resize.check_lookup(t.frame, owner if isinstance(owner, type) else class_of(owner))
    if cls is FLAGS_TYPE and name != "num":
        return opaque.pure(t, py.GetAttr(name), [base], ANY_BOOL)
    if is_numeric(base):
        return _of_number(t, base, name)
    if wrapped.is_traced(base, t) and (known := wrapped.attribute(t, base, name)) is not DECLINED:
        return known
    if type(base) in (Range, slice) and name in ("start", "stop", "step"):
        end: Sym = getattr(base, name)
        return end
    if type(base) is Super:
        receiver = base.receiver
        own = class_of(receiver)
        if isinstance(receiver, type):
            if type(lookups.find(t, receiver, name, base.owner)) is classmethod:
                return _bind(t, receiver, receiver, name, base.owner)
            return _opaque(t, base, name)
        if own is None:
            return _opaque(t, base, name)
        return _bind(t, receiver, own, name, base.owner)
    if visits.is_nditer(t, base):
        return visits.attribute(t, base, name)
    if cls is None or cls is Iterator or isinstance(base, Compound):
        return _opaque(t, base, name)
    if type(base) not in (Value, Ref) and not isinstance(base, tuple):
        return _of_constant(t, base, name)
    return _of_instance(t, base, cls, name)


def load(t: Tracer, base: Sym, name: str) -> Sym:
    value = lookup(t, base, name)
    if value is ABSENT:
        raise ProgramRaises(f"there is no attribute {name!r}")
    return value


def load_special(t: Tracer, base: Sym, name: str) -> Sym:
    if visits.is_nditer(t, base):
        return visits.attribute(t, base, name)
    cls = outside.guarded_class(t, base)
    if cls is None:
        return opaque.pure(t, py.Apply(bind_special), [reify.real(t, base), name])
    value = _bind(t, base, cls, name)
    if value is ABSENT:
        raise ProgramRaises(f"there is no method {name!r}")
    return value
