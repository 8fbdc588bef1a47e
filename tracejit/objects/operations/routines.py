"""Calls that are not inlined, as those of a recursive function cannot be.

A routine returns a word and an object. The object is `FINE` if the word is its unboxed result, and
null if it has raised. A routine that exits has CPython finish its own call, and returns the result.
"""

from __future__ import annotations

from collections.abc import Hashable
from types import FunctionType
from typing import Any

from tracejit.backend.builder import Reg
from tracejit.objects.core import boxing, exits, narrowing
from tracejit.objects.core.exits import Checkpoint, Stub
from tracejit.objects.core.path import Ended, Path
from tracejit.objects.core.unit import Routine, Writer
from tracejit.objects.model import kinds
from tracejit.objects.model.values import Const, Num, Ref, Value
from tracejit.objects.native import access, leaving
from tracejit.objects.native.access import Context, Memory, read
from tracejit.objects.native.arithmetic import ordered
from tracejit.objects.operations import generic
from tracejit.objects.operations.functions import Callee

RETURNS = "{i64, ptr}"
#: CPython gets the last frames before the recursion limit, and so is the one to raise.
_SPARE_FRAMES = 60
#: A function with more variants gets all its arguments as objects.
_MOST_VARIANTS = 3
#: What is blamed when a NaN would be passed or returned without its box.
_NANS = "NaNs"


def give_back(fn: Writer, outcome: Reg, word: Reg | None = None) -> None:
    pair = fn.value(f"insertvalue {RETURNS} {{i64 0, ptr null}}, {outcome}, 1", RETURNS)
    fn.ret(pair if word is None else fn.value(f"insertvalue {pair}, {word}, 0", RETURNS))


def poll(p: Path, *in_use: Value) -> None:
    """Now and then, let signal handlers and other threads run."""
    fn = p.fn
    with fn.when(fn.icmp("slt", p.tick(1), 0), rare=True):
        point = p.point or Checkpoint(p.state.copy())
        stub, cause = Stub(point, list(p.state.owned.values()), ""), p.cause("it was interrupted")
        stub.in_use = list(p.state.refs(*in_use).values())
        is_last = p.stretch.routine.is_root
        found = exits.leave(p.unit, fn, "py_poll", stub, p.word(cause), access.null(fn), is_last)
        with fn.when(fn.icmp("ne", found, fn.symbol(leaving.FINE))):
            give_back(fn, found)
    p.state.values_of = {}


def _passed_as(p: Path, value: Value) -> Any:
    """An entry of `Routine.parameters` for this argument."""
    if type(value) is Const and (kinds.is_named(value.value) or type(value.value) is FunctionType):
        return value
    number = narrowing.as_number(p, value)
    is_narrow = number is not None and number.bits <= kinds.NARROW
    return number.kind if number and is_narrow and _goes_unboxed(p, number.kind) else None


def _goes_unboxed(p: Path, kind: kinds.Kind) -> bool:
    """Whether a number of this kind may pass between routines in a register."""
    return kind in kinds.REGISTERS and not (kind in kinds.FLOATS and _NANS in p.knowledge.failures)


def _require_no_nan(p: Path, number: Num) -> None:
    if number.kind in kinds.FLOATS:
        p.require(ordered("ord", number.reg, number.reg), "a NaN has to keep its identity", _NANS)


def _routine(p: Path, callee: Callee, variables: dict[str, Value]) -> Routine:
    unit, head = p.unit, (p.knowledge.identify(callee.code), id(callee.globals))
    parameters: dict[Hashable, Any] = {
        name: _passed_as(p, x) for name, x in sorted(variables.items())
    }
    for attempt in (parameters, dict.fromkeys(parameters)):
        key = head, tuple(id(x.value) if type(x) is Const else x for x in attempt.values())
        if key in unit.routines:
            return unit.routines[key]
        if sum(other[0] == head for other in unit.routines) < _MOST_VARIANTS:
            break
    name, shape = f"routine{len(unit.routines)}", p.knowledge.shape(key)
    routine = unit.routines[key] = Routine(name, callee.code, callee.globals, attempt, shape)
    results = shape.part("result").predicted()
    routine.result = results[0] if len(results) == 1 and _goes_unboxed(p, results[0]) else None
    routine.depth = p.step.depth + 2 * bool(p.knowledge.failures.get(("routine", head[0])))
    unit.waiting.append(routine)
    return routine


