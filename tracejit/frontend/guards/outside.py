"""Reading what the call did not create: arguments, globals, cells and attributes.

Each read joins the earliest guard since which its source cannot have changed. For a
function without side effects, that is the guard at entry.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Iterator
from typing import Any

from tracejit.frontend.classes import in_class, is_immutable, is_named_tuple
from tracejit.frontend.guards import lookups
from tracejit.frontend.model import examples
from tracejit.frontend.model.examples import ANY_BOOL, MODEST, UNKNOWN, Instance, OneOf
from tracejit.frontend.model.snapshots import new_guard, place_anchors
from tracejit.frontend.model.state import Anchor, Key, Tracer
from tracejit.frontend.model.symbolic import Bound, Choice, Site, Sym, assemble, class_of
from tracejit.ir import forms
from tracejit.ir.nodes import Node, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index
from tracejit.ir.python.source import ARRAY_TESTS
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
    is_scalar,
    key_of,
    type_of,
)
from tracejit.numpy_internals import C_CONTIGUOUS, CONTIGUITY
from tracejit.ops.facts import require

ITEMS, CELLS, NAMES, NOTHING = Key.ITEMS, Key.CELLS, Key.NAMES, Key.NOTHING
#: A last axis up to this long is a constant until it varies, in an array of some size.
_SHORT_AXIS, _SOME_SIZE = 4, 256
#: After this many different strings, lengths or classes in one place, any will do.
MAX_CONSTANTS = 8


def is_object(value: Sym) -> bool:
    return type(value) is Value and type(value.type) is Object


def example(value: Sym) -> Any:
    """The object that a constant or outside value was in the traced call, or `UNKNOWN`."""
    if type(value) is not Value:
        return value
    return UNKNOWN if value.example is None else value.example


def is_unknown(value: Sym) -> bool:
    return is_object(value) and value.type.cls is None


def label(value: Sym) -> str:
    return value.label if type(value) is Value else str(getattr(value, "__name__", ""))


def each_key(key: Any) -> tuple[Any, ...]:
    """A read that several kinds of change can affect has a tuple of keys."""
    return key if type(key) is tuple else (key,)


def guard_for(t: Tracer, base: Sym, key: Any) -> Node:
    if type(key) is tuple:
        return max((guard_for(t, base, part) for part in key), key=lambda node: node.serial)
    t.item_reads += key is ITEMS
    own = base.guard if type(base) is Value else None
    if key is NOTHING:
        return own or (new_guard(t) if type(base) is Value else t.entry)
    if t.anchor(key).guard is None:
        place_anchors(t)
    guard = t.anchor(key).guard
    assert guard is not None
    if type(base) is not Value:
        return guard
    return new_guard(t) if own is None else max(guard, own, key=lambda node: node.serial)


def step(guard: Node, source: str, *operands: Operand) -> Value:
    """Add an expression to a guard, which fails if the expression raises."""
    node = Node(Op.PYTHON, operands, source, effect=False)
    guard.body.append(node)
    return defined(node, guard, Object())


def defined(node: Node, guard: Node, kind: Any) -> Value:
    value = node.define(kind)
    value.since, value.born, value.guard = guard.serial, 0, guard
    return value


def read(
    t: Tracer,
    base: Sym,
    key: Any,
    source: str,
    *operands: Operand,
    find: Callable[[Any], Any],
    name: str = "",
    fallback: Callable[[], Any] = lambda: UNKNOWN,
) -> Sym:
    """The value of `source`, a pure expression over `base` and `operands`.

    `find` computes it from the example of `base`, and `key` names what may change it.
    """
    identity = (key_of(base), source, *map(key_of, operands))
    anchors = [t.anchor(part) for part in each_key(key)]
    if all(identity in anchor.written for anchor in anchors):
        return anchors[0].written[identity]
    guard = guard_for(t, base, key)
    cache = guard.attrs["cache"]
    if identity not in cache:
        site = (t.site, source, name)
        if guard is not t.entry and site in t.memory.observed:
            found = t.memory.observed[site]
        elif guard is not t.entry and example(base) is UNKNOWN:
            found = fallback()
        elif guard is t.entry and (then := t.past.get(read_key(source, example(base), *operands))):
            found = then[0]
        else:
            try:
                found = find(example(base))
            except (LookupError, AttributeError, ValueError):
                if guard is t.entry:
                    raise Missing from None
                found = fallback()
        raw = step(guard, source, base, *operands)
        raw.node.attrs["changed_by"] = each_key(key)
        cache[identity] = adopt(t, guard, raw, found, name, site, base)
    return cache[identity]


def read_key(source: str, *operands: Any) -> tuple[Any, ...]:
    """What a read of real objects is known by, for as long as they live."""
    return (source, *[x if type(x) in (int, str) else id(x) for x in operands])


def class_entry(t: Tracer, cls: type, name: str, after: type | None = None) -> Sym:
    """What the class holds under `name`, before any binding. There has to be something."""
    found, text = lookups.find(t, cls, name, after), f"{cls.__name__}.{name}"
    if after is None and not is_immutable(cls) and lookups.intercepts(t, found, "__get__"):
        record = lookups.record_of(t, cls)
        return read(t, record, Key.CLASSES, "{}.entry({})", name, find=lambda _: found, name=text)
    source = "{1}({0}, {2}, {3})"
    return read(t, cls, name, source, in_class, name, after, find=lambda _: found, name=text)


def guarded_class(t: Tracer, value: Sym) -> type | None:
    """The class of a value, allowing for code that has assigned to its `__class__`."""
    cls = class_of(value)
    if cls is not None and is_object(value) and value.guard is not None:
        is_exact = cls is not Iterator and not is_immutable(cls)
        if is_exact and guard_for(t, value, Key.CLASSES) is not value.guard:
            test(t, value, Key.CLASSES, "type({}) is {}", cls)
    return cls


def special_method(t: Tracer, value: Sym, name: str) -> Sym:
    """A method that the value's class defines in Python, or None."""
    cls = guarded_class(t, value)
    if cls is None or cls is Iterator or type(lookups.find(t, cls, name)) is not types.FunctionType:
        return None
    return class_entry(t, cls, name)


