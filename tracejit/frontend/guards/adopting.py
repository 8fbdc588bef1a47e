"""Giving a value from outside its symbolic form, with the tests that the form rests on.

    x = args[0]         ->      require type(x) is ndarray and x.dtype is float64 and ...
                                n, = x.shape

`outside.py` decides where each read is made.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any, cast

from tracejit import tuning
from tracejit.frontend.classes import is_named_tuple
from tracejit.frontend.guards import lookups, resize
from tracejit.frontend.model import examples, wrapped
from tracejit.frontend.model.examples import ANY_BOOL, MODEST, Instance, OneOf
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import (
    Bound,
    Choice,
    ConstObject,
    Site,
    Sym,
    assemble,
    reachable,
)
from tracejit.ir.arraylikes.parts import Static
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import NO_EFFECTS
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
    operand_in,
    type_of,
)
from tracejit.numpy_internals import C_CONTIGUOUS, CONTIGUITY
from tracejit.ops.facts import require
from tracejit.ops.limits import MAX_RANK

#: `array.strides[axis] // itemsize`
_STEP = Basic.FLOOR_DIVIDE.of(py.GET_ITEM.of(py.GetAttr("strides")))
_IS_DTYPE = Basic.OR.of(py.IS, py.Apply(examples.same_dtype).of(py.COPY, py.COPY))
#: A last axis up to this long is a constant until it varies, in an array of some size.
_SHORT_AXIS, _SOME_SIZE = 4, 256
#: After this many different strings, lengths or classes in one place, any will do.
MAX_CONSTANTS = 8


def step(guard: Node, operation: Operation, *operands: object) -> Value:
    """Add an expression to a guard, which fails if the expression raises."""
    node = Node(Op.PYTHON, operands, operation, effect=False)
    guard.body.append(node)
    return defined(node, guard, Object())


def defined(node: Node, guard: Node, kind: Any) -> Value:
    value = node.define(kind)
    value.since, value.born, value.guard = guard.serial, 0, guard
    return value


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
        if is_attribute := owner is not None and found.__self__ is (
            owner.example if type(owner) is Value else owner
        ):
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
