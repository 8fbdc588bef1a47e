"""The abstract interpreter: what each instruction does to a path."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from tracejit import hidden_frames
from tracejit.frontend.bytecode import cfg
from tracejit.frontend.bytecode.instructions import Opcode, stack_effect
from tracejit.frontend.classes import bind_special
from tracejit.objects.composites import protocols
from tracejit.objects.core import boxing, merging, narrowing
from tracejit.objects.core.narrowing import resolve
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.values import (
    NONE,
    NULL,
    Call,
    Const,
    Form,
    Frame,
    Num,
    Phase,
    Thing,
    Value,
    Virtual,
)
from tracejit.objects.operations import (
    attributes,
    calls,
    catching,
    characters,  # noqa: F401
    flows,
    iteration,
    lists,  # noqa: F401
    mappings,
    mathematics,  # noqa: F401 It registers intrinsics, as do the others so marked.
    operators,  # noqa: F401
    patterns,
    routines,
    sequences,
    text,  # noqa: F401
    variables,
)
from tracejit.objects.operations.calls import Entered
from tracejit.objects.operations.iteration import END

#: A handler is given the path, the instruction's argument and its operands, which stay on the
#: stack.
Result = Value | Call | Entered
Handler = Callable[..., Result]
_HANDLERS: dict[Opcode, Handler] = {}
#: By the names of CPython's instructions.
_UNTRANSLATED: dict[str, Any] = patterns.HANDLERS | catching.HANDLERS
#: The most items of a display that are added one by one.
_MOST_ITEMS = 16


def _handles(*opcodes: Opcode) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(opcodes, handler))
        return handler

    return register


def _calling(function: object, *args: Value) -> Call:
    return Call(Const(function), list(args))


def execute(p: Path) -> None:
    """Do the instruction, or finish it with the outcome that a branch has left."""
    frame, result = p.frame, p.outcome
    if result is None:
        instruction = frame.instruction
        if instruction.opcode is Opcode.UNSUPPORTED and instruction.arg in _UNTRANSLATED:
            _UNTRANSLATED[instruction.arg](p)
            p.is_split = False  # The rest of a pattern relies on the class that it has found.
            return _go_to(p, frame.index + 1)
        if (handler := _HANDLERS.get(instruction.opcode)) is None:
            name = (
                instruction.arg
                if instruction.opcode is Opcode.UNSUPPORTED
                else instruction.opcode.name
            )
            raise p.give_up(f"the instruction {name}")
        operands = frame.stack[len(frame.stack) - stack_effect(instruction)[0] :]
        found = handler(p, instruction.arg, *operands)
    else:
        found, p.outcome = result, None
    if type(found) is Call:
        found = calls.call(p, found)
    if not isinstance(found, (Entered, Call)):
        _finish(p, found, has_operands=True)


def _go_to(p: Path, index: int) -> None:
    p.frame.index, p.has_moved = index, True


def _finish(p: Path, result: Value, *, has_operands: bool) -> None:
    """Give the frame's instruction its result, and move on."""
    frame = p.frame
    instruction, stack = frame.instruction, frame.stack
    opcode, (pops, pushes) = instruction.opcode, stack_effect(instruction)
    if has_operands:
        del stack[len(stack) - pops :]
    if opcode in _REPEATED:  # The result stands for the operand, in a form that is native.
        stack.append(result)
        p.has_moved = False
    elif opcode is Opcode.FOR_ITER and type(result) is Const and result.value is END.value:
        stack.pop()
        _go_to(p, instruction.arg)
    else:
        stack += [result] * pushes
        _go_to(p, frame.index + 1)


_REPEATED = (Opcode.JUMP_IF_TRUE, Opcode.JUMP_IF_FALSE, Opcode.UNPACK)


def _moved(p: Path, index: int) -> Entered:
    _go_to(p, index)
    return Entered()


# The stack and variables

