"""What each instruction does, apart from those that transfer control."""

from __future__ import annotations

import dataclasses
import operator
import sys
from collections.abc import Callable
from typing import Any, cast

from tracejit import hidden_frames
from tracejit.frontend.bytecode.instructions import Opcode, stack_effect
from tracejit.frontend.bytecode.resume import NULL
from tracejit.frontend.calls import library, methods, operators, subscripts
from tracejit.frontend.effects import contents, graph_breaks, lifetimes, opaque, reify
from tracejit.frontend.guards import lookups, outside
from tracejit.frontend.model.examples import Instance
from tracejit.frontend.model.state import Frame, Tracer
from tracejit.frontend.model.symbolic import (
    UNBOUND,
    Choice,
    Closure,
    ConstObject,
    Method,
    Ref,
    Sym,
    class_of,
    is_literal,
)
from tracejit.frontend.objects import (
    assigning,
    attributes,
    container_writes,
    containers,
    merging,
    scopes,
    sequences,
)
from tracejit.ir.python import operations as py
from tracejit.ir.python.operations import Basic
from tracejit.ir.values import Value
from tracejit.reasons import Note, ProgramRaises, Reason, Unsupported

Handler = Callable[[Tracer, Frame, Any], object]
HANDLERS: dict[Opcode, Handler] = {}

#: These never drop a reference, so they cannot run a finaliser.
_NEVER_RELEASE = frozenset({
    Opcode.NOP, Opcode.CONST, Opcode.NULL, Opcode.COPY, Opcode.SWAP, Opcode.BUILD,
    Opcode.LOAD_LOCAL, Opcode.LOAD_GLOBAL, Opcode.LOAD_CELL, Opcode.SAVE_LOCAL,
    Opcode.UNSUPPORTED,
})  # fmt: skip
_REBINDING = (Opcode.STORE_LOCAL, Opcode.DELETE_LOCAL, Opcode.STORE_CELL, Opcode.DELETE_CELL)


def handles(opcode: Opcode) -> Callable[[Handler], Handler]:
    """Register a handler, wrapped so that it notes the references that the instruction drops."""

    def register(handler: Handler) -> Handler:
        def releasing(t: Tracer, frame: Frame, arg: Any) -> None:
            if not t.watched:
                handler(t, frame, arg)
                return
            taken = frame.stack[len(frame.stack) - stack_effect(frame.instruction)[0] :]
            rebound = [frame.locals.get(arg)] if opcode in _REBINDING else []
            with lifetimes.letting_go(t, [*rebound, *taken]):
                handler(t, frame, arg)

        HANDLERS[opcode] = handler if opcode in _NEVER_RELEASE else releasing
        return handler

    return register


def gives(opcode: Opcode) -> Callable[[Callable[[Tracer, Frame, Any], Sym]], Handler]:
    """Register a handler whose result is pushed."""

    def register(compute: Callable[[Tracer, Frame, Any], Sym]) -> Handler:
        def handler(t: Tracer, frame: Frame, arg: Any) -> None:
            result = compute(t, frame, arg)
            frame.stack.append(result)  # Branching inside may have replaced the list.

        return handles(opcode)(handler)

    return register


handles(Opcode.NOP)(lambda *_: None)
handles(Opcode.POP)(lambda _t, frame, _arg: frame.stack.pop())
gives(Opcode.CONST)(lambda _t, _frame, value: value)
gives(Opcode.NULL)(lambda *_: NULL)
gives(Opcode.COPY)(lambda _t, frame, depth: frame.stack[-depth])
gives(Opcode.SAVE_LOCAL)(lambda _t, frame, name: frame.locals.pop(name, NULL))
gives(Opcode.LOAD_GLOBAL)(scopes.load_global)
gives(Opcode.LOAD_ATTR)(lambda t, frame, name: attributes.load(t, frame.stack.pop(), name))
gives(Opcode.LOAD_SPECIAL)(
    lambda t, frame, name: attributes.load_special(t, frame.stack.pop(), name)
)
gives(Opcode.LOAD_CELL)(lambda t, frame, name: scopes.load_cell(t, frame.locals[name], name))
gives(Opcode.APPLY)(lambda t, frame, arg: operators.apply(t, arg[0], frame.pop(arg[1])))


@handles(Opcode.UNSUPPORTED)
def unsupported(_t: Tracer, _frame: Frame, name: str) -> None:
    if name == "LOAD_BUILD_CLASS" or name.startswith("MATCH_"):
        raise Unsupported(
            Reason.CONSTRUCT, f"a `{'match' if 'MATCH' in name else 'class'}` statement"
        )
    raise Unsupported(Reason.BYTECODE, name)


@handles(Opcode.SWAP)
def swap(_t: Tracer, frame: Frame, depth: int) -> None:
    stack = frame.stack
    stack[-1], stack[-depth] = stack[-depth], stack[-1]


