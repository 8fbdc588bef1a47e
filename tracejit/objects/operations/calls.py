"""Calls: to an intrinsic, a composite, a function that is inlined, a class, or else to CPython."""

from __future__ import annotations

import collections
import contextlib
import enum
import inspect
import operator
import os
import random
import types
import warnings
from typing import Any

from tracejit import declarations, origins
from tracejit.frontend import bytecode
from tracejit.frontend.bytecode import cfg
from tracejit.frontend.bytecode.instructions import stack_effect
from tracejit.frontend.classes import ABSENT, in_class
from tracejit.objects.composites.registry import COMPOSITES, Stepper, builtin
from tracejit.objects.core import narrowing
from tracejit.objects.core.narrowing import lifted, loaded
from tracejit.objects.core.path import Path
from tracejit.objects.core.unit import Restart
from tracejit.objects.model import kinds
from tracejit.objects.model.control import control_of
from tracejit.objects.model.values import (
    Call,
    Const,
    Form,
    Frame,
    Outcome,
    Ref,
    Value,
    is_composite,
)
from tracejit.objects.native import access, layout
from tracejit.objects.operations import catching, draws, functions, generic, routines, wrappers
from tracejit.objects.operations.functions import Callee
from tracejit.objects.operations.registry import try_intrinsics

_MOST_FRAMES, _MOST_COUNT = 48, 4
#: The instructions that may go on copies of one function. Those of a loop count twice.
_MOST_COPIED = 250
#: A function with fewer instructions is inlined even where it is part of a recursion.
_SHORTEST_ROUTINE = 30
#: The library's code that is inlined like the user's.
_INLINED_FILES = (random.uniform.__code__.co_filename,)
_MANAGING: Any = contextlib.contextmanager(lambda: iter([None]))
_MANAGER: Any = type(_MANAGING())
_INLINED = (
    _MANAGING.__code__,
    *(x.__code__ for x in (_MANAGER.__init__, _MANAGER.__enter__, _MANAGER.__exit__)),
    collections.Counter.__missing__.__code__,
    *(vars(enum.Enum)[name].fget.__code__ for name in ("name", "value")),
)
#: Libraries that never look at their caller's variables, which a stub does not have.
_NEVER_INSPECTING = ("scipy", "matplotlib", "tqdm")
_PEEKING = frozenset({"f_locals", "f_back", "_getframe", "currentframe", "stack"})
_WALKING = {
    "stacklevel",
    "stack_info",
    "print_stack",
    "format_stack",
    "extract_stack",
    "walk_stack",
}
_INSPECTING = (locals, vars, dir, eval, exec, breakpoint, super)
_IS_ABSTRACT = 1 << 20
_NEEDING_AN_OBJECT = (getattr, setattr, iter, len, operator.getitem, operator.setitem, operator.neg)
_NEEDING_NUMBERS = [
    *(operator.lt, operator.le, operator.gt, operator.ge),
    *(getattr(operator, i + x) for x in ("add", "sub", "mul", "truediv") for i in ("", "i")),
]


class Entered:
    """What a call gives when the path has gone on into the callee's frame."""


def push(p: Path, frame: Frame) -> Entered:
    caller = p.frame
    del caller.stack[len(caller.stack) - stack_effect(caller.instruction)[0] :]
    frame.rejoins = frame.rejoins or p.is_split or control_of(frame.code).returns > 1
    p.state.frames.append(frame)
    p.is_split, p.has_moved = False, True
    return Entered()


def _is_inlined(p: Path, callee: Callee) -> bool:
    code = callee.code
    if is_composite(code) or code in _INLINED or code.co_filename in _INLINED_FILES:
        return True
    is_async = code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR)
    is_users = p.unit.is_users(origins.file_of_code(code, callee.globals))
    return is_users and not is_async and control_of(code).is_supported