def _require_room(p: Path, frames: int) -> Reg:
    """The address of the thread's count of frames, which is lowered by so many."""
    fn = p.fn
    counter = read(fn.context, Context.FRAMES_LEFT, "ptr", Memory.CONTEXT)
    left = fn.load(counter, "i32") - frames
    limit = read(fn.context, Context.STACK_LIMIT, "ptr", Memory.CONTEXT)
    has_room = fn.icmp("sgt", left, _SPARE_FRAMES) & fn.icmp("ugt", fn.buffer(0), limit)
    p.insist(has_room, "the recursion is very deep")
    fn.store(left, counter)
    return counter


def call(p: Path, callee: Callee, variables: dict[str, Value]) -> Value:
    fn, variables = p.fn, {name: p.state.latest(x) for name, x in variables.items()}
    routine = _routine(p, callee, variables)
    for name, passed_as in routine.parameters.items():
        if type(passed_as) is kinds.Kind and (
            number := narrowing.as_number(p, variables[str(name)])
        ):
            _require_no_nan(p, number)
    poll(p, *variables.values())
    counter = _require_room(p, frames := sum(not x.is_ours for x in p.state.frames))
    regs, refs = [], []
    for name, passed_as in routine.parameters.items():
        value = variables[str(name)]
        if passed_as is None:
            refs.append(ref := boxing.real(p, value))
            boxing.admit(routine.shape.part(name), ref)
            regs.append(ref.reg)
        elif (number := narrowing.as_number(p, value)) is not None:
            regs.append(number.reg)
    p.note_python_code()
    p.before_other_code(*refs, is_dirty=False)
    pair = fn.value(
        f'call {RETURNS} @"{routine.name}"({", ".join(map(str, [fn.context, *regs]))})', RETURNS
    )
    fn.store(fn.load(counter, "i32") + frames, counter)
    outcome, shape = fn.value(f"extractvalue {pair}, 1", "ptr"), routine.shape.part("result")
    if routine.result is None:
        return generic.result_of(p, outcome, shape, exits.UNWINDING)
    fn.branch(
        fn.icmp("ne", outcome, fn.symbol(leaving.FINE)),
        boxed := fn.label(),
        fine := fn.label(),
        rare=True,
    )
    fn.begin(fine)
    p.is_split = True
    word = boxing.from_word(fn.value(f"extractvalue {pair}, 0", "i64"), routine.result)
    p.branch_off(onward := fn.label()).outcome = Num(routine.result, word)
    fn.jump(onward)
    fn.begin(boxed)
    found = generic.result_of(p, outcome, shape, exits.UNWINDING)
    return Num(found.kind, found.reg) if type(found) is Num else found


def return_from(p: Path, value: Value) -> Ended:
    """Return from the routine itself, releasing all that it owns."""
    fn, routine, word = p.fn, p.stretch.routine, None
    shape = routine.shape.part("result")
    if routine.result is not None:
        value = narrowing.resolve(p, value)
    number = narrowing.as_number(p, value)
    if number is not None and number.kind is routine.result and number.bits <= kinds.NARROW:
        _require_no_nan(p, number)
        outcome, word = fn.symbol(leaving.FINE), boxing.to_word(number)
    else:
        outcome = boxing.give(p, value, shape)
    p.note_dropped(())
    for ref in p.state.owned.values():
        access.decref(ref.reg, fn.context)
    give_back(fn, outcome, word)
    return Ended()


def parameter(routine: Routine, name: Hashable, reg: Reg) -> Value:
    if (kind := routine.parameters[name]) is not None:
        return Num(kind, reg)
    return Ref(reg, routine.shape.part(name), is_pinned=True)