_HANDLERS |= {
    Opcode.NOP: lambda p, _: NONE,
    Opcode.POP: lambda p, _, value: NONE,
    Opcode.CONST: lambda p, value: Const(value),
    Opcode.NULL: lambda p, _: NULL,
    Opcode.COPY: lambda p, depth: p.frame.stack[-depth],
    Opcode.SAVE_LOCAL: lambda p, name: p.frame.locals.pop(name, NULL),
    Opcode.JUMP: _moved,
    Opcode.STORE_ITEM: lambda p, _, value, holder, key: _calling(
        operator.setitem, holder, key, value
    ),
    Opcode.DELETE_ITEM: lambda p, _, holder, key: _calling(operator.delitem, holder, key),
    Opcode.LOAD_ATTR: lambda p, name, owner: _calling(getattr, owner, Const(name)),
    Opcode.STORE_ATTR: lambda p, name, value, owner: _calling(setattr, owner, Const(name), value),
    Opcode.DELETE_ATTR: lambda p, name, owner: _calling(delattr, owner, Const(name)),
    Opcode.APPLY: lambda p, arg, *operands: _calling(arg[0], *operands),
}


@_handles(Opcode.SWAP)
def _swap(p: Path, depth: int) -> Result:
    stack = p.frame.stack
    stack[-1], stack[-depth] = stack[-depth], stack[-1]
    return NONE


@_handles(Opcode.LOAD_LOCAL)
def _load_local(p: Path, name: str) -> Result:
    if name not in p.frame.locals:
        raise p.exit("a variable is unbound")
    return p.frame.locals[name]


@_handles(Opcode.STORE_LOCAL)
def _store_local(p: Path, name: str, value: Value) -> Result:
    p.frame.locals[name] = value
    return _delete_local(p, name) if value is NULL else NONE


@_handles(Opcode.DELETE_LOCAL)
def _delete_local(p: Path, name: str) -> Result:
    _load_local(p, name)
    del p.frame.locals[name]
    return NONE


@_handles(Opcode.MAKE_CELL)
def _make_cell(p: Path, name: str) -> Result:
    names = p.frame.locals
    names[name] = p.virtual(Form.CELL, (), {0: names[name]} if name in names else {})
    return NONE


@_handles(Opcode.LOAD_CELL)
def _load_cell(p: Path, name: str) -> Result:
    return variables.load_cell(p, p.frame.locals[name], name)


@_handles(Opcode.STORE_CELL)
def _store_cell(p: Path, name: str, value: Value) -> Result:
    return variables.store_cell(p, p.frame.locals[name], name, value)


@_handles(Opcode.LOAD_GLOBAL)
def _load_global(p: Path, name: str) -> Result:
    namespace = p.frame.globals
    if p.frame.is_ours:  # Calls run in Python while a builtin is replaced.
        return Const(namespace[name] if name in namespace else namespace["__builtins__"][name])
    if (value := variables.load_global(p, namespace, name, or_builtin=True)) is None:
        raise p.exit("a global is not defined")
    return value


@_handles(Opcode.STORE_GLOBAL)
def _store_global(p: Path, name: str, value: Value) -> Result:
    if value is NULL:
        raise p.give_up("deleting a global")
    return variables.store_global(p, p.frame.globals, name, value)


@_handles(Opcode.IMPORT)
def _import(p: Path, name: str, level: Value, names: Value) -> Result:
    if (module := variables.imported(p, name, level, names)) is not None:
        return module
    namespace = Const(p.frame.globals)
    hook = _load_global(p, "__import__")
    assert not isinstance(hook, (Call, Entered))
    return calls.by_python(p, Call(resolve(p, hook), [Const(name), namespace, NONE, names, level]))


@_handles(Opcode.IMPORT_FROM)
def _import_from(p: Path, name: str) -> Result:
    module = resolve(p, p.frame.stack[-1])
    found = attributes.load(p, module, Const(name)) if type(module) is Const else None
    if found is None:
        raise p.give_up("this import")
    return found


@_handles(Opcode.LOAD_SUPER_ATTR)
def _load_super(p: Path, name: str, function: Value, start: Value, instance: Value) -> Result:
    found = (
        attributes.of_super(p, start, instance, name)
        if type(function) is Const and function.value is super
        else None
    )
    if found is None:
        raise p.give_up("this use of super()")
    return found


