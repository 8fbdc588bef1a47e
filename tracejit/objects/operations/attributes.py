"""Reading and assigning attributes, by Python's rules for descriptors."""

from __future__ import annotations

import abc
import collections
import dataclasses
import enum
import types
from typing import Any

from tracejit.backend.builder import Reg
from tracejit.frontend import bytecode
from tracejit.frontend.classes import ABSENT, TUPLE_FIELD, in_class
from tracejit.objects.composites.registry import Stepper, class_method
from tracejit.objects.core import boxing, links, narrowing
from tracejit.objects.core.narrowing import lifted, loaded
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import Kind
from tracejit.objects.model.values import NONE, Call, Const, Form, Outcome, Ref, Value, Virtual
from tracejit.objects.native import access, layout, tables
from tracejit.objects.native.access import held, is_null
from tracejit.objects.operations import arrays, iteration, sequences, slots, variables
from tracejit.objects.operations.registry import intrinsic

METHODS = (types.FunctionType, types.MethodDescriptorType, kinds.CYTHON_FUNCTION)
_MISSING = "an attribute is missing"
_OTHER_LAYOUT = "an instance has a dict of its own"


def _values(p: Path, ref: Ref, kind: Kind) -> Reg:
    """Where an instance keeps its attributes, in the order of its class's shared names."""
    fn, reg = p.fn, ref.reg
    if ref.name in p.state.values_of:
        return p.state.values_of[ref.name]
    found, is_there = access.values_of(reg, kind.cls)
    before = fn.block
    with fn.when(~is_there, rare=True):
        moved = fn.call("py_values", "ptr", reg)
        p.require(~is_null(moved), _OTHER_LAYOUT, blame=kind)
        after = fn.block
    p.state.values_of[ref.name] = values = fn.phi((found, before), (moved, after))
    return values


def _has_own_dicts(p: Path, kind: Kind) -> bool:
    return bool(p.knowledge.failures.get(kind)) or not layout.starts_with_values(kind.cls)


def _own_slot(p: Path, ref: Ref, kind: Kind, name: str) -> tuple[Reg, Reg] | None:
    """The slot of an instance's own attribute, and what it holds, which may be null.

    None if no instance of the class can have it.
    """
    fn, position = p.fn, p.assume(links.shared_position, kind.cls, name)
    if not _has_own_dicts(p, kind):
        values = _values(p, ref, kind)
        if position is None:
            return None
        return (slot := access.at(values, layout.VALUES_HEAD + 8 * position)), held(slot)
    slot = fn.call(
        "py_attribute",
        "ptr",
        ref.reg,
        p.constant(name),
        p.word(-1 if position is None else position),
    )
    p.require(fn.icmp("ne", fn.convert("ptrtoint", slot, "i64"), tables.UNSURE), _OTHER_LAYOUT)
    return slot, held(fn.select(is_null(slot), fn.symbol("objects.null"), slot))


def _is_stand_in(p: Path, value: Value) -> bool:
    """Whether the user's code has a `Stepper`, which must not show that it is not the builtin."""
    return issubclass(narrowing.class_of(p, value) or object, Stepper) and not p.frame.is_ours


def _has_dict(kind: Kind) -> bool:
    return bool(kind.cls.__dictoffset__)


def _descriptor_methods(p: Path, entry: Any) -> tuple[bool, bool]:
    """Whether a class's entry has `__get__`, and whether it has `__set__` or `__delete__`."""
    get, *changes = (
        p.in_class(type(entry), x) is not ABSENT for x in ("__get__", "__set__", "__delete__")
    )
    return get, any(changes)


def bound(p: Path, function: Any, receiver: Value) -> Value:
    return p.virtual(Form.METHOD, (function, p.is_split), {"self": receiver})


def _from_class(p: Path, entry: Any, instance: Value | None, cls: type) -> Outcome:
    """What an entry that is not a data descriptor gives."""
    if type(entry) in METHODS:
        return Const(entry) if instance is None else bound(p, entry, instance)
    if type(entry) in (staticmethod, classmethod) and type(entry.__func__) is types.FunctionType:
        is_static = type(entry) is staticmethod
        return Const(entry.__func__) if is_static else bound(p, entry.__func__, Const(cls))
    if type(entry) is types.WrapperDescriptorType and instance is None:
        return Const(entry)
    return None if entry is ABSENT or _descriptor_methods(p, entry)[0] else lifted(p, entry)


