"""Reading what the call did not create: arguments, globals, cells and attributes.

Each read is hoisted to the earliest guard after the last write that could change it (see
`Version`). For a function without side effects, that is the guard at entry. The guard then tests
that the value is like the one that was traced (see `adopt`).
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeGuard, cast

from tracejit import tuning
from tracejit.frontend.classes import in_class, is_immutable, is_named_tuple
from tracejit.frontend.guards import lookups, resize
from tracejit.frontend.model import carried, examples, wrapped
from tracejit.frontend.model.examples import ANY_BOOL, MODEST, UNKNOWN, Instance, OneOf
from tracejit.frontend.model.snapshots import guard_versions, new_guard
from tracejit.frontend.model.state import Tracer, Version
from tracejit.frontend.model.symbolic import (
    UNBOUND,
    Bound,
    Choice,
    ConstObject,
    Site,
    Sym,
    assemble,
    class_of,
    reachable,
)
from tracejit.ir.arraylikes.parts import Static
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import (
    ANYTHING,
    DICT_ITEMS,
    ITEMS,
    NO_EFFECTS,
    OLD_ITEMS,
    Field,
    Item,
    Place,
    Places,
    World,
    reading,
)
from tracejit.ir.python.operations import Basic, Operation
from tracejit.ir.values import (
    BOOL,
    DTYPES,
    INT,
    INT_MAX,
    INT_MIN,
    SIZE_MAX,
    Access,
    Array,
    Object,
    Operand,
    Value,
    is_dynamic,
    is_scalar,
    key_of,
    operand_in,
    type_of,
)
from tracejit.numpy_internals import C_CONTIGUOUS, CONTIGUITY
from tracejit.ops.facts import require
from tracejit.ops.limits import MAX_RANK

HAS_KEYS = py.EQUAL.of(py.Apply(tuple))
#: Unknown code may reshape any array, so a read that may give one depends on this.
SHAPES = (Field("shape"),)
#: `array.strides[axis] // itemsize`
_STEP = Basic.FLOOR_DIVIDE.of(py.GET_ITEM.of(py.GetAttr("strides")))
_IS_DTYPE = Basic.OR.of(py.IS, py.Apply(examples.same_dtype).of(py.COPY, py.COPY))
#: A last axis up to this long is a constant until it varies, in an array of some size.
_SHORT_AXIS, _SOME_SIZE = 4, 256
#: After this many different strings, lengths or classes in one place, any will do.
MAX_CONSTANTS = 8


def is_object(value: Sym) -> TypeGuard[Value]:
    """Whether a value is a real Python object, other than a number or array, at run time."""
    return type(value) is Value and type(value.type) is Object


def example(value: Sym) -> Any:
    """The object that a constant or outside value was in the traced call, or `UNKNOWN`."""
    if type(value) is not Value:
        return value
    return UNKNOWN if value.example is None else value.example


def is_unknown(value: Sym) -> TypeGuard[Value]:
    return is_object(value) and value.type.cls is None


def label(value: Sym) -> str:
    return value.label if type(value) is Value else str(getattr(value, "__name__", ""))


def guard_for(t: Tracer, base: Sym, *places: Place) -> Node:
    """The earliest guard at which `base` is known, and after which none of the places changes."""
    if len(places) > 1:
        return max((guard_for(t, base, place) for place in places), key=lambda node: node.serial)
    own = base.guard if type(base) is Value else None
    if not places:
        return own or (new_guard(t) if type(base) is Value else t.entry)
    (place,) = places
    t.item_reads += place in (ITEMS, OLD_ITEMS, DICT_ITEMS)
    if t.version(place).guard is None:
        guard_versions(t)
    guard = t.version(place).guard
    assert guard is not None
    if type(base) is not Value:
        return guard
    return new_guard(t) if own is None else max(guard, own, key=lambda node: node.serial)


def _places_read(operation: Operation, *operands: object) -> Places:
    """A store to any one `Item` invalidates all of `ITEMS`, so only that has a version."""
    return tuple(ITEMS if type(x) is Item else x for x in operation.effects(operands).reads)


def identity(operation: Operation, *operands: object) -> tuple[Any, ...]:
    """The key that equal reads share within one trace."""
    return (operation, *map(_key_of, operands))


def _key_of(operand: object) -> Any:
    return (tuple, *map(_key_of, operand)) if _is_names(operand) else key_of(operand)


def _is_names(operand: object) -> TypeGuard[tuple[str, ...]]:
    """A dict's keys are a new tuple each time that they are asked for."""
    return type(operand) is tuple and all(type(item) is str for item in operand)