@gives(Opcode.LOAD_LOCAL)
def load_local(t: Tracer, frame: Frame, name: str) -> Sym:
    value = frame.locals.get(name, UNBOUND)
    frame.locals[name] = value = merging.narrowed(t, value, f"the variable {name!r} is unbound")
    return value


@handles(Opcode.STORE_LOCAL)
def store_local(t: Tracer, frame: Frame, name: str) -> None:
    value = frame.stack.pop()
    merging.put(t, name, UNBOUND if value is NULL else value)
    lifetimes.bind(t, frame, name, value)
    if type(value) is Value and not value.label and not frame.trusted:
        value.label = name


@handles(Opcode.DELETE_LOCAL)
def delete_local(t: Tracer, frame: Frame, name: str) -> None:
    merging.narrowed(t, frame.locals.pop(name, UNBOUND), f"the variable {name!r} is unbound")


@handles(Opcode.MAKE_CELL)
def make_cell(t: Tracer, frame: Frame, name: str) -> None:
    frame.locals[name] = scopes.new_cell(t, name, frame.locals.get(name, UNBOUND))


@handles(Opcode.STORE_CELL)
def store_cell(t: Tracer, frame: Frame, name: str) -> None:
    lifetimes.bind(t, frame, name, frame.stack[-1])
    scopes.store_cell(t, frame.locals[name], frame.stack.pop())


@handles(Opcode.DELETE_CELL)
def delete_cell(t: Tracer, frame: Frame, name: str) -> None:
    scopes.load_cell(t, frame.locals[name], name)
    scopes.store_cell(t, frame.locals[name], UNBOUND)


@handles(Opcode.STORE_GLOBAL)
def store_global(t: Tracer, frame: Frame, name: str) -> None:
    if (value := frame.stack.pop()) is NULL:
        scopes.delete_global(t, frame, name)
    else:
        scopes.store_global(t, frame, name, value)


@handles(Opcode.STORE_ATTR)
def store_attr(t: Tracer, frame: Frame, name: str) -> None:
    value, base = frame.pop(2)
    assigning.store(t, base, name, value)


@handles(Opcode.DELETE_ATTR)
def delete_attr(t: Tracer, frame: Frame, name: str) -> None:
    assigning.delete(t, frame.stack.pop(), name)


@gives(Opcode.LOAD_SUPER_ATTR)
def load_super_attr(t: Tracer, frame: Frame, name: str) -> Sym:
    function, *args = frame.pop(3)
    return attributes.load(t, t.call(function, *args), name)


@gives(Opcode.IMPORT)
def import_module(t: Tracer, frame: Frame, name: str) -> Sym:
    level, names = cast("tuple[int, tuple[str, ...] | None]", frame.pop(2))
    wanted = name if names else name.partition(".")[0]
    module = sys.modules.get(wanted)
    if level or name not in sys.modules or not all(n in vars(module) for n in names or ()):
        return graph_breaks.unknown_operation(
            t, __import__, name, ConstObject(frame.globals), None, names, level
        )
    find = operator.itemgetter(wanted)
    modules = ConstObject(sys.modules)
    return outside.read(t, modules, py.GET_ITEM, wanted, find=find, name=wanted, changed_by=())


@gives(Opcode.IMPORT_FROM)
def import_from(t: Tracer, frame: Frame, name: str) -> Sym:
    if class_of(frame.stack[-1]) is None:
        raise Unsupported(Reason.CONSTRUCT, "importing from a module that is not yet loaded")
    return attributes.load(t, frame.stack[-1], name)


@handles(Opcode.STORE_ITEM)
def store_item(t: Tracer, frame: Frame, _: None) -> None:
    value, container, key = frame.pop(3)
    subscripts.setitem(t, container, key, value)


@handles(Opcode.DELETE_ITEM)
def delete_item(t: Tracer, frame: Frame, _: None) -> None:
    container, key = frame.pop(2)
    is_builtin = class_of(container) in (list, dict)
    if is_builtin and type(container) is Ref and type(key) is not slice:
        t.invoke(Method(container, "pop"), [key], {})
    elif is_builtin and library.is_data(t, [key]):
        container_writes.change(t, reify.real(t, container), Basic.DEL_ITEM, key)
    else:
        graph_breaks.unknown_operation(t, operator.delitem, container, key)


def _dict_of(t: Tracer, keys: list[Sym], values: list[Sym]) -> Sym:
    keys = [t.canonical(key) for key in keys]
    if all(map(containers.is_key, keys)):
        return containers.new_dict(t, dict(zip(keys, values, strict=True)))
    pairs = tuple((reify.real(t, k), reify.real(t, v)) for k, v in zip(keys, values, strict=True))
    return contents.evaluate(
        t, contents.may_run_code(t, keys), py.Apply(dict), [pairs], Instance(dict)
    )