def _is_copied_enough(p: Path, code: types.CodeType, bound: dict[str, Value]) -> bool:
    """Whether a long function is to be compiled once more, for all its further calls."""
    sites = p.unit.inlined[id(code)]
    if is_composite(code) or p.site in sites:
        return False
    size = len(bytecode.decode(code)) * (2 if control_of(code).headers else 1)
    would_allocate = any(p.state.thing(x) is not None for x in bound.values())
    if len(sites) * size > _MOST_COPIED * (4 if would_allocate else 1):
        return True
    sites.add(p.site)
    return False


def _mark_cycle(p: Path, code: types.CodeType) -> None:
    """Have a recursive function compiled once, and likewise the long ones that lead back to it."""
    codes = [frame.code for frame in p.state.frames]
    for frame in p.state.frames[codes.index(code) :]:
        is_long = len(bytecode.decode(frame.code)) >= _SHORTEST_ROUTINE
        is_plain = not (frame.is_ours or frame.owner or frame.code.co_name.startswith("<"))
        if frame.code is code or (is_long and is_plain):
            p.knowledge.generalise(("routine", p.knowledge.identify(frame.code)))


def _enter(
    p: Path, callee: Callee, call: Call, owner: Value | None = None
) -> Value | Entered | None:
    code, frames = callee.code, p.state.frames
    is_generator = bool(code.co_flags & inspect.CO_GENERATOR)
    if not _is_inlined(p, callee) or len(frames) >= _MOST_FRAMES:
        return None
    is_library = is_composite(code) or code in _INLINED
    is_recursive = not is_library and any(frame.code is code for frame in frames)
    if is_generator and (is_recursive or p.site in p.unit.opaque):
        return None
    if (bound := functions.bind(p, callee, call.args, call.keywords)) is None:
        return None
    key = "routine", p.knowledge.identify(code)
    if is_recursive and not p.knowledge.failures.get(key):
        _mark_cycle(p, code)
        raise Restart
    if not is_generator and p.knowledge.failures.get(key):
        return routines.call(p, callee, bound) if owner is None else None
    if not is_generator and owner is None and _is_copied_enough(p, code, bound):
        return routines.call(p, callee, bound)
    functions.make_cells(p, code, bound)
    start = bytecode.listing(code).body
    if is_generator:
        return p.virtual(Form.GENERATOR, (code, callee.globals, start), bound)
    return push(p, Frame(code, callee.globals, cfg.analyse(code), p.site, start, bound, [], owner))


def own_step(p: Path, iterator: Value) -> Entered | None:
    """Go into the `__next__` of the user's own iterator, unless that has to be called."""
    kind = narrowing.kind_of(p, iterator)
    if kind is None or not kind.is_instance or issubclass(kind.cls, Stepper):
        return None
    callee = functions.callee_of(p, Const(p.in_class(kind.cls, "__next__")))
    if callee is None or not _ends_by_raising(callee.code) or not _is_inlined(p, callee):
        return None
    frames, code = p.state.frames, callee.code
    if len(frames) >= _MOST_FRAMES or any(frame.code is code for frame in frames):
        return None
    if (bound := functions.bind(p, callee, [iterator], ())) is None:
        return None
    functions.make_cells(p, code, bound)
    start = bytecode.listing(code).body
    return push(p, Frame(code, callee.globals, cfg.analyse(code), p.site, start, bound, []))


def _ends_by_raising(code: types.CodeType) -> bool:
    """Otherwise the StopIteration of something that it calls would be an exit for each loop."""
    return "StopIteration" in code.co_names and not code.co_flags & inspect.CO_GENERATOR


def _construct(p: Path, cls: type, call: Call) -> Outcome | Entered:
    if (
        cls.__flags__ & layout.IS_IMMUTABLE
        or p.in_class(type(cls), "__call__") is not type.__call__
    ):
        return None
    new, initialise = p.in_class(cls, "__new__"), p.in_class(cls, "__init__")
    if type(new) is staticmethod and initialise is object.__init__:
        return Call(Const(new.__func__), [Const(cls), *call.args], call.keywords)
    is_plain = new is object.__new__ and p.in_class(cls, "__del__") is ABSENT
    if (
        not is_plain
        or cls.__flags__ & _IS_ABSTRACT
        or (cls.__dictoffset__ and not layout.shared_keys(cls))
    ):
        return None
    instance = p.virtual(Form.INSTANCE, (cls,), {})
    if initialise is object.__init__:
        return None if call.args else instance
    callee = functions.callee_of(p, Const(initialise))
    if callee is None or callee.code.co_flags & inspect.CO_GENERATOR:
        return None
    return _enter(p, callee, Call(call.function, [instance, *call.args], call.keywords), instance)