def step(guard: Node, operation: Operation, *operands: object) -> Value:
    """Add an expression to a guard, which fails if the expression raises."""
    node = Node(Op.PYTHON, operands, operation, effect=False)
    guard.body.append(node)
    return defined(node, guard, Object())


def defined(node: Node, guard: Node, kind: Any) -> Value:
    value = node.define(kind)
    value.since, value.born, value.guard = guard.serial, 0, guard
    return value


def read(
    t: Tracer,
    base: Sym,
    operation: Operation,
    *operands: object,
    find: Callable[[Any], Any],
    name: str = "",
    fallback: Callable[[], Any] = lambda: UNKNOWN,
    changed_by: Places | None = None,
) -> Sym:
    """The result of a pure operation on `base` and `operands`.

    `find` computes it from the example of `base`. It holds until a place that the operation reads
    is written. Give `changed_by` where the class of `base` shows that other places count.
    """
    places = _places_read(operation, base, *operands) if changed_by is None else changed_by
    if t.promotion is not None and t.promotion.follows_reads:
        hints: dict[str, Any] = {"find": find, "name": name, "fallback": fallback}
        again = functools.partial(read, t, base, operation, *operands, changed_by=places, **hints)
        return cast("Sym", t.promotion.load(again, places, operation, base, *operands))
    key = identity(operation, base, *operands)
    if (held := carried.load(t, key)) is not UNBOUND:
        return held
    if places:
        t.read_sites[key] = contended = t.site, "updated"
        if contended in t.profile.loose:
            _read_afresh(t, places)
    versions = [t.version(place) for place in places]
    if versions and all(key in version.written for version in versions):
        return versions[0].written[key]
    guard = guard_for(t, base, *places)
    cache: dict[Any, Sym] = guard.cache
    if key not in cache:
        site = (t.site, operation, name)
        if guard is not t.entry and site in t.profile.observed:
            found = t.profile.observed[site]
        elif guard is not t.entry and example(base) is UNKNOWN:
            found = fallback()
        elif guard is t.entry and (
            then := t.first_reads.get(read_key(operation, example(base), *operands))
        ):
            found = then[0]
        else:
            try:
                found = find(example(base))
            except (LookupError, AttributeError, ValueError):
                if guard is t.entry:
                    raise Missing from None
                found = fallback()
        raw = step(guard, operation, base, *operands)
        raw.node.changed_by = places
        cache[key] = adopt(t, guard, raw, found, name, site, base)
    return cache[key]


def _read_afresh(t: Tracer, places: Places) -> None:
    """Have the next read of these places made here, since others write to them during a call."""
    if t.snapshot is not None and not (t.promotion and t.promotion.stored):
        guard = new_guard(t)
        guard.stays = True
        t.versions.update({place: Version(guard) for place in places})


def read_key(operation: Operation, *operands: Any) -> tuple[Any, ...]:
    """The key of a read of real objects. It is valid for as long as they live."""
    return (operation, *[x if type(x) in (int, str) else id(x) for x in operands])


def class_entry(t: Tracer, cls: type, name: str, after: type | None = None) -> Sym:
    """What the class holds under `name`, before any binding. The entry must exist."""
    found, text = lookups.find(t, cls, name, after), f"{cls.__name__}.{name}"
    if after is None and not is_immutable(cls) and lookups.intercepts(t, found, "__get__"):
        entry = py.CallMethod("entry", declared=reading(World.CLASSES))
        record = ConstObject(lookups.record_of(t, cls))
        return read(t, record, entry, name, find=lambda _: found, name=text)
    look_up = py.Apply(in_class, declared=reading(Field(name)))
    return read(t, cls, look_up, name, after, find=lambda _: found, name=text)