class Missing(Exception):
    """What was to be read is not there when the call begins."""


def test(t: Tracer, base: Sym, key: Any, source: str, *operands: Operand) -> None:
    """Make the trace depend on a condition that holds for the example."""
    guard = guard_for(t, base, key)
    identity = (Op.REQUIRE, key_of(base), source, *map(key_of, operands))
    if identity not in guard.attrs["cache"]:
        guard.attrs["cache"][identity] = node = require(guard, source, base, *operands)
        node.attrs["changed_by"] = each_key(key)


def invalidate(t: Tracer, key: Any) -> None:
    """Note that what `key` names has changed; for None, that anything may have."""
    if key is None:
        t.anchors = {}
    t.anchors[key] = Anchor()


def adopt(
    t: Tracer, guard: Node, raw: Value, found: Any, name: str, site: Site, owner: Sym = None
) -> Sym:
    """Test that `raw` is like the example `found`, and give it a symbolic form."""
    raw.label = name

    def expect(source: str, *operands: Operand) -> None:
        require(guard, source, raw, *operands, subject=(site, raw))

    def part(source: str, item: Any, suffix: str) -> Sym:
        if guard is not t.entry:
            item = t.memory.observed.get((site, suffix), item)
        return adopt(t, guard, step(guard, source, raw), item, name + suffix, (site, suffix))

    def standing_in(form: Sym) -> Sym:
        """Python must get `raw` itself back for this form, and not an equal object."""
        if guard is t.entry:
            t.originals[id(form)] = form, raw
        return form

    if type(found) is OneOf:
        return _one_of(t, guard, raw, found, site)
    cls = found.cls if type(found) is Instance else type(found)
    if cls is None:
        t.observe(raw.node, site)
        return raw
    if _is_made_per_call(t, site, found if issubclass(type(found), type) else cls):
        return raw
    lookups.admit(t, cls)
    if type(found) is Instance:
        expect("type({}) is {}", cls)
        raw.type = BOOL if cls is bool else Object(cls)
        raw.guard = None if cls is bool else guard
        if found.item is not None:
            t.stored[raw] = found.item
        t.fields[raw] = found.fields
        return raw
    if issubclass(cls, np.dtype):  # It also equals its name, its class, and perhaps None.
        expect("{0} is {1} or {2}({0}, {1})", found, examples.same_dtype)
        return standing_in(found)
    if cls is bool or examples.is_singleton(found):
        expect(forms.IDENTITY, found)
        return found
    if cls in (str, bytes) and t.memory.is_steady(site, found[:200], MAX_CONSTANTS):
        expect("type({0}) is {1} and {0} == {2}", cls, found)
        return standing_in(found)
    if examples.is_plain_array(found):
        return _array(t, guard, raw, found, site, expect)
    if is_scalar(found) and (cls is not int or INT_MIN <= found <= INT_MAX):
        return _number(t, guard, raw, found, expect)
    if examples.is_plain_tuple(found) and _is_opened(t, site, found, name):
        expect("type({0}) is {1} and len({0}) == {2}", cls, len(found))
        items = [part(f"{{}}[{k}]", item, f"[{k}]") for k, item in enumerate(found)]
        return standing_in(assemble(cls, items))
    expect("type({}) is {}", cls)
    if cls is slice:
        ends = ("start", "stop", "step")
        items = [part(f"{{}}.{end}", getattr(found, end), f".{end}") for end in ends]
        return standing_in(slice(*items))
    if cls is types.MethodType:
        if is_attribute := owner is not None and found.__self__ is example(owner):
            expect("{}.__self__ is {}", owner)
        else:
            owner = part("{}.__self__", found.__self__, ".__self__")
        method = Bound(part("{}.__func__", found.__func__, ""), owner)
        return method if is_attribute else standing_in(method)
    if cls is np.ndarray:
        expect("not {1}({0})", examples.is_plain_array)
    elif cls is int:
        expect("not {1} <= {0} <= {2}", INT_MIN, INT_MAX)
    raw.type, raw.example, raw.guard = Object(cls), found, guard
    return raw