def _accepts(p: Path, stepper: type[Stepper], call: Call) -> bool:
    if p.site in p.unit.opaque:
        return False
    args = [narrowing.resolve(p, x) for x in call.args]
    callee = functions.callee_of(p, Const(stepper.__init__))
    bound = callee and functions.bind(p, callee, [call.function, *args], call.keywords)
    if not bound:
        return False
    counts = [bound[name] for name in stepper.counts]
    if not all(
        type(x) is Const and type(x.value) is int and 0 < x.value <= _MOST_COUNT for x in counts
    ):
        return False
    classes, given = [narrowing.class_of(p, x) for x in args], len(args) - len(call.keywords)
    named = dict(zip(call.keywords, classes[given:], strict=True))
    return stepper.accepts(*classes[:given], **named)


def _unwrapped(p: Path, call: Call) -> Call | None:
    """The call of the function inside a method, or behind a jitted function."""
    callee, args = call.function, call.args
    if (thing := p.state.thing(callee, Form.METHOD)) is not None:
        p.is_split |= thing.static[1]
        return Call(Const(thing.static[0]), [thing.fields["self"], *args], call.keywords)
    if type(callee) is Ref and narrowing.class_of(p, callee) is types.MethodType:
        function, receiver = (
            loaded(p, access.held(access.at(callee.reg, offset)), callee.shape.part(name))
            for offset, name in (
                (layout.METHOD_FUNCTION, "__func__"),
                (layout.METHOD_SELF, "__self__"),
            )
        )
        is_known = narrowing.kind_of(p, function) is not None
        return Call(function, [receiver, *args], call.keywords) if is_known else None
    found = callee.value if type(callee) is Const else None
    if type(found) is types.MethodType:
        return Call(lifted(p, found.__func__), [lifted(p, found.__self__), *args], call.keywords)
    if type(found) is types.BuiltinMethodType and not kinds.is_named(found):
        method = in_class(type(found.__self__), found.__name__)
        if type(method) is types.MethodDescriptorType and method.__get__(found.__self__) == found:
            return Call(Const(method), [lifted(p, found.__self__), *args], call.keywords)
    if type(found) is types.FunctionType and declarations.is_forwarding(found.__code__):
        plain = vars(found)["__wrapped__"]
        for name in ("__defaults__", "__kwdefaults__") if type(plain) is types.FunctionType else ():
            twins = (
                access.held(access.at(p.constant(x), layout.FUNCTION[name])) for x in (found, plain)
            )
            p.expect(p.fn.icmp("eq", *twins), "a function's defaults have been assigned")
        return Call(lifted(p, plain), args, call.keywords)
    kind = narrowing.kind_of(p, callee)
    if (
        kind is not None
        and kind.is_instance
        and type(method := p.in_class(kind.cls, "__call__")) is types.FunctionType
    ):
        return Call(Const(method), [callee, *args], call.keywords)
    return None


def require_no_inspection(p: Path, callee: Value) -> None:
    """Give up at a callee that may read its caller's variables, which a stub does not have."""
    if not _ignores_its_caller(p, callee):
        p.step.inspects_frame = True
        name = generic.describe(callee.value if type(callee) is Const else None)
        raise p.give_up(f"{name}, which may read its caller's variables,")


def _ignores_its_caller(p: Path, callee: Value) -> bool:
    if (function := functions.callee_of(p, callee)) is not None:
        package = origins.package_of(origins.file_of_code(function.code, function.globals))
        if package == origins.USER:
            return _PEEKING.isdisjoint(function.code.co_names)
        return package == origins.PLATFORM or os.path.basename(package) in _NEVER_INSPECTING
    if type(callee) is Const:
        return not any(callee.value is x for x in _INSPECTING)
    if type(callee) is Ref and callee.kind is None:
        is_builtin = p.fn.icmp(
            "eq", access.class_of(callee.reg), p.constant(types.BuiltinMethodType)
        )
        p.predict(is_builtin, callee.reg, callee.shape)
    return True