def _from_descriptor(p: Path, entry: Any, owner: Value, kind: Kind, name: str) -> Outcome:
    thing = p.state.thing(owner, Form.INSTANCE)
    if type(entry) is property:
        if p.in_class(kind.cls, "__getattr__") is not ABSENT:  # It gets a getter's AttributeError.
            return None
        getter = p.assume(links.field, entry, layout.PROPERTY_GETTER)
        return Call(Const(getter), [owner]) if getter is not ABSENT else None
    if name in ("name", "value") and entry is vars(enum.Enum)[name]:
        return Call(Const(entry.fget), [owner])
    if type(entry) is TUPLE_FIELD and layout.tuple_field(entry) < (kind.length or 0):
        return sequences.tuple_item(p, owner, layout.tuple_field(entry))
    if kind.cls is collections.defaultdict and name == "default_factory":
        ref = boxing.real(p, owner)
        p.require(~is_null(factory := held(access.at(ref.reg, layout.DEFAULT_FACTORY))), _MISSING)
        return loaded(p, factory, ref.shape.part("factory"))
    if (offset := _slot_offset(entry, kind, name)) is None:
        return Const(kind.cls) if entry is vars(object)["__class__"] else None
    if thing is not None:
        return thing.fields.get(name)
    p.require(~is_null(item := held(access.at(boxing.real(p, owner).reg, offset))), _MISSING)
    return loaded(p, item, p.knowledge.field(kind.cls, name))


def _slot_offset(entry: Any, kind: Kind, name: str) -> int | None:
    is_slot = type(entry) is types.MemberDescriptorType and kind.is_instance
    is_own = is_slot and entry.__name__ == name and issubclass(kind.cls, entry.__objclass__)
    return layout.slot_offset(entry) if is_own else None


def _of_object(p: Path, owner: Value, kind: Kind, name: str) -> Outcome:
    cls = kind.cls
    if not layout.reads_plainly(p.in_class(cls, "__getattribute__")):
        return None
    entry = p.in_class(cls, name)
    if entry is not ABSENT and all(_descriptor_methods(p, entry)):
        return _from_descriptor(p, entry, owner, kind, name)
    if (thing := p.state.thing(owner, Form.INSTANCE)) is not None:
        return thing.fields.get(name) or _from_class(p, entry, owner, cls)
    if not _has_dict(kind):
        return _from_class(p, entry, owner, cls)
    ref = boxing.real(p, owner)
    if layout.shared_keys(cls):
        found = _own_slot(p, ref, kind, name)
    elif type(entry) in METHODS and not p.failures:
        has_own = p.fn.call("py_has_attribute", "i32", ref.reg, p.constant(name))
        p.require(p.fn.icmp("eq", has_own, 0), "an instance has replaced a method")
        found = None
    else:
        return None
    if found is None:
        return _from_class(p, entry, owner, cls)
    shape = p.knowledge.field(cls, name)
    if entry is ABSENT or (default := _from_class(p, entry, owner, cls)) is None:
        p.require(~is_null(found[1]), _MISSING)
    elif not p.failures and (type(entry) in METHODS or not shape.predicted()):
        p.require(is_null(found[1]), "an instance has its own value of a class's attribute")
        return default
    elif not p.failures:
        p.require(~is_null(found[1]), "an instance takes an attribute from its class")
    else:
        p.either(~is_null(found[1]), default)
    return loaded(p, found[1], shape)


def _of_class(p: Path, cls: type, name: str) -> Outcome:
    meta = type(cls)
    if name == "__doc__" and meta in (type, abc.ABCMeta) and type(vars(cls).get(name)) is str:
        return None if cls.__flags__ & layout.IS_IMMUTABLE else Const(p.in_class(cls, name))
    if p.in_class(meta, "__getattribute__") is not vars(type)["__getattribute__"]:
        return None
    if (above := p.in_class(meta, name)) is not ABSENT and _descriptor_methods(p, above)[1]:
        return None
    if p.knowledge.varies(cls, name):
        return variables.load_class_variable(p, cls, name)
    entry = p.in_class(cls, name)
    if type(entry) is types.ClassMethodDescriptorType and cls.__flags__ & layout.IS_IMMUTABLE:
        return Const(class_method(cls, name))
    return (
        Const(entry)
        if type(entry) is types.BuiltinFunctionType
        else _from_class(p, entry, None, cls)
    )


