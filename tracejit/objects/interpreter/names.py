"""Instructions that work on the stack, on variables and on attributes."""

from __future__ import annotations

import operator

from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.frontend.classes import bind_special
from tracejit.objects.core import narrowing
from tracejit.objects.core.narrowing import resolve
from tracejit.objects.core.path import Path
from tracejit.objects.interpreter.dispatch import HANDLERS, Result, calling, handles, moved
from tracejit.objects.model.values import NONE, NULL, Call, Const, Form, Value
from tracejit.objects.operations import attributes, calls, variables
from tracejit.objects.operations.calls import Entered

HANDLERS |= {
    Opcode.NOP: lambda p, _: NONE,
    Opcode.POP: lambda p, _, value: NONE,
    Opcode.CONST: lambda p, value: Const(value),
    Opcode.NULL: lambda p, _: NULL,
    Opcode.COPY: lambda p, depth: p.frame.stack[-depth],
    Opcode.SAVE_LOCAL: lambda p, name: p.frame.locals.pop(name, NULL),
    Opcode.JUMP: moved,
    Opcode.STORE_ITEM: lambda p, _, value, holder, key: calling(
        operator.setitem, holder, key, value
    ),
    Opcode.DELETE_ITEM: lambda p, _, holder, key: calling(operator.delitem, holder, key),
    Opcode.LOAD_ATTR: lambda p, name, owner: calling(getattr, owner, Const(name)),
    Opcode.STORE_ATTR: lambda p, name, value, owner: calling(setattr, owner, Const(name), value),
    Opcode.DELETE_ATTR: lambda p, name, owner: calling(delattr, owner, Const(name)),
    Opcode.APPLY: lambda p, arg, *operands: calling(arg[0], *operands),
}


@handles(Opcode.SWAP)
def _swap(p: Path, depth: int) -> Result:
    stack = p.frame.stack
    stack[-1], stack[-depth] = stack[-depth], stack[-1]
    return NONE


@handles(Opcode.LOAD_LOCAL)
def _load_local(p: Path, name: str) -> Result:
    if name not in p.frame.locals:
        raise p.exit("a variable is unbound")
    return p.frame.locals[name]


@handles(Opcode.STORE_LOCAL)
def _store_local(p: Path, name: str, value: Value) -> Result:
    p.frame.locals[name] = value
    return _delete_local(p, name) if value is NULL else NONE


@handles(Opcode.DELETE_LOCAL)
def _delete_local(p: Path, name: str) -> Result:
    _load_local(p, name)
    del p.frame.locals[name]
    return NONE


@handles(Opcode.MAKE_CELL)
def _make_cell(p: Path, name: str) -> Result:
    names = p.frame.locals
    names[name] = p.virtual(Form.CELL, (), {0: names[name]} if name in names else {})
    return NONE


@handles(Opcode.LOAD_CELL)
def _load_cell(p: Path, name: str) -> Result:
    return variables.load_cell(p, p.frame.locals[name], name)


@handles(Opcode.STORE_CELL)
def _store_cell(p: Path, name: str, value: Value) -> Result:
    return variables.store_cell(p, p.frame.locals[name], name, value)


@handles(Opcode.LOAD_GLOBAL)
def _load_global(p: Path, name: str) -> Result:
    namespace = p.frame.globals
    if p.frame.is_ours:  # Calls run in Python while a builtin is replaced.
        return Const(namespace[name] if name in namespace else namespace["__builtins__"][name])
    if (value := variables.load_global(p, namespace, name, or_builtin=True)) is None:
        raise p.exit("a global is not defined")
    return value


@handles(Opcode.STORE_GLOBAL)
def _store_global(p: Path, name: str, value: Value) -> Result:
    if value is NULL:
        raise p.give_up("deleting a global")
    return variables.store_global(p, p.frame.globals, name, value)


@handles(Opcode.IMPORT)
def _import(p: Path, name: str, level: Value, names: Value) -> Result:
    if (module := variables.imported(p, name, level, names)) is not None:
        return module
    namespace = Const(p.frame.globals)
    hook = _load_global(p, "__import__")
    assert not isinstance(hook, (Call, Entered))
    return calls.by_python(p, Call(resolve(p, hook), [Const(name), namespace, NONE, names, level]))


@handles(Opcode.IMPORT_FROM)
def _import_from(p: Path, name: str) -> Result:
    module = resolve(p, p.frame.stack[-1])
    found = attributes.load(p, module, Const(name)) if type(module) is Const else None
    if found is None:
        raise p.give_up("this import")
    return found


@handles(Opcode.LOAD_SUPER_ATTR)
def _load_super(p: Path, name: str, function: Value, start: Value, instance: Value) -> Result:
    found = (
        attributes.of_super(p, start, instance, name)
        if type(function) is Const and function.value is super
        else None
    )
    if found is None:
        raise p.give_up("this use of super()")
    return found


@handles(Opcode.LOAD_SPECIAL)
def _load_special(p: Path, name: str, owner: Value) -> Result:
    cls = narrowing.class_of(p, owner := resolve(p, owner))
    if cls is not None and type(method := p.in_class(cls, name)) in attributes.METHODS:
        return attributes.bound(p, method, owner)
    return calling(bind_special, owner, Const(name))
