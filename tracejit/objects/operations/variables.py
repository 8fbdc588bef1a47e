"""Globals, the attributes of modules, the numbers that classes hold, and cells."""

from __future__ import annotations

import builtins
import operator
import sys
import types
from typing import Any

from tracejit.backend.builder import Reg
from tracejit.frontend.classes import ABSENT
from tracejit.objects.core import boxing, links, narrowing
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.shapes import Shape
from tracejit.objects.model.values import NONE, Const, Form, Ref, Value
from tracejit.objects.native import access, layout
from tracejit.objects.native.access import Context, Memory, held, read
from tracejit.objects.operations import generic, slots

_STEADY = (
    int,
    bool,
    str,
    type(None),
    types.FunctionType,
    types.MethodType,
    types.BuiltinMethodType,
    operator.itemgetter,
    operator.attrgetter,
)


def is_steady(value: object) -> bool:
    """Whether it is worth assuming that a variable keeps this value."""
    if type(value) is tuple:
        return len(value) <= kinds.LONGEST_RECORD and all(
            is_steady(x) or type(x) is float for x in value
        )
    return type(value) in _STEADY or kinds.is_named(value)


def _key(p: Path, namespace: dict[str, Any], name: str) -> tuple[Any, ...]:
    p.unit.namespaces[id(namespace)] = namespace
    return "global", p.knowledge.identify(namespace), name


def _slot(p: Path, namespace: dict[str, Any], name: str, or_builtin: bool) -> Reg:
    p.refresh()
    table = read(p.fn.context, Context.LINKS, "ptr", Memory.CONTEXT)
    return read(
        table, p.unit.links.offset_of_variable(namespace, name, or_builtin), "ptr", Memory.CONTEXT
    )


def _shape(p: Path, key: tuple[Any, ...], value: object) -> Shape:
    shape = p.knowledge.shape(key)
    if value is not ABSENT and key not in p.unit.sampled:
        p.unit.sampled.add(key)
        p.knowledge.sample(shape, [value])
    return shape


def load_global(p: Path, namespace: dict[str, Any], name: str, or_builtin: bool) -> Value | None:
    """None if there is no such name."""
    key, value = _key(p, namespace, name), links.constant(namespace, name, or_builtin).value
    if value is ABSENT:
        p.assume(links.variable, namespace, name, or_builtin)
        return None
    if is_steady(value) and not p.knowledge.failures.get(key):
        return Const(p.assume(links.constant, namespace, name, or_builtin, blame=key))
    return narrowing.loaded(p, held(_slot(p, namespace, name, or_builtin)), _shape(p, key, value))


def store_global(p: Path, namespace: dict[str, Any], name: str, value: Value) -> Value:
    key, old = _key(p, namespace, name), links.constant(namespace, name, False).value
    if not p.knowledge.failures.get(key):
        p.knowledge.generalise(key)
    shape = _shape(p, key, old)
    if old is not ABSENT:
        return slots.store(p, _slot(p, namespace, name, False), value, shape)
    boxing.admit(shape, item := boxing.real(p, value))
    p.before_other_code(item)
    regs = p.constant(namespace), p.constant(name), item.reg
    return generic.status_of(p, p.fn.call("PyDict_SetItem", "i32", *regs))


def _class_variable(p: Path, cls: type, name: str) -> tuple[Reg, Shape] | None:
    """The slot of a class's own attribute, if that is predicted to hold one kind of number."""
    if cls.__flags__ & layout.IS_IMMUTABLE or p.failures:
        return None
    namespace = layout.class_dict(cls)
    shape = _shape(p, _key(p, namespace, name), value := namespace.get(name, ABSENT))
    if value is ABSENT or shape.predicted() not in ([kinds.INT], [kinds.FLOAT], [kinds.NP_FLOAT]):
        return None
    return _slot(p, namespace, name, False), shape


def load_class_variable(p: Path, cls: type, name: str) -> Value | None:
    found = _class_variable(p, cls, name)
    return found and narrowing.loaded(p, held(found[0]), found[1])


def store_class_variable(p: Path, cls: type, name: str, value: Value) -> Value | None:
    """As in `Node.count += 1`. CPython has to forget what it has cached of the class."""
    if (found := _class_variable(p, cls, name)) is None:
        return None
    p.fn.call("PyType_Modified", "void", p.constant(cls))
    return slots.store(p, found[0], value, found[1])


def imported(p: Path, name: str, level: Value, names: Value) -> Value | None:
    """What an absolute `import` gives, if that has been done before."""
    if type(level) is not Const or level.value or type(names) is not Const:
        return None
    hook = p.assume(links.constant, p.frame.globals, "__import__", True)
    if type(hook) is not types.BuiltinFunctionType or hook.__self__ is not builtins:
        return None
    p.unit.namespaces[id(sys.modules)] = sys.modules
    for each in (name, name if names.value else name.partition(".")[0]):
        module = p.assume(links.constant, sys.modules, each, False)
        if type(module) is not types.ModuleType:
            return None
        if getattr(vars(module).get("__spec__"), "_initializing", False):
            return None
    return Const(module) if all(x in vars(module) for x in names.value or ()) else None


def _real_cell(p: Path, cell: Value) -> Ref:
    if type(cell) is Const:
        key = "cell", p.knowledge.identify(cell.value)
        return Ref(p.constant(cell.value), _shape(p, key, cell.value), kinds.CELL, is_pinned=True)
    return boxing.real(p, cell)


def load_cell(p: Path, cell: Value, name: str) -> Value:
    if (thing := p.state.thing(cell, Form.CELL)) is not None:
        if not thing.fields:
            raise p.exit("a variable is unbound")
        return thing.fields[0]
    if type(cell) is Const:
        key, value = ("cell", name), links.field(cell.value, layout.CONTENTS).value
        if is_steady(value) and not p.knowledge.failures.get(key):
            return Const(p.assume(links.field, cell.value, layout.CONTENTS, blame=key))
    ref = _real_cell(p, cell)
    p.expect(
        ~access.is_null(item := held(access.at(ref.reg, layout.CONTENTS))), "a variable is unbound"
    )
    return narrowing.loaded(p, item, ref.shape.part("item"))


def store_cell(p: Path, cell: Value, name: str, value: Value) -> Value:
    if p.state.thing(cell, Form.CELL) is not None:
        p.set_field(cell, 0, value)
        return NONE
    ref = _real_cell(p, cell)
    # The same cell may be known elsewhere as a constant's. All that share it call it by one name.
    if not p.knowledge.failures.get(key := ("cell", name)):
        p.knowledge.generalise(key)
    slot, shape = access.at(ref.reg, layout.CONTENTS), ref.shape.part("item")
    is_own = name not in p.frame.code.co_freevars
    return (slots.fill_any if is_own else slots.fill)(p, slot, value, shape)