def _is_within(p: Path, start: Value, instance: Value) -> bool:
    cls = narrowing.class_of(p, narrowing.resolve(p, instance))
    return type(start) is Const and cls is not None and any(x is start.value for x in cls.__mro__)


@intrinsic(super)
def _super(p: Path, *args: Value) -> Outcome:
    frame = p.frame
    if not args and "__class__" in frame.locals and frame.code.co_argcount:
        name = frame.code.co_varnames[0]
        instance = frame.locals.get(name)
        if instance is not None and name in bytecode.listing(frame.code).cells:
            instance = variables.load_cell(p, instance, name)
        start = variables.load_cell(p, frame.locals["__class__"], "__class__")
        args = (start, instance) if instance is not None else ()
    if len(args) != 2 or not _is_within(p, *args):
        return None
    return p.virtual(Form.CALL, (super,), dict(enumerate(args)))


def of_super(p: Path, start: Value, instance: Value, name: str) -> Outcome:
    instance = narrowing.resolve(p, instance)
    kind = narrowing.kind_of(p, instance)
    if type(start) is not Const or kind is None or not kind.is_instance or name == "__class__":
        return None
    if not any(base is start.value for base in kind.cls.__mro__):
        return None
    if p.knowledge.varies(kind.cls, name):
        return None
    entry = p.assume_of_class(links.entry_after, kind.cls, name, start.value)
    if type(entry) is property and type(entry.fget) is types.FunctionType:
        return Call(Const(entry.fget), [instance])
    if type(entry) is types.WrapperDescriptorType:
        return bound(p, entry, instance)
    return _from_class(p, entry, instance, kind.cls)


@intrinsic(getattr)
def load(p: Path, owner: Value, key: Value) -> Outcome:
    if type(key) is not Const or type(name := key.value) is not str:
        return None
    if type(owner) is Const and type(owner.value) is types.ModuleType:
        is_plain = in_class(types.ModuleType, name) is ABSENT
        return variables.load_global(p, vars(owner.value), name, False) if is_plain else None
    if type(owner) is Const and issubclass(type(owner.value), type):
        return _of_class(p, owner.value, name)
    if (thing := p.state.thing(owner, Form.CALL)) is not None and thing.static[0] is super:
        return of_super(p, thing.fields[0], thing.fields[1], name)
    kind = narrowing.kind_of(p, owner)
    if kind is None or p.knowledge.varies(kind.cls, name) or _is_stand_in(p, owner):
        return None
    return arrays.attribute(p, owner, name) or _of_object(p, owner, kind, name)


@intrinsic(getattr, resolved=2)
def _docstring(p: Path, owner: Value, key: Value, default: Value) -> Outcome:
    """`@contextmanager` copies its function's at each call."""
    if type(owner) is not Const or type(owner.value) is not types.FunctionType:
        return None
    if type(key) is not Const or type(key.value) is not str or key.value != "__doc__":
        return None
    text = p.assume(links.field, owner.value, layout.FUNCTION["__doc__"])
    return NONE if text is ABSENT else lifted(p, text)


@intrinsic(delattr)
def _delete(p: Path, owner: Value, key: Value) -> Outcome:
    thing = p.state.thing(owner, Form.INSTANCE)
    name = key.value if type(key) is Const else None
    if thing is None or type(owner) is not Virtual or type(name) is not str:
        return None
    is_plain = p.in_class(thing.static[0], "__delattr__") is object.__delattr__
    if not is_plain or name not in thing.fields or p.in_class(thing.static[0], name) is not ABSENT:
        return None
    fields = {x: y for x, y in thing.fields.items() if x != name}
    p.state.heap[owner] = dataclasses.replace(thing, fields=fields)
    return NONE


def as_statement(p: Path, method: Any, *args: Value) -> Outcome:
    """A call of a method such as `__setattr__`, whose result the program must not get to see."""
    return None if p.uses_result else Call(Const(method), list(args))


def _store_in_class(p: Path, cls: type, name: Any, value: Value) -> Outcome:
    if type(name) is not str or name.startswith("__") or cls.__flags__ & layout.IS_IMMUTABLE:
        return None
    p.knowledge.note_class_store(cls, name)
    is_plain = p.in_class(type(cls), "__setattr__") is vars(type)["__setattr__"]
    if not is_plain or p.in_class(type(cls), name) is not ABSENT:
        return None
    return variables.store_class_variable(p, cls, name, value)