def _looks_up_the_stack(p: Path, call: Call) -> bool:
    """Whether it wants more than the innermost frame. A routine's callers have no frames."""
    function = call.function.value if type(call.function) is Const else None
    if function is warnings.warn and len(call.args) - len(call.keywords) > 2:
        return True
    names = {*call.keywords, *p.users_frame.code.co_names}
    return not names.isdisjoint(_PEEKING - {"stack"} | _WALKING) or function is inspect.stack


def by_python(p: Path, call: Call) -> Value:
    require_no_inspection(p, call.function)
    if not p.stretch.routine.is_root and _looks_up_the_stack(p, call):
        p.step.inspects_frame = True
        raise p.give_up("a look at the frames of a function's callers")
    args = [p.state.latest(x) for x in call.args]
    return generic.call(p, call.function, args, call.keywords)


def _attempt(p: Path, call: Call) -> Outcome | Entered:
    """The result, or a call that comes nearer to it. None if CPython has to make this one."""
    if (nearer := _unwrapped(p, call)) is not None:
        return nearer
    function = call.function.value if type(call.function) is Const else None
    if (outcome := try_intrinsics(p, function, call.args, call.keywords)) is not None:
        return outcome
    if (outcome := wrappers.through(p, call) or draws.through(p, call)) is not None:
        return outcome
    replacement = COMPOSITES.get(id(function))
    if type(replacement) is type:
        return _construct(p, replacement, call) if _accepts(p, replacement, call) else None
    if replacement is None and issubclass(type(function), type):
        cls: Any = function
        return catching.new_exception(p, cls, call) or _construct(p, cls, call)
    callee = functions.callee_of(p, Const(replacement) if replacement else call.function)
    return _enter(p, callee, call) if callee else None


def _fails_on_none(p: Path, call: Call) -> bool:
    """Whether this is an error, on a path that most likely never runs."""
    function = call.function.value if type(call.function) is Const else None
    classes = [narrowing.class_of(p, x) for x in call.args]
    if any(function is x for x in _NEEDING_AN_OBJECT):
        name = call.args[1] if function is getattr else None
        return classes[:1] == [types.NoneType] and not (
            type(name) is Const and hasattr(None, str(name.value))
        )
    is_arithmetic = any(function is x for x in _NEEDING_NUMBERS)
    return (
        is_arithmetic and types.NoneType in classes and set(classes) <= {types.NoneType, int, float}
    )


def _call_builtin(p: Path, call: Call) -> Value:
    """`builtin(function, *args)` in a composite, which must not lead to a composite again."""
    function, *args = (narrowing.resolve(p, x) for x in call.args)
    if type(function) is Const and not call.keywords:
        found = try_intrinsics(p, function.value, args)
        if found is not None and not isinstance(found, Call):
            return found
    return by_python(p, Call(function, args, call.keywords))


def _leave_to_python(p: Path, call: Call) -> Value:
    if _fails_on_none(p, call):
        raise p.exit("an operand is None")
    for value in map(p.state.latest, call.args):  # Their kinds may tell what the result's will be.
        if type(value) is Ref and len(value.shape.predicted()) == 1 and value.kind is None:
            narrowing.resolve(p, value)
    return by_python(p, call)


def call(p: Path, call: Call) -> Value | Entered:
    """Make a call. Each attempt at it may give another in its place."""
    while True:
        call = Call(narrowing.resolve(p, call.function), call.args, call.keywords)
        if type(call.function) is Const and call.function.value is builtin and p.frame.is_ours:
            return _call_builtin(p, call)
        if (outcome := _attempt(p, call)) is None:
            return _leave_to_python(p, call)
        if not isinstance(outcome, Call):
            return outcome
        call = outcome