@gives(Opcode.BUILD)
def build(t: Tracer, frame: Frame, arg: tuple[type, int]) -> Sym:
    cls, items = arg[0], frame.pop(arg[1])
    if cls is tuple:
        return tuple(items)
    if cls is list:
        return containers.new_list(t, items)
    if cls is dict:
        return _dict_of(t, items[::2], items[1::2])
    if cls is str and all(map(is_literal, items)):
        return "".join(cast("list[str]", items))
    made = tuple(reify.real(t, item) for item in items)
    if cls is set:
        return contents.call(t, set, [made], {}, Instance(set))
    return opaque.pure(t, py.CallMethod("join"), ["", made], Instance(str))


@gives(Opcode.BUILD_KEYED)
def build_keyed(t: Tracer, frame: Frame, count: int) -> Sym:
    keys = cast("tuple[Sym, ...]", frame.stack.pop())
    return _dict_of(t, list(keys), frame.pop(count))


@handles(Opcode.GROW)
def grow(t: Tracer, frame: Frame, arg: tuple[str, int, int]) -> None:
    name, depth, count = arg
    operands = frame.pop(count)
    container = frame.stack[-depth]
    if name == "__setitem__":
        subscripts.setitem(t, container, *operands)
    elif class_of(container) is dict and not lookups.has(t, class_of(operands[0]) or dict, "keys"):
        raise Unsupported(Reason.CONSTRUCT, "`**` on what may be no mapping")
    elif name == "merge" and type(container) is not Ref:
        raise Unsupported(Reason.CONSTRUCT, "`**` with these keywords")
    else:
        t.invoke(Method(container, name), operands, {})


@handles(Opcode.UNPACK)
def unpack(t: Tracer, frame: Frame, arg: tuple[int, int | None]) -> None:
    before, after = arg

    def items_of(value: Sym) -> Sym:
        if type(value) is Choice:
            return merging.split(t, value, items_of)
        value = sequences.drawn(t, value)
        with t.mid_instruction():
            items = sequences.unpack(t, value, before if after is None else None)
        if items is None and after is None:
            items = graph_breaks.unpacked(t, value, before)
        if items is None:
            raise Unsupported(Reason.NOT_CONSTANT, "the number of values to unpack")
        return items

    items = list(cast("tuple[Sym, ...]", items_of(frame.stack.pop())))
    if after is not None:
        if len(items) < before + after:
            raise ProgramRaises("there are too few values to unpack")
        starred = slice(before, len(items) - after)
        items[starred] = [containers.new_list(t, items[starred])]
    frame.stack += items[::-1]


def _callee(frame: Frame) -> tuple[Sym, list[Sym]]:
    first, second = frame.pop(2)
    if first is NULL or second is NULL:
        return second if first is NULL else first, []
    return first, [second]


@gives(Opcode.CALL)
def call(t: Tracer, frame: Frame, arg: tuple[int, tuple[str, ...]]) -> Sym:
    count, names = arg
    values = frame.pop(count)
    function, args = _callee(frame)
    split = count - len(names)
    return t.invoke(function, args + values[:split], dict(zip(names, values[split:], strict=True)))


@gives(Opcode.CALL_STAR)
def call_star(t: Tracer, frame: Frame, _: None) -> Sym:
    positional, named = frame.pop(2)
    function, args = _callee(frame)
    positional = sequences.drawn(t, positional)
    with t.mid_instruction():
        items = sequences.unpack(t, positional)
    keywords = (
        {} if named is NULL else methods.as_mapping(t, named) if class_of(named) is dict else None
    )
    if items is None or keywords is None or not all(type(key) is str for key in keywords):
        operands = function, tuple(args), positional, () if named is NULL else (named,)
        note = Note(Reason.CONSTRUCT, "a call whose `*` or `**` has no fixed length", t.where)
        return graph_breaks.call(t, note, call_with_stars, operands, {})
    return t.invoke(function, [*args, *items], keywords)


@hidden_frames.calls_unseen("function")
def call_with_stars(function: Any, leading: Any, args: Any, kwargs: Any) -> Any:
    return function(*leading, *args, **(kwargs[0] if kwargs else {}))


@gives(Opcode.MAKE_FUNCTION)
def make_function(t: Tracer, frame: Frame, names: tuple[str, ...]) -> Sym:
    *parts, code = cast("list[Any]", frame.pop(len(names) + 1))
    return _finish_if_complete(
        t, Closure(code, frame.globals, **dict(zip(names, parts, strict=True)))
    )


@gives(Opcode.SET_FUNCTION_PART)
def set_function_part(t: Tracer, frame: Frame, name: str) -> Sym:
    part, function = cast("tuple[Any, Closure]", frame.pop(2))
    return _finish_if_complete(t, dataclasses.replace(function, **{name: part}))


def _finish_if_complete(t: Tracer, function: Closure) -> Closure:
    following = t.frame.flow.instructions[t.frame.index + 1]
    is_complete = following.opcode is not Opcode.SET_FUNCTION_PART
    return reify.finished(t, function) if is_complete else function
