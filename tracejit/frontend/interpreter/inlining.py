"""Tracing a call of a Python function in place.

    def norm(v): return np.sqrt((v * v).sum())
    def f(a): return a / norm(a)                 # one trace, in which no call remains

`call` binds the arguments, pushes a `Frame` and walks it. With no call left, the callee's loops
fuse with the caller's, and small objects that pass between the two never have to be created.
A snapshot records every frame, so an exit in the callee still resumes both in CPython.

A generator is inlined inside out: its consumer becomes a function, which each `yield` calls.
Recursion is unrolled while guards can tell its depth. A large helper that is called from many
places is compiled separately, because its copies would take too long to compile.
"""

from __future__ import annotations

import inspect
import operator
import types
from collections.abc import Mapping, Sequence
from typing import Any

from tracejit import tuning
from tracejit.frontend.bytecode import cfg, dormant, original
from tracejit.frontend.effects import callers, lifetimes, opaque, reify
from tracejit.frontend.guards import adopting, outside
from tracejit.frontend.interpreter.walker import Walker
from tracejit.frontend.model import polyfills, snapshots
from tracejit.frontend.model.examples import example_for
from tracejit.frontend.model.iterators import Suspended
from tracejit.frontend.model.state import Frame, Restart, Tracer
from tracejit.frontend.model.symbolic import Closure, Fields, Marker, Ref, Sym, parts
from tracejit.frontend.objects import container_reads, containers
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import ANYTHING
from tracejit.ir.values import Object, Value
from tracejit.ops.recorder import LimitReached, OverBudget
from tracejit.ops.table import is_composite_module
from tracejit.reasons import ProgramRaises, Reason, Unsupported

MAX_DEPTH = 64
_MAX_RECURSIVE_CALLS = 256
#: A helper is compiled separately once its nodes, its calls and its copies' nodes all reach these.
_LARGE_HELPER, _MANY_CALLS, _MAX_COPIED = 30, 16, 2_000
#: Higher in a loop, because a separate call would keep that loop from being native.
_MAX_COPIED_IN_LOOP = 8_000
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE


def _module(function: Sym) -> str:
    if type(function) is Closure:
        return str(function.globals.get("__name__", ""))
    return function.__module__ or "" if type(function) is types.FunctionType else ""


def is_trusted(function: Sym) -> bool:
    """Whether `function` is a polyfill or a composite, which nobody patches, so needs no guards."""
    module = _module(function)
    return module == polyfills.__name__ or is_composite_module(module)


def _function_attribute(t: Tracer, function: Sym, name: str) -> Sym:
    """`__code__`, `__defaults__` or `__kwdefaults__`, all of which can be replaced."""
    if type(function) is Closure:
        part: Sym = getattr(function, name.strip("_"))
        return part
    if is_trusted(function):
        value = getattr(function, name)
        return t.new(dict, Fields.of(value)) if type(value) is dict else value
    text = f"{outside.label(function)}.{name}"
    find: Any = dormant.lasting_code if name == "__code__" else operator.attrgetter(name)
    return outside.read(t, function, py.GetAttr(name), find=find, name=text)


def _scope(t: Tracer, function: Sym, code: types.CodeType) -> tuple[dict[str, Any], Sequence[Sym]]:
    """The globals and the cells."""
    if type(function) is Closure:
        return function.globals, function.closure or ()
    example = outside.example(function)
    if is_trusted(function):
        return example.__globals__, example.__closure__ or ()
    if type(function) is Value:
        has_globals = py.IS.of(py.GetAttr("__globals__"))
        outside.test(t, function, has_globals, example.__globals__, changed_by=())
    guard = outside.guard_for(t, function)
    cells = guard.cache.setdefault((id(example), function, "cells"), [])
    for k in range(len(cells), len(code.co_freevars)):
        cells.append(adopting.step(guard, py.GetClosureCell(k), function))
        cells[-1].type = Object(types.CellType)
        if example.__code__ is code:  # A branch may have merged it with another function.
            cells[-1].example = example.__closure__[k]
    return example.__globals__, cells