@_handles(Opcode.LOAD_SPECIAL)
def _load_special(p: Path, name: str, owner: Value) -> Result:
    cls = narrowing.class_of(p, owner := resolve(p, owner))
    if cls is not None and type(method := p.in_class(cls, name)) in attributes.METHODS:
        return attributes.bound(p, method, owner)
    return _calling(bind_special, owner, Const(name))


# Displays and unpacking


def _names(values: tuple[Value, ...]) -> list[str] | None:
    names = [x.value for x in values if type(x) is Const and type(x.value) is str]
    return names if len(set(names)) == len(values) else None


def _dict(p: Path, keys: tuple[Value, ...], items: tuple[Value, ...]) -> Result:
    if (names := _names(keys)) is not None:
        return p.virtual(Form.DICT, (dict,), dict(zip(names, items, strict=True)))
    flat = [x for pair in zip(keys, items, strict=True) for x in pair]
    if len(keys) > _MOST_ITEMS:
        return _calling(dict, p.new_tuple(map(p.new_tuple, zip(keys, items, strict=True))))
    return _calling(protocols.with_items, mappings.new(p, dict), *flat)


@_handles(Opcode.BUILD)
def _build(p: Path, arg: tuple[type, int], *items: Value) -> Result:
    cls = arg[0]
    if cls is dict:
        return _dict(p, items[::2], items[1::2])
    if cls is set:
        return (
            _calling(protocols.with_members, mappings.new(p, set), *items)
            if items
            else mappings.new(p, set)
        )
    if cls is str:
        return calls.by_python(p, _calling(str.join, Const(""), p.new_tuple(items)))
    return p.virtual(Form.TUPLE if cls is tuple else Form.LIST, (cls,), dict(enumerate(items)))


@_handles(Opcode.BUILD_KEYED)
def _build_keyed(p: Path, _: int, *operands: Value) -> Result:
    *items, keys = operands
    assert type(keys) is Const
    return _dict(p, tuple(map(Const, keys.value)), tuple(items))


@_handles(Opcode.GROW)
def _grow(p: Path, arg: tuple[str, int, int], *operands: Value) -> Result:
    name, depth, count = arg
    holder = resolve(p, p.frame.stack[-depth - count])
    thing = p.state.thing(holder)
    if (
        thing
        and type(holder) is Virtual
        and (fields := _grown(p, thing, name, operands)) is not None
    ):
        p.state.heap[holder] = Thing(thing.form, thing.static, fields, thing.site)
        return NONE
    if name == "merge" or (
        name in ("extend", "update") and not iteration.is_iterable(p, resolve(p, operands[0]))
    ):
        raise p.give_up("unpacking such an object with * or **")  # Its errors have their own words.
    cls = narrowing.class_of(p, holder)
    if cls is None:
        raise p.exit("a comprehension's result has an unknown type", boxing.real(p, holder))
    if cls is dict and name == "update" and narrowing.class_of(p, operands[0]) is not dict:
        raise p.give_up("unpacking such an object with **")
    return _calling(operator.setitem if count == 2 else getattr(cls, name), holder, *operands)


def _grown(
    p: Path, thing: Thing, name: str, operands: tuple[Value, ...]
) -> dict[Any, Value] | None:
    """The fields of a display under construction, as for `(*row, item)` or `f(**options)`."""
    if thing.form is Form.DICT:
        other = p.state.thing(operands[0], Form.DICT) if name in ("merge", "update") else None
        return (
            thing.fields | other.fields
            if other and thing.fields.keys().isdisjoint(other.fields)
            else None
        )
    is_in_loop = p.frame.flow.instructions[p.frame.index + 1].opcode is Opcode.JUMP
    more = list(operands) if name == "append" else sequences.known_items(p, resolve(p, operands[0]))
    return None if more is None or is_in_loop else dict(enumerate([*thing.items, *more]))