@intrinsic(setattr, resolved=2)
def _store(p: Path, owner: Value, key: Value, value: Value) -> Outcome:
    if type(owner) is Const and issubclass(type(owner.value), type) and type(key) is Const:
        return _store_in_class(p, owner.value, key.value, value)
    kind = narrowing.kind_of(p, owner)
    if kind is None or not kind.is_instance or _is_stand_in(p, owner):
        return None
    method = p.in_class(kind.cls, "__setattr__")
    if type(method) is types.FunctionType:
        return as_statement(p, method, owner, key, value)
    return _store_plainly(p, owner, key, value) if method is object.__setattr__ else None


@intrinsic(object.__setattr__, resolved=2)
def _store_plainly(p: Path, owner: Value, key: Value, value: Value) -> Outcome:
    kind = narrowing.kind_of(p, owner)
    if (
        kind is None
        or not kind.is_instance
        or type(key) is not Const
        or type(name := key.value) is not str
    ):
        return None
    if not layout.writes_plainly(cls := kind.cls) or p.knowledge.varies(cls, name):
        return None
    entry = p.in_class(cls, name)
    if type(entry) is property:
        setter = p.assume(links.field, entry, layout.PROPERTY_SETTER)
        return as_statement(p, setter, owner, value) if setter is not ABSENT else None
    offset = _slot_offset(entry, kind, name)
    if offset is None and (
        not layout.shared_keys(cls) or (entry is not ABSENT and _descriptor_methods(p, entry)[1])
    ):
        return None
    if p.state.thing(owner, Form.INSTANCE) is not None:
        p.set_field(owner, name, value)
        return NONE
    ref, shape = boxing.real(p, owner), p.knowledge.field(cls, name)
    if offset is not None:
        return slots.fill(p, access.at(ref.reg, offset), value, shape)
    if in_class(cls, "__del__") is ABSENT:
        layout.share_name(cls, name)
    if (found := _own_slot(p, ref, kind, name)) is None:
        return None
    is_leaf = narrowing.kind_of(p, value) in kinds.LEAVES
    if not is_leaf and _has_own_dicts(p, kind):  # The collector may have to track its dict.
        boxing.admit(shape, boxing.real(p, value))
        return None
    if p.failures:
        p.either(~is_null(found[1]), Call(Const(add_attribute), [ref, key, value]))
    else:
        p.require(~is_null(found[1]), "an attribute gets its first value")
    return slots.store(p, found[0], value, shape, found[1])


def add_attribute(instance: object, name: str, value: object) -> None:
    """Stands for a store to an attribute that an instance has just been found to lack."""
    object.__setattr__(instance, name, value)


@intrinsic(add_attribute, resolved=1)
def _add_attribute(p: Path, owner: Value, key: Value, value: Value) -> Outcome:
    assert type(owner) is Ref and owner.kind is not None and type(key) is Const
    boxing.admit(p.knowledge.field(owner.kind.cls, key.value), item := boxing.real(p, value))
    p.fn.call("py_add_attribute", "ptr", owner.reg, p.constant(key.value), item.reg)
    p.state.values_of = {}
    p.effect()
    return NONE


@intrinsic(object.__init__)
def _initialise(p: Path, instance: Value) -> Outcome:
    return NONE


@intrinsic(type)
def _type(p: Path, value: Value) -> Outcome:
    if (thing := p.state.thing(value)) is not None and thing.form in _CLASSES:
        return Const(_CLASSES[thing.form])
    cls = narrowing.class_of(p, value)
    return None if cls is None or _is_stand_in(p, value) else Const(cls)


_CLASSES = {Form.FUNCTION: types.FunctionType, Form.GENERATOR: types.GeneratorType}


@intrinsic(isinstance)
def is_instance(p: Path, value: Value, classes: Value) -> Outcome:
    found = [narrowing.resolve(p, x) for x in sequences.known_items(p, classes) or [classes]]
    bases = [x.value for x in found if type(x) is Const and type(x.value) is type]
    if len(bases) < len(found):
        return None
    if iteration.is_unallocated(p, value):
        return (
            Const(False) if all(x in (dict, list, tuple, int, float, str) for x in bases) else None
        )
    cls = narrowing.class_of(p, value)
    if cls is None or p.in_class(cls, "__class__") is not vars(object)["__class__"]:
        return None
    return Const(any(x is base for x in p.assume_of_class(links.bases_of, cls) for base in bases))