def _bind(
    t: Tracer, function: Sym, code: types.CodeType, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> dict[str, Sym]:
    """The callee's parameters, by name."""

    def mismatch() -> Exception:
        if is_trusted(function):
            return Unsupported(Reason.NUMPY, "a call with these arguments")
        return ProgramRaises(f"the arguments do not fit {code.co_name}()")

    count, names = code.co_argcount, code.co_varnames
    named = names[code.co_posonlyargcount : count + code.co_kwonlyargcount]
    starred = iter(names[count + code.co_kwonlyargcount :])
    bound = dict(zip(names[:count], args, strict=False))
    extra = {name: value for name, value in kwargs.items() if name not in named}
    if code.co_flags & inspect.CO_VARARGS:
        bound[next(starred)] = tuple(args[count:])
    elif len(args) > count:
        raise mismatch()
    if any(name in bound and name in named for name in kwargs):
        raise mismatch()
    bound.update({name: value for name, value in kwargs.items() if name in named})
    for position, name in enumerate(names[: count + code.co_kwonlyargcount]):
        if name in bound:
            continue
        if position < count:
            defaults: Any = _function_attribute(t, function, "__defaults__")
            if defaults is None or position < count - len(defaults):
                raise mismatch()
        else:
            defaults = _function_attribute(t, function, "__kwdefaults__")
            if defaults is None or not containers.contains_key(t, defaults, name):
                raise mismatch()
        bound[name] = container_reads.getitem(
            t, defaults, position - count if position < count else name
        )
    if code.co_flags & inspect.CO_VARKEYWORDS:
        bound[next(starred)] = containers.new_dict(t, extra)
    elif extra:
        raise mismatch()
    return bound


def _check_recursion(t: Tracer, code: types.CodeType) -> None:
    """Allow recursion only while no branch on data lies between one call and the next."""
    earlier = [frame for frame in t.frames if frame.code is code]
    if len(earlier) < 2:
        return
    if code not in t.profile.recursive:
        t.profile.recursive.add(code)
        raise Restart
    if t.branches > earlier[-2].branches:
        raise Unsupported(Reason.RECURSION, code.co_name)


def _check_size(t: Tracer, code: types.CodeType, nodes: int, result: Sym) -> None:
    """Restart, with the helper compiled separately, once its copies have too many nodes."""
    copies = t.inlined.setdefault(code, {})
    copies[t.site] = nodes
    if code in t.profile.recursive:
        if len(copies) > _MAX_RECURSIVE_CALLS:
            raise LimitReached(Reason.LIMIT, f"{_MAX_RECURSIVE_CALLS} recursive calls")
    elif (
        t.profile.wrap is not None
        and nodes >= _LARGE_HELPER
        and len(copies) >= _MANY_CALLS
        and sum(copies.values()) > (_MAX_COPIED_IN_LOOP if t.avoids_python else _MAX_COPIED)
    ):
        t.profile.separate[code] = example_for(result)
        raise Restart


def _call_separately(
    t: Tracer, code: types.CodeType, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Sym:
    """Call `args[0]` through a jitted function of its own, which holds none of its cells."""
    profile = t.profile
    return opaque.effect_call(
        t, profile.wrapper(code), args, kwargs, [ANYTHING], profile.separate[code]
    )


def call(
    t: Tracer, function: Sym, args: Sequence[Sym], kwargs: Mapping[str, Sym], consumer: Sym = None
) -> Sym:
    """Inline a call. A generator's body runs only if it is given a `consumer` for its items."""
    code, trusted = _function_attribute(t, function, "__code__"), is_trusted(function)
    if type(code) is not types.CodeType:
        raise Unsupported(Reason.CONSTRUCT, "a function that varies")
    hooked, code = code, original(code)
    if code.co_flags & _ASYNC:
        raise Unsupported(Reason.GENERATOR)
    if code.co_flags & inspect.CO_GENERATOR and consumer is None:
        if t.site in t.profile.real:
            raise Unsupported(Reason.LAZY_GENERATOR)
        _bind(t, function, code, args, kwargs)  # Wrong arguments raise now, not when it starts.
        return t.new(types.GeneratorType, Suspended(function, tuple(args), Fields.of(kwargs)))
    if not trusted and code in t.profile.separate:
        return _call_separately(t, code, [function, *args], kwargs)
    if id(code) not in t.profile.decoded:  # This is paid ahead, as decoding cannot stop halfway.
        t.profile.decoded.add(id(code))
        if (work := len(code.co_code) * tuning.DECODED_BYTE) > t.profile.allowance:
            raise OverBudget
        t.profile.spent += work
    graph = cfg.analyse(code)
    if graph.inspects_frame or not graph.reducible:
        raise Unsupported(
            Reason.INSPECTS_FRAME if graph.reducible else Reason.CONSTRUCT, "this control flow"
        )
    if not trusted:
        _check_recursion(t, code)
        if sum(not frame.trusted for frame in t.frames) >= MAX_DEPTH:
            raise LimitReached(Reason.LIMIT, f"{MAX_DEPTH} frames")
    variables = _bind(t, function, code, args, kwargs)
    namespace, cells = _scope(t, function, hooked)
    variables.update(zip(code.co_freevars, cells, strict=True))
    resumable = consumer is None and not is_composite_module(_module(function))
    resumable = resumable and (not t.frames or snapshots.can_continue(t))
    site = t.profile.frame_site(t.site, code)
    is_handed_over = any(place[0] == site for place in t.profile.handovers)
    state = code, namespace, variables.values()
    kept = () if trusted else callers.sight_of_the_rest(*state, is_handed_over).among(code)
    frame = Frame(
        code, graph, namespace, variables, site, t.where, trusted, resumable, t.branches, consumer
    )
    where, start = t.where, t.node_count
    t.frames.append(frame)
    t.outermost = t.frames[0]
    try:
        with t.mid_instruction(False), lifetimes.following(t, frame, kept):
            result = Walker(t).run()
    finally:
        t.frames.pop()
        t.where = where
    if not t.frames and not parts(result):
        result = reify.original(t, result)
    if not trusted and consumer is None:
        _check_size(t, code, t.node_count - start, result)
    return result


def consume(t: Tracer, generator: Ref, step: Sym) -> Sym:
    """Run a generator's body, passing each item to `step`. Gives True if `step` stopped it."""
    suspended, t.heap[generator] = t.heap[generator], Marker.TAKEN
    if type(suspended) is not Suspended or t.is_held(generator):
        raise t.realise(generator)
    try:
        return call(t, suspended.function, suspended.args, suspended.keywords.as_dict(), step)
    except LimitReached:
        raise
    except Unsupported:
        raise t.realise(generator) from None
