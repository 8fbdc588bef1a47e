"""Assigning and deleting attributes, by Python's descriptor rules. `attributes.py` reads them."""

from __future__ import annotations

import operator
import types

from tracejit.frontend.classes import ABSENT
from tracejit.frontend.effects import graph_breaks, opaque
from tracejit.frontend.guards import lookups, outside, updates
from tracejit.frontend.guards.outside import class_entry
from tracejit.frontend.model import carried
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import (
    Choice,
    Closure,
    ConstObject,
    Fields,
    Mixed,
    Ref,
    Sym,
    class_of,
    is_flattened,
    reachable,
)
from tracejit.frontend.objects import arraylikes, containers, merging, postponed, wrapped
from tracejit.frontend.objects.abstract_values import identical
from tracejit.frontend.objects.attributes import guard_own, load
from tracejit.ir.nodes import walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import NAMES, Field
from tracejit.ir.python.operations import Operation
from tracejit.ir.values import Value, is_array, is_numeric
from tracejit.ops.recorder import LimitReached
from tracejit.reasons import Reason, Unsupported

#: From NumPy 2.5, `a.shape = ...` warns, so it cannot be traced as a reshape.
_SETS_SHAPE_QUIETLY = np.lib.NumpyVersion(np.__version__) < "2.5.0.dev0"


def write(t: Tracer, store: Operation, *operands: Sym, may_inherit: bool = False) -> None:
    """Assign to an attribute, a global or a cell, unless it is known to hold the value already.

    With `may_inherit`, an earlier read may have found the class's value and not the object's.
    """
    if t.promotion is not None and t.promotion.store(store, *operands, may_inherit=may_inherit):
        return
    base, *keys, value = operands
    (place,), load = store.effects(operands).writes, py.load_for(store)
    assert load is not None
    name = place.name if type(place) is Field else None
    identity, version = outside.identity(load, base, *keys), t.version(place)
    current = version.written.get(identity, ABSENT)
    if current is ABSENT and version.guard is not None and getattr(base, "guard", True) is not None:
        current = outside.guard_for(t, base, place).cache.get(identity, ABSENT)
        if may_inherit and not (identical(current, value) and guard_own(t, base, str(name))):
            current = ABSENT
    if current is not ABSENT and identical(current, value):
        return
    changes = [place, NAMES] if current is ABSENT and name is not None else [place]
    updates.before_store(t, (place,), load, base, *keys)
    with carried.storing(t, identity, value):
        opaque.effect(t, store, operands, changes, target=base)
    t.versions[place].written[identity] = t.stored[base if name is None else name] = value


def store_plainly(t: Tracer, base: Sym, name: str, value: Sym) -> None:
    """`object.__setattr__`."""
    cls = class_of(base)
    assert cls is not None
    if name == "__class__":
        raise Unsupported(Reason.CONSTRUCT, "assigning to .__class__")
    postponed.allow_only_methods(t, base, ABSENT)
    found = lookups.find(t, cls, name)
    has_room = type(found) is types.MemberDescriptorType or cls.__dictoffset__
    if type(found) is property:
        setter = containers.attribute(t, class_entry(t, cls, name), "fset")
        t.invoke(setter, [base, value], {})
    elif (
        not has_room
        or is_flattened(base, t.heap)
        or (
            lookups.intercepts(t, found, "__set__")
            and type(found) is not types.MemberDescriptorType
        )
    ):
        graph_breaks.unknown_operation(t, object.__setattr__, base, name, value)
    elif type(base) is Ref:
        t.heap[base] = Fields.of(t.heap[base].as_dict() | {name: value})
    else:
        is_hooked = type(lookups.find(t, cls, "__setattr__")) is not types.WrapperDescriptorType
        is_shared = found is not ABSENT and type(found) is not types.MemberDescriptorType
        may_inherit = is_shared or lookups.has(t, cls, "__getattr__")
        write(t, py.SetAttr(name, is_raw=is_hooked), base, value, may_inherit=may_inherit)


