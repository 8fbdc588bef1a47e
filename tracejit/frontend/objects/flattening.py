"""Between an array-like and its parts: the guards that read them, and the steps that join them."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, cast

from tracejit.frontend.effects import opaque, reify
from tracejit.frontend.guards import outside
from tracejit.frontend.model import snapshots
from tracejit.frontend.model.examples import UNKNOWN, Instance, example_for
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import (
    Choice,
    Fields,
    Postponed,
    Ref,
    Sym,
    class_of,
    is_tagged,
    reachable,
)
from tracejit.ir.arraylikes import masked, parts
from tracejit.ir.arraylikes.kinds import KINDS, PARTS, Kind, kind_of
from tracejit.ir.arraylikes.parts import Static
from tracejit.ir.nodes import root_of
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Poly
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import DICT_ITEMS, Field, Places, World
from tracejit.ir.python.expressions import example_of
from tracejit.ir.values import Value, is_array, is_dynamic, is_scalar, operand_in
from tracejit.ops import numbers
from tracejit.reasons import Reason, Unsupported

#: What changes the parts of an object, short of unknown code. Other attributes have hooks.
_PLACES: dict[str, Places] = {
    "numpy": outside.SHAPES,
    "numpy.ma": (*outside.SHAPES, *map(Field, ("_mask", "_fill_value", "_hardmask"))),
}
#: For the other libraries, a store to an object's `attrs`.
_ATTRS: Places = (DICT_ITEMS,)


def masked_constants() -> tuple[type, ...]:
    """The class of `np.ma.masked`, once its module has been imported."""
    return (type(sys.modules["numpy.ma"].masked),) if "numpy.ma" in sys.modules else ()


def require_usable(t: Tracer, kind: Kind) -> None:
    """Decline if the library is a release, or has an option, that the composites do not follow."""
    is_usable = kind.is_usable()
    if kind.module not in _PLACES:
        outside.test_answer(t, kind.is_usable, is_usable, World.SETTINGS)
    if not is_usable:
        raise Unsupported(Reason.CONSTRUCT, f"this release of {kind.module}, or its options")


def _read(
    t: Tracer, base: Sym, function: Any, *operands: Sym, places: Places, example: Any, name: str
) -> Sym:
    """Have a guard call a function. It is like `example`, if nothing else shows what it gives."""

    def find(real: Any) -> Any:
        return function(real, *map(_example, operands))

    try:
        result = outside.read(
            t, base, py.Apply(function), *operands, find=find, name=name,
            fallback=lambda: example, changed_by=places,
        )  # fmt: skip
    except outside.Missing:
        result = None
    if result is None or outside.is_unknown(result):
        raise Unsupported(Reason.CONSTRUCT, "an object that only its own library can handle")
    return result


def _example(value: Sym) -> Any:
    if not is_dynamic(value):
        return value
    found = example_of(value) if is_scalar(value) else outside.example(value)
    if found is None or found is UNKNOWN:
        raise LookupError("there is no example of it")
    return found


def _checked(found: Any) -> tuple[Any, ...]:
    if type(found) is not tuple or any(
        outside.is_object(x) and class_of(x) in (np.ndarray, None) for x in found
    ):
        raise Unsupported(Reason.NUMPY, "an array that kernels cannot work on")
    return found


def parts_of(t: Tracer, kind: Kind, value: Sym) -> tuple[Any, ...]:
    if type(value) is Ref:
        fields: tuple[Any, ...] = t.heap[value].args
        if any(map(is_tagged, fields)):
            raise t.realise(value)
        return fields
    outside.guarded_class(t, value)
    places, example = _PLACES.get(kind.module, _ATTRS), t.fields.get(value, {}).get(PARTS, UNKNOWN)
    name = outside.label(value)
    return _checked(_read(t, value, kind.flatten, places=places, example=example, name=name))


def _as_example(fields: Sequence[Sym]) -> tuple[Any, ...]:
    """An example of what `flatten` will give for an object that was made of these parts."""
    is_static = [type(x) in (bool, tuple) or is_scalar(x) for x in fields]
    return tuple(
        Static(True if is_dynamic(x) else x) if static else example_for(x)
        for x, static in zip(fields, is_static, strict=True)
    )


def _with_parts(t: Tracer, kind: Kind, value: Value, fields: tuple[Any, ...]) -> Value:
    """Note the parts of a real object that has just been made, as if a guard had read them."""
    snapshots.guard_versions(t)
    value.guard = guard = snapshots.new_guard(t)
    guard.data = True
    guard.cache[outside.identity(py.Apply(kind.flatten), value)] = fields
    t.fields[value] = {PARTS: _as_example(fields[: kind.part_count])}
    t.watched.discard(value)
    return value


def _unmade(unflatten: Any, fields: tuple[Any, ...]) -> Postponed:
    return Postponed(unflatten, fields, Fields((), ()), is_array_like=True)


def new(t: Tracer, kind: Kind, fields: tuple[Any, ...]) -> Sym:
    """A new array-like, which is real only if it is going to escape."""
    assert kind.unflatten is not None
    if t.site not in t.profile.real:
        return t.new(kind.cls, _unmade(kind.unflatten, fields))
    operands = [reify.real(t, field) for field in fields]
    made = reify.create(t, kind.cls, py.Apply(kind.unflatten), *operands)
    return _with_parts(t, kind, made, fields)


def element(t: Tracer, value: Any, is_masked: Any) -> Sym:
    """A number or `np.ma.masked`. The trace can tell which, but exits to use the second."""
    hidden = numbers.truth(t, is_masked)
    if t.site in t.profile.real or not is_dynamic(hidden):
        t.check(
            numbers.truth(t, operand_in(t.call(operator.invert, is_masked))), reify.MASKED_ELEMENT
        )
        return cast("Sym", value)
    constant = t.new(type(masked.constant()), _unmade(masked.constant, ()))
    return Choice(cast(Poly, numbers.to_int(t, hidden)), {0: value, 1: constant})


def item_of_subclass(t: Tracer, kind: Kind, container: Sym, key: Sym, item: Value) -> Sym:
    """`container[key]` for a subclass of ndarray, where that of the plain array is `item`."""
    if item.node.op is Op.GATHER:
        return item
    view = opaque.pure(t, py.GET_ITEM, [container, key], Instance(kind.cls))
    return _with_parts(t, kind, view, (item,)) if outside.is_object(view) else view


def _place_of(name: str) -> Field:
    return Field(f"the member {name}")


def member(t: Tracer, kind: Kind, owner: Sym, name: Any) -> Sym:
    """A column, a variable or a coordinate.

    It is made for real, since its owner's copy-on-write has to know of it. That step is dropped
    unless something needs the object itself.
    """
    own = KINDS[kind.members]
    if type(owner) is Ref:  # If the member escapes, it is the owner that has to be real.
        assert kind.unflatten_member is not None
        *_, labels, shares_labels = parts_of(t, kind, owner)
        fields = *_parts_of_member(t, kind, labels, name), shares_labels
        return t.new(own.cls, _unmade(kind.unflatten_member, fields), owner.site)
    assert kind.member is not None
    outside.guarded_class(t, owner)
    fields = _parts_of_member(t, kind, owner, name)
    made = reify.create(t, own.cls, py.Apply(kind.member), owner, name)
    made.born = 0
    return _with_parts(t, own, made, fields)


def _parts_of_member(t: Tracer, kind: Kind, owner: Any, name: str) -> tuple[Any, ...]:
    stored = t.fields.get(owner, {}).get(_place_of(name), UNKNOWN)
    # Once the member has been assigned, the owner's example no longer shows what it is like.
    example, owner.example = owner.example, owner.example if stored is UNKNOWN else None
    places, label = (*_ATTRS, _place_of(name)), f"{owner.label}[{name!r}]"
    try:
        found = _read(
            t, owner, kind.flatten_member, name, places=places, example=stored, name=label
        )
    finally:
        owner.example = example
    return _checked(found)


def set_member(t: Tracer, kind: Kind, owner: Sym, name: Any, value: Sym) -> None:
    """Have pandas assign a column. That is no graph break, since nothing else changes."""
    own = KINDS[kind.members]
    is_series = kind_of(class_of(value)) is own
    if kind.example_of_member is None or not (is_series or is_array(value)):
        raise Unsupported(Reason.CONSTRUCT, "this assignment")
    parts_of(t, kind, owner)
    values = parts_of(t, own, value)[0] if is_series else value
    if type(value) is Ref and t.is_held(value):
        value = reify.real(t, value)  # It shares its values with the frame, until one is written.
    place, arguments = _place_of(name), [owner, name, value]
    opaque.effect_call(t, operator.setitem, arguments, {}, [place], opaque.NO_RESULT, keeps=False)
    found = kind.example_of_member(example_for(values))
    example = tuple(Instance(x) if isinstance(x, type) else x for x in found)
    t.fields[owner] = t.fields.get(owner, {}) | {place: example}


def derive(t: Tracer, function: Callable[..., Any], operands: Sequence[Sym], like: Any) -> Sym:
    """This is `Recorder.derive`. The call goes in the earliest guard that knows the operands."""
    if like is None or isinstance(like, type):
        like = Instance(like or class_of(operands[0]))
    values: list[Any] = [x.atom if type(x) is Poly else x for x in operands if is_dynamic(x)]
    if not all(type(x) is Value for x in values):
        raise Unsupported(Reason.NOT_CONSTANT, "this operand")
    anchor = max(values, key=_lateness, default=None)
    # Labels that come out as they went in keep their name, so a loop need not carry them.
    is_known = all(x.guard is not None and x.example is not None for x in values)
    is_known = is_known and (not t.loop_depth or all(x.guard is t.entry for x in values))
    caller = parts.changed if is_known else parts.applied
    places = (World.SETTINGS,) if function.__module__ == masked.__name__ or not values else ()
    result = _read(t, anchor, caller, function, *operands, places=places, example=like, name="")
    return operands[0] if result is ... else result


def _lateness(value: Any) -> float:
    return float("inf") if value.guard is None else value.guard.serial


def is_private(t: Tracer, array: Any) -> bool:
    """This is `Recorder.is_private`. It also serves an object that the trace has made."""
    root = root_of(array) if is_array(array) else array
    if not (root.node.op is Op.MAP or root.node.removable) or root.node not in t.body:
        return False
    later = t.body[t.body.index(root.node) :]
    if any(x.body and x.op is not Op.GUARD for x in later):
        return False  # A branch or a loop may have passed it on under another name.
    given = (y for x in later if x.op is Op.PYTHON for y in x.reads())
    frames = [frame for frame in t.frames if not frame.trusted]
    held = (*given, *reachable(t.roots(frames), t.heap))
    return not any((root_of(x) if is_array(x) else x) is root for x in held)


def replace_parts(t: Tracer, kind: Kind, target: Sym, fields: tuple[Any, ...]) -> Sym:
    """Change an array-like in place. One that nothing else holds may as well be a new one."""
    assert kind.unflatten is not None
    if type(target) is Ref:
        t.heap[target] = _unmade(kind.unflatten, fields)
        return target
    if not is_private(t, target):
        raise Unsupported(Reason.CONSTRUCT, "changing a real object in place")
    return new(t, kind, fields)