def guarded_class(t: Tracer, value: Sym) -> type | None:
    """The class of a value, allowing for code that has assigned to its `__class__`."""
    cls = class_of(value)
    if cls is not None and is_object(value) and value.guard is not None:
        is_exact = cls is not Iterator and not is_immutable(cls)
        if is_exact and guard_for(t, value, World.CLASSES) is not value.guard:
            test(t, value, py.TYPE_IS, cls, changed_by=(World.CLASSES,))
    return cls


def special_method(t: Tracer, value: Sym, name: str) -> Sym:
    """A method that the value's class defines in Python, or None."""
    cls = guarded_class(t, value)
    if cls is None or cls is Iterator or type(lookups.find(t, cls, name)) is not types.FunctionType:
        return None
    return class_entry(t, cls, name)


class Missing(Exception):
    """The attribute, item or variable to be read does not exist when the call begins."""


def test(
    t: Tracer, base: Sym, condition: Operation, *operands: object, changed_by: Places | None = None
) -> None:
    """Make the trace depend on a condition that holds for the example. See `read`."""
    places = _places_read(condition, base, *operands) if changed_by is None else changed_by
    if t.promotion is not None and t.promotion.follows_reads:
        t.promotion.check_read(places, condition, base, *operands)
    guard = guard_for(t, base, *places)
    key = Op.REQUIRE, identity(condition, base, *operands)
    if key not in guard.cache:
        guard.cache[key] = require(guard, condition, base, *operands, changed_by=places)


def test_own(t: Tracer, base: Sym, name: str, is_there: bool) -> None:
    """Guard on whether an object's own `__dict__` has an attribute."""
    condition = (Basic.CONTAINS if is_there else Basic.LACKS).of(py.GetAttr("__dict__"))
    test(t, base, condition, name, changed_by=(Field(name),))


def test_answer(t: Tracer, question: Callable[[], bool], answer: bool, *places: Place) -> None:
    """Guard on what a function of ours says about the state of the process."""
    test(t, question, py.CALL if answer else py.NOT.of(py.CALL), changed_by=places)


def invalidate(t: Tracer, place: Place, spared: Places = ()) -> None:
    """Note that a place has been written, but for the parts of `ITEMS` that are `spared`."""
    carried.forget(t, place)
    if place is ANYTHING:
        t.versions = {}
    t.versions[place] = Version()
    if place is ITEMS:
        t.versions |= {part: Version() for part in (OLD_ITEMS, DICT_ITEMS) if part not in spared}