def _has_no_other_holder(t: Tracer, array: Value) -> bool:
    """Whether only this frame's variables hold a new ndarray, so that a view can replace it."""
    if array.node not in t.body or array.node.op.may_return_existing:
        return False
    later = walk(t.body[t.body.index(array.node) :])
    if any((x.op is Op.PYTHON or x.op.passes_values) and array in x.reads() for x in later):
        return False
    others = [x for x in t.frame.locals.values() if x is not array]
    holders = reachable([*t.roots(t.frames[:-1]), *t.frame.stack, *others], t.heap)
    return array.type.is_dense() and not any(x is array for x in holders)


def _is_plain_global(base: Sym, name: str) -> bool:
    return type(base) is types.ModuleType and not name.startswith("__")


def _sets_class_variable(t: Tracer, base: Sym, name: str, value: Sym) -> bool:
    """Whether a number replaces a number in a class, which invalidates no guard of `lookups`."""
    if type(base) is not type or not (is_numeric(value) or type(value) is Mixed):
        return False
    return type(lookups.find(t, base, name)) in (int, float, bool)


def store(t: Tracer, base: Sym, name: str, value: Sym) -> None:
    cls = outside.guarded_class(t, base)
    if arraylikes.kind_in(base):
        t.fields.pop(base, None)  # Its parts may no longer be like their example.
    if type(base) is Choice:
        merging.split(t, base, lambda option: store(t, option, name, value))
    elif wrapped.is_traced(base, t) and wrapped.is_field_attribute(t, base, name):
        t.invoke(operator.setitem, [base, name, value], {})
    elif (
        is_array(base) and name == "shape" and _SETS_SHAPE_QUIETLY and _has_no_other_holder(t, base)
    ):
        reshaped = t.call(np.reshape, base, value)
        t.frame.locals = {k: reshaped if x is base else x for k, x in t.frame.locals.items()}
    elif is_array(base) and name not in ("real", "imag", "flat"):
        raise Unsupported(Reason.CONSTRUCT, f"assigning to an array's .{name}")
    elif type(base) is np.iinfo or (cls is not None and issubclass(cls, np.dtype)):
        # A trace holds these as constants, which all of its calls would share.
        kind = "an iinfo" if type(base) is np.iinfo else "a dtype"
        raise LimitReached(Reason.CONSTRUCT, f"assigning to {kind}'s .{name}")
    elif type(base) is Closure and name in ("__code__", "__defaults__", "__kwdefaults__"):
        raise Unsupported(Reason.CONSTRUCT, f"assigning to a function's .{name}")
    elif is_array(base) and name != "flat" and base.type.dtype.kind == "c":
        t.call(operator.setitem, load(t, base, name), ..., value)
    elif _is_plain_global(base, name):
        write(t, py.SET_ITEM, ConstObject(vars(base)), name, value)
    elif _sets_class_variable(t, base, name, value):
        write(t, py.SetAttr(name), base, value)
    elif (
        cls is None
        or is_flattened(base, t.heap)
        or not (type(base) is Ref or outside.is_object(base))
    ):
        graph_breaks.unknown_operation(t, setattr, base, name, value)
    elif type(setter := lookups.find(t, cls, "__setattr__")) is types.FunctionType:
        t.invoke(class_entry(t, cls, "__setattr__"), [base, name, value], {})
    elif setter is object.__setattr__ or cls is types.SimpleNamespace:
        store_plainly(t, base, name, value)
    else:
        graph_breaks.unknown_operation(t, setattr, base, name, value)


def delete(t: Tracer, base: Sym, name: str) -> None:
    cls = outside.guarded_class(t, base)
    is_plain = (
        (type(base) is Ref or outside.is_object(base))
        and cls is not None
        and cls.__dictoffset__
        and not lookups.has(t, cls, name)
        and type(lookups.find(t, cls, "__delattr__")) is types.WrapperDescriptorType
    )
    if is_plain:
        opaque.effect(t, py.DelAttr(name), [base], [Field(name), NAMES], target=base)
    else:
        graph_breaks.unknown_operation(t, delattr, base, name)
