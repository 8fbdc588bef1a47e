"""Instructions that branch, loop, yield, raise and return."""

from __future__ import annotations

import operator
from typing import Any

from tracejit.frontend.bytecode import cfg
from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.objects.core import merging
from tracejit.objects.core.exits import AN_EXCEPTION
from tracejit.objects.core.narrowing import resolve
from tracejit.objects.core.path import Path
from tracejit.objects.interpreter.dispatch import Result, calling, finish, go_to, handles, moved
from tracejit.objects.model.values import (
    NONE,
    Const,
    Form,
    Frame,
    Num,
    Phase,
    Thing,
    Value,
    Virtual,
    is_none,
)
from tracejit.objects.operations import calls, catching, iteration, routines
from tracejit.objects.operations.calls import Entered
from tracejit.objects.operations.iteration import END


@handles(Opcode.JUMP_IF_TRUE, Opcode.JUMP_IF_FALSE)
def _branch(p: Path, target: int, condition: Value) -> Result:
    found = p.state.latest(condition)
    if not (type(found) is Const and type(found.value) is bool) and not (
        type(found) is Num and found.reg.elem == "i1"
    ):
        return calling(operator.truth, condition)
    p.frame.stack.pop()
    places = [p.frame.index + 1, target]
    if_false, if_true = (
        places if p.frame.instruction.opcode is Opcode.JUMP_IF_TRUE else reversed(places)
    )
    known = found.value if isinstance(found, Const) else found.reg.constant
    if known is not None or isinstance(found, Const):
        return moved(p, if_true if known else if_false)
    p.fn.branch(found.reg, yes := p.fn.label(), no := p.fn.label())
    go_to(p.branch_off(no), if_false)
    p.fn.begin(yes)
    return moved(p, if_true)


@handles(Opcode.FOR_ITER)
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
    finish(p, result, has_operands=False)
    return Entered()


@handles(Opcode.YIELD)
def _yield(p: Path, _: None, item: Value) -> Result:
    frame = p.frame
    names = merging.without_dead(p, frame.locals, frame.flow.live(frame.index))
    p.unit.has_cleanups |= frame.instruction.protected
    _set_phase(p, frame.owner, frame.index, names | dict(enumerate(frame.stack[:-1])))
    return _come_back(p, item)


@handles(Opcode.RAISE)
def _raise(p: Path, count: int, *operands: Value) -> Result:
    if count != 1:
        raise p.exit(AN_EXCEPTION)
    if catching.ends_loop(p, operands[0]):
        return _come_back(p, END)
    return moved(p, catching.throw(p, operands[0]))


@handles(Opcode.RETURN)
def _return(p: Path, _: None, result: Value) -> Result:
    frame = p.frame
    p.release_in_order(frame)
    if len(p.state.frames) == 1:
        raise routines.return_from(p, result)
    if frame.owner is None:
        return _come_back(p, result)
    has_value = not is_none(p.state.latest(result))
    if not frame.is_generator:
        if has_value:
            raise p.exit("__init__ returns a value")
        return _come_back(p, frame.owner)
    if has_value:  # It would be the value of the StopIteration.
        p.unit.escaped.add(frame.site)
    _set_phase(p, frame.owner, Phase.FINISHED, {})
    return _come_back(p, END)