def _is_made_per_call(t: Tracer, site: Site, cls: type) -> bool:
    is_local = "<locals>" in cls.__qualname__ or is_named_tuple(cls)
    return is_local and not t.memory.is_steady((site, cls.__qualname__), id(cls), MAX_CONSTANTS)


def _is_opened(t: Tracer, site: Site, found: tuple[Any, ...], name: str) -> bool:
    """Whether the trace reads all of a tuple at once, and so depends on its length."""
    if type(found) is not tuple:
        return True
    is_shallow = name.count("[") < examples.MAX_NESTING
    return is_shallow and t.memory.is_steady((site, len), len(found), MAX_CONSTANTS)


def _one_of(t: Tracer, guard: Node, raw: Value, found: OneOf, site: Site) -> Choice:
    """A choice among several types. The options that are not taken hold a one, or None."""
    fillers = [
        True if option is ANY_BOOL else None if option is None else type(option)(1)
        for option in found.options
    ]
    classes = tuple(map(type, fillers))
    require(guard, "type({}) in {}", raw, classes, subject=(site, raw))
    tag = step(guard, "{1}.index(type({0}))", raw, classes)
    tag.type, tag.low, tag.high, tag.guard = INT, 0, len(classes) - 1, None
    options = {}
    for k, (option, filler) in enumerate(zip(found.options, fillers, strict=True)):
        value = step(guard, "{0} if type({0}) is {1} else {2}", raw, classes[k], filler)
        options[k] = adopt(t, guard, value, option, raw.label, site)
        value.guard = value.example = None
    return Choice(tag.operand, options)


def _number(t: Tracer, guard: Node, raw: Value, found: Any, expect: Callable[..., None]) -> Operand:
    raw.type = type_of(found)
    typed = Value(raw.type)
    raw.low, raw.high = typed.low, typed.high
    if type(found) is int:
        if abs(found) <= MODEST:
            raw.low, raw.high = -MODEST, MODEST
        expect("type({0}) is int and {1} <= {0} <= {2}", raw.low, raw.high)
    else:
        expect("type({}) is {}", type(found))
    # A number that turns up in mid-call is data: another run will give another.
    steady = _assumes(t, guard) and raw.label not in t.memory.varying
    raw.guard, raw.example = (guard, found) if steady else (None, None)
    return raw.operand


def _assumes(t: Tracer, guard: Node) -> bool:
    return guard.attrs["site"] not in t.memory.loose and not guard.attrs.get("data")


def _sizes(t: Tracer, guard: Node, source: str, raw: Value, found: Any, low: int) -> list[Index]:
    if not found:
        return []
    node = Node(Op.PYTHON, [raw], source, effect=False, unpack=True)
    guard.body.append(node)
    for axis, size in enumerate(found):
        atom = defined(node, guard, INT)
        atom.low, atom.high, atom.example, atom.is_size = low, SIZE_MAX, size, True
        atom.label = f"{raw.label}.{'shape' if low == 0 else 'strides'}[{axis}]"
        if guard.attrs["site"] in t.memory.loose or atom.label in t.memory.varying:
            atom.guard = None
    return [atom.operand for atom in node.results]


def _array(
    t: Tracer, guard: Node, raw: Value, found: Any, site: Site, expect: Callable[..., None]
) -> Value:
    dtype, ndim, flags = DTYPES[found.dtype.type], found.ndim, found.flags
    mask = examples.FLAGS | (C_CONTIGUOUS if flags.c_contiguous else CONTIGUITY)
    of_class, of_dtype_and_rank, of_flags = ARRAY_TESTS
    expect(of_class)
    expect(of_dtype_and_rank, dtype, ndim)
    expect(of_flags, mask, flags.num & mask)
    shape = _sizes(t, guard, forms.SHAPE, raw, found.shape, 0)
    if ndim > 1 and found.size >= _SOME_SIZE and guard is t.entry:
        last = found.shape[-1]
        if t.memory.is_steady((site, "last axis"), last, 1) and 1 < last <= _SHORT_AXIS:
            require(guard, "{} == {}", shape[-1], last)
            shape[-1] = last
    access = Access.WRITEABLE if flags.writeable else Access.READ_ONLY
    if (layout := examples.layout(found)) is None:
        order = tuple(range(ndim))[:: 1 if flags.c_contiguous else -1]
        strides = Array.dense(dtype, shape, order).strides
    else:
        expect("{1}({0}) == {2}", examples.layout, layout)
        order, steps, overlaps = layout
        source = f"[stride // {dtype.itemsize} for stride in {{}}.strides]"
        found_steps = [stride // dtype.itemsize for stride in found.strides]
        atoms = _sizes(t, guard, source, raw, found_steps, -SIZE_MAX)
        strides = tuple(atom if n is None else n for atom, n in zip(atoms, steps, strict=True))
        access = max(access, Access(overlaps))
    raw.type, raw.guard = Array(dtype, tuple(shape), strides, order, access), None
    return raw