@functools.cache
def _unpacker(before: int, after: int | None) -> Callable[[Any], Any]:
    names = [f"a{k}," for k in range(before + (0 if after is None else after + 1))]
    targets = "".join(f"*{x}" if k == before else x for k, x in enumerate(names))
    source = f"def unpack(items):\n ({targets}) = items\n return ({''.join(names)})"
    exec(compile(source, __file__, "exec"), namespace := {"__file__": __file__})
    return namespace["unpack"]  # type: ignore[return-value]


@_handles(Opcode.UNPACK)
def _unpack(p: Path, arg: tuple[int, int | None], value: Value) -> Result:
    (before, after), value = arg, resolve(p, value)
    if type(value) is Const and value.value is None:
        raise p.exit("an operand is None")
    items = iteration.unpack(p, value, before) if after is None and not p.failures else None
    known = sequences.known_items(p, value) if items is None else None
    if known is not None and after is None and len(known) == before:
        items = known
    elif known is not None and after is not None and len(known) >= before + after:
        middle = p.virtual(Form.LIST, (list,), dict(enumerate(known[before : len(known) - after])))
        items = [*known[:before], middle, *known[len(known) - after :]]
    if items is None:
        count, shape = stack_effect(p.frame.instruction)[1], p.shape("result")
        if count > kinds.LONGEST_RECORD:
            raise p.give_up("unpacking so many items")
        each = flows.items_of(p, boxing.real(p, value))
        for k in range(count):
            part = shape.add(kinds.kind(tuple, count)).part((count, k))
            (
                part.add(kinds.LIST).part("item") if after is not None and k == before else part
            ).unify(each)
        found = calls.by_python(p, _calling(_unpacker(*arg), value))
        items = [sequences.tuple_item(p, found, k) for k in range(count)]
    p.frame.stack[-1:] = reversed(items)
    return _moved(p, p.frame.index + 1)


# Calls


def _callee(first: Value, second: Value) -> tuple[Value, list[Value]]:
    if first is NULL or second is NULL:
        return second if first is NULL else first, []
    return first, [second]


@_handles(Opcode.CALL)
def _call(
    p: Path, arg: tuple[int, tuple[str, ...]], first: Value, second: Value, *args: Value
) -> Result:
    function, leading = _callee(first, second)
    return Call(function, [*leading, *args], arg[1])


@hidden_frames.calls_unseen("function")
def _call_with_stars(function: Any, args: Any, keywords: Any) -> Any:
    return function(*args, **keywords)


@_handles(Opcode.CALL_STAR)
def _call_star(p: Path, _: None, first: Value, second: Value, args: Value, named: Value) -> Result:
    function, args = resolve(p, _callee(first, second)[0]), resolve(p, args)
    named = p.virtual(Form.DICT, (dict,), {}) if named is NULL else named
    items, table = sequences.known_items(p, args), p.state.thing(named, Form.DICT)
    if items is not None and table is not None:
        return Call(function, [*items, *table.items], tuple(map(str, table.fields)))
    if iteration.is_unallocated(p, args) and table is not None:
        return _calling(protocols.call_with_drawn, function, args, named)
    if not calls.is_blind(p, function):
        raise p.give_up("a call with * or ** of a function that may look at its caller's variables")
    if type(function) is Const and function.value is zip:
        flows.transpose(p, p.shape("result"), boxing.real(p, args))
    return calls.by_python(p, _calling(_call_with_stars, function, args, named))


@_handles(Opcode.MAKE_FUNCTION)
def _make_function(p: Path, names: tuple[str, ...], *operands: Value) -> Result:
    *parts, code = operands
    assert type(code) is Const
    fields = {f"__{name}__": part for name, part in zip(names, parts, strict=True)}
    return p.virtual(Form.FUNCTION, (code.value, p.frame.globals), fields)


@_handles(Opcode.SET_FUNCTION_PART)
def _set_function_part(p: Path, name: str, part: Value, function: Value) -> Result:
    if p.state.thing(function) is None:
        raise p.give_up("defining this function")
    p.set_field(function, f"__{name}__", part)
    return function