def adopt(
    t: Tracer, guard: Node, raw: Value, found: Any, name: str, site: Site, owner: Sym = None
) -> Sym:
    """Test that `raw` is like the example `found`, and give it a symbolic form."""
    raw.label = name

    def expect(operation: Operation, *operands: object) -> None:
        require(guard, operation, raw, *operands, subject=(site, raw))

    def part(item: Any, suffix: str, operation: Operation, *operands: object) -> Sym:
        if guard is not t.entry:
            item = t.profile.observed.get((site, suffix), item)
        value = step(guard, operation, raw, *operands)
        return adopt(t, guard, value, item, name + suffix, (site, suffix))

    def standing_in(form: Sym) -> Sym:
        """Python must get `raw` itself back for this form, and not an equal object."""
        # Later on, `raw` is sure to be at hand only where the form's own parts are.
        has_own_parts = isinstance(form, tuple) and any(map(is_dynamic, reachable([form], {})))
        if guard is t.entry or (has_own_parts and not t.gradient_depth):
            t.originals[id(form)] = form, raw
        return form

    if type(found) is OneOf:
        return _one_of(t, guard, raw, found, site)
    if type(found) is Static:
        expect(py.TypeIs(py.EQUAL), Static, found)
        return cast("Sym", found.value)
    cls = found.cls if type(found) is Instance else type(found)
    if cls is None:
        t.observe(raw.node, site)
        return raw
    if _is_made_per_call(t, site, found if issubclass(type(found), type) else cls):
        return raw
    lookups.admit(t, cls)
    resize.check_value(found)
    if type(found) is Instance:
        expect(py.TYPE_IS, cls)
        raw.type = BOOL if cls is bool else Object(cls)
        raw.guard = None if cls is bool else guard
        if found.item is not None:
            t.stored[raw] = found.item
        t.fields[raw] = found.fields
        return raw
    if issubclass(cls, np.dtype):  # It also equals its name, its class, and perhaps None.
        expect(_IS_DTYPE, found, raw, found)
        return standing_in(found)
    if cls is bool or examples.is_singleton(found):
        expect(py.IS, found)
        return ConstObject(found)
    if cls in (str, bytes) and t.profile.is_steady(site, found[:200], MAX_CONSTANTS):
        expect(py.TypeIs(py.EQUAL), cls, found)
        return standing_in(found)
    # A gradient has no rules for dates and records.
    is_traced = examples.is_traced_array if t.has_plain_function else examples.is_plain_array
    if is_traced(found):
        return wrapped.wrap(_array(t, guard, raw, found, site, expect))
    if examples.is_date(found) and t.has_plain_function:
        expect(py.TYPE_IS, cls)
        expect(py.EQUAL.of(py.GetAttr("dtype")), found.dtype)
        ticks = part(found.view(np.int64), "", py.CallMethod("view", declared=NO_EFFECTS), np.int64)
        return standing_in(wrapped.Date(operand_in(ticks), found.dtype.str))
    if (cls is not int or INT_MIN <= found <= INT_MAX) and is_scalar(found):
        return _number(t, guard, raw, found, expect)
    if examples.is_plain_tuple(found) and _is_opened(t, site, found, name):
        expect(py.TypeIs(py.HAS_LENGTH), cls, len(found))
        items = [part(item, f"[{k}]", py.GET_ITEM, k) for k, item in enumerate(found)]
        return standing_in(assemble(cls, items))
    expect(py.TYPE_IS, cls)
    if cls is slice:
        ends = ("start", "stop", "step")
        items = [part(getattr(found, end), f".{end}", py.GetAttr(end)) for end in ends]
        return standing_in(slice(*items))
    if cls is types.MethodType:
        if is_attribute := owner is not None and found.__self__ is example(owner):
            expect(py.IS.of(py.GetAttr("__self__")), owner)
        else:
            owner = part(found.__self__, ".__self__", py.GetAttr("__self__"))
        method = Bound(part(found.__func__, "", py.GetAttr("__func__")), owner)
        return method if is_attribute else standing_in(method)
    if cls is np.ndarray:
        expect(py.NOT.of(py.Apply(is_traced)))
    elif cls is int:
        expect(py.NOT.of(Basic.BETWEEN), INT_MIN, INT_MAX)
    raw.type, raw.example, raw.guard = Object(cls), found, guard
    return raw


def _is_made_per_call(t: Tracer, site: Site, cls: type) -> bool:
    """Whether a class seems to be defined anew for each call, so that a guard on it would fail."""
    is_local = "<locals>" in cls.__qualname__ or is_named_tuple(cls)
    return is_local and not t.profile.is_steady((site, cls.__qualname__), id(cls), MAX_CONSTANTS)


def _is_opened(t: Tracer, site: Site, found: tuple[Any, ...], name: str) -> bool:
    """Whether the trace reads all of a tuple at once, and so depends on its length."""
    if type(found) is not tuple:
        return True
    is_small = name.count("[") < examples.MAX_NESTING and _is_small(found)
    return is_small and t.profile.is_steady((site, len), len(found), MAX_CONSTANTS)


def _is_small(found: tuple[Any, ...]) -> bool:
    """Whether reading every item, at every depth, costs little even if the call needs only one."""
    pending, count = [found], 0
    for items in pending:
        count += len(items)
        if count > tuning.MAX_OPENED_ITEMS or (
            len(items) > MAX_RANK and all(map(is_scalar, items))
        ):
            return False
        pending += [item for item in items if type(item) is tuple]
    return True