# Control


@_handles(Opcode.JUMP_IF_TRUE, Opcode.JUMP_IF_FALSE)
def _branch(p: Path, target: int, condition: Value) -> Result:
    found = p.state.latest(condition)
    if not (type(found) is Const and type(found.value) is bool) and not (
        type(found) is Num and found.reg.elem == "i1"
    ):
        return _calling(operator.truth, condition)
    p.frame.stack.pop()
    places = [p.frame.index + 1, target]
    if_false, if_true = (
        places if p.frame.instruction.opcode is Opcode.JUMP_IF_TRUE else reversed(places)
    )
    known = found.value if isinstance(found, Const) else found.reg.constant
    if known is not None or isinstance(found, Const):
        return _moved(p, if_true if known else if_false)
    p.fn.branch(found.reg, yes := p.fn.label(), no := p.fn.label())
    _go_to(p.branch_off(no), if_false)
    p.fn.begin(yes)
    return _moved(p, if_true)


@_handles(Opcode.FOR_ITER)
def _for_iter(p: Path, _: int) -> Result:
    iterator = p.state.latest(p.frame.stack[-1])
    if (thing := p.state.thing(iterator, Form.GENERATOR)) is None:
        iterator = resolve(p, iterator)
        found = calls.own_step(p, iterator) or iteration.step(p, iterator)
        assert found is not None
        return found
    code, namespace, index = thing.static
    if index is Phase.RUNNING:
        raise p.exit("a generator is already running")
    if index is Phase.FINISHED:
        return END
    names = {name: x for name, x in thing.fields.items() if isinstance(name, str)}
    stack = [thing.fields[k] for k in range(len(thing.fields) - len(names))]
    if cfg.analyse(code).instructions[index].opcode is Opcode.YIELD:
        index, stack = index + 1, [*stack, NONE]
    _set_phase(p, iterator, Phase.RUNNING, {})
    return calls.push(
        p,
        Frame(code, namespace, cfg.analyse(code), thing.site, index, names, stack, iterator, True),
    )


def _set_phase(
    p: Path, generator: Value | None, phase: Phase | int, fields: dict[Any, Value]
) -> None:
    if generator is not None and type(generator) is Virtual and (thing := p.state.thing(generator)):
        p.state.heap[generator] = Thing(thing.form, (*thing.static[:2], phase), fields, thing.site)


def _come_back(p: Path, result: Value) -> Entered:
    p.is_split |= p.state.frames.pop().rejoins
    _finish(p, result, has_operands=False)
    return Entered()


@_handles(Opcode.YIELD)
def _yield(p: Path, _: None, item: Value) -> Result:
    frame = p.frame
    names = merging.without_dead(p, frame.locals, frame.flow.live(frame.index))
    p.unit.has_cleanups |= frame.instruction.protected
    _set_phase(p, frame.owner, frame.index, names | dict(enumerate(frame.stack[:-1])))
    return _come_back(p, item)


@_handles(Opcode.RAISE)
def _raise(p: Path, count: int, *operands: Value) -> Result:
    if count != 1:
        raise p.exit(catching.AN_EXCEPTION)
    if catching.ends_loop(p, operands[0]):
        return _come_back(p, END)
    return _moved(p, catching.throw(p, operands[0]))


@_handles(Opcode.RETURN)
def _return(p: Path, _: None, result: Value) -> Result:
    frame = p.frame
    p.release_in_order(frame)
    if len(p.state.frames) == 1:
        raise routines.return_from(p, result)
    if frame.owner is None:
        return _come_back(p, result)
    is_none = type(found := p.state.latest(result)) is Const and found.value is None
    if not frame.is_generator:
        if not is_none:
            raise p.exit("__init__ returns a value")
        return _come_back(p, frame.owner)
    if not is_none:  # It would be the value of the StopIteration.
        p.unit.escaped.add(frame.site)
    _set_phase(p, frame.owner, Phase.FINISHED, {})
    return _come_back(p, END)