def _one_of(t: Tracer, guard: Node, raw: Value, found: OneOf, site: Site) -> Choice:
    """A choice among several types. The options that are not taken hold a one, or None."""
    fillers = [
        True if option is ANY_BOOL else None if option is None else type(option)(1)
        for option in found.options
    ]
    classes = tuple(map(type, fillers))
    type_of_raw = py.Apply(type, declared=NO_EFFECTS)
    require(guard, Basic.CONTAINS.of(py.COPY, type_of_raw), classes, raw, subject=(site, raw))
    tag = step(
        guard, py.CallMethod("index", declared=NO_EFFECTS).of(py.COPY, type_of_raw), classes, raw
    )
    tag.type, tag.low, tag.high, tag.guard = INT, 0, len(classes) - 1, None
    options = {}
    for k, (option, filler) in enumerate(zip(found.options, fillers, strict=True)):
        value = step(guard, Basic.SELECT.of(py.TYPE_IS), raw, classes[k], raw, filler)
        options[k] = adopt(t, guard, value, option, raw.label, site)
        value.guard = value.example = None
    return Choice(Poly.of(tag), options)


def _number(t: Tracer, guard: Node, raw: Value, found: Any, expect: Callable[..., None]) -> Operand:
    raw.type = type_of(found)
    typed = Value(raw.type)
    raw.low, raw.high = typed.low, typed.high
    if type(found) is int:
        if abs(found) <= MODEST:
            raw.low, raw.high = -MODEST, MODEST
        expect(py.TypeIs(Basic.BETWEEN), int, raw.low, raw.high)
    else:
        expect(py.TYPE_IS, type(found))
    # A number that turns up in mid-call is data: another run will give another.
    steady = _assumes(t, guard) and raw.label not in t.profile.varying
    raw.guard, raw.example = (guard, found) if steady else (None, None)
    return raw.operand


def _assumes(t: Tracer, guard: Node) -> bool:
    return guard.site not in t.profile.loose and not guard.data


def _sizes(
    t: Tracer, guard: Node, operation: Operation, operands: list[Any], found: Any, low: int
) -> list[Index]:
    if not found:
        return []
    node = Node(Op.PYTHON, operands, py.Unpacked(operation), effect=False)
    guard.body.append(node)
    for axis, size in enumerate(found):
        atom = defined(node, guard, INT)
        atom.low, atom.high, atom.example, atom.is_size = low, SIZE_MAX, size, True
        atom.label = f"{operands[0].label}.{'shape' if low == 0 else 'strides'}[{axis}]"
        if guard.site in t.profile.loose or atom.label in t.profile.varying:
            atom.guard = None
    return list(map(Poly.of, node.results))


def _array(
    t: Tracer, guard: Node, raw: Value, found: Any, site: Site, expect: Callable[..., None]
) -> Value:
    dtype = DTYPES.get(found.dtype.type) or wrapped.own_copy(found.dtype)
    ndim, flags = found.ndim, found.flags
    mask = examples.FLAGS | (C_CONTIGUOUS if flags.c_contiguous else CONTIGUITY)
    if packed := examples.packed_layout(found):
        expect(py.EQUAL.of(py.Apply(examples.packed_layout)), packed)
    else:
        expect(wrapped.layout_test(dtype), dtype, ndim, mask, flags.num & mask)
    shape = _sizes(t, guard, py.SHAPE, [raw], found.shape, 0)
    if ndim > 1 and found.size >= _SOME_SIZE and guard is t.entry:
        last = found.shape[-1]
        if t.profile.is_steady((site, "last axis"), last, 1) and 1 < last <= _SHORT_AXIS:
            require(guard, py.EQUAL, shape[-1], last)
            shape[-1] = last
    access = Access.WRITEABLE if flags.writeable else Access.READ_ONLY
    if (layout := packed[2:] if packed else examples.layout(found)) is None:
        order = tuple(range(ndim))[:: 1 if flags.c_contiguous else -1]
        strides = Array.dense(dtype, shape, order).strides
    else:
        if not packed:
            expect(py.EQUAL.of(py.Apply(examples.layout)), layout)
        (order, steps, overlaps), unit = layout, 1 if packed else dtype.itemsize
        operands = [x for axis in range(ndim) for x in (raw, axis, unit)]
        found_steps = [stride // unit for stride in found.strides]
        atoms = _sizes(t, guard, py.TUPLE.of(*[_STEP] * ndim), operands, found_steps, -SIZE_MAX)
        strides = tuple(atom if n is None else n for atom, n in zip(atoms, steps, strict=True))
        access = max(access, Access(overlaps))
    raw.type, raw.guard = Array(dtype, tuple(shape), strides, order, access, bool(packed)), None
    return raw
