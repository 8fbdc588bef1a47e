"""From samples to the user's lines: how each ran, and why if it was not compiled.

CPython lets go of the GIL only at calls and at the end of an iteration, so no sample can fall on
other statements. Their time shows at the next call, or else is given to their loop's first line.
"""

from __future__ import annotations

import collections
import dis
import functools
import inspect
from typing import NamedTuple

from tracejit import origins
from tracejit.ir.nodes import Location, Node, walk
from tracejit.ir.ops import Op
from tracejit.ops.lowerings import COMPOSITES, PRIMITIVES
from tracejit.profiler import advice, source
from tracejit.profiler.advice import Gains
from tracejit.profiler.sampler import Code, Kind, Sampler, Stack, Times
from tracejit.report import causes
from tracejit.report.places import callers_of
from tracejit.report.profile import Activity, Profile, Row
from tracejit.runtime import driver_frames, hooks
from tracejit.runtime.outcomes import Outcomes

#: A line is waiting if it used the CPU for under this share of its time.
_WAITING = 0.05
_UNDECORATED = "not under tracejit.jit"
_ENTRY = "tracejit.runtime.jitted"
_NOT_CALLABLE_ALONE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class _Place(NamedTuple):
    """What the samples of one row have in common."""

    file: str
    line: int
    function: str
    activity: Activity
    #: The lines that share the time with it.
    span: tuple[int, int] | None = None
    #: The package that it called.
    library: str = ""


def profile_of(sampler: Sampler, outcomes: Outcomes) -> Profile:
    groups: dict[_Place, dict[Stack, Times]] = collections.defaultdict(dict)
    for stack, times in sampler.stacks.items():
        if stack is not None:
            groups[_place_of(stack)][stack] = times
    gains = Gains()
    rows = [_row(place, stacks, outcomes, gains) for place, stacks in groups.items()]
    rows.sort(key=lambda row: -row.seconds)
    seconds = sum(times.seconds for times in sampler.stacks.values())
    change = advice.best_change(gains, rows, seconds, outcomes)
    return Profile(seconds, sampler.samples, tuple(rows), change)


def _row(place: _Place, stacks: dict[Stack, Times], outcomes: Outcomes, gains: Gains) -> Row:
    activity, why = place.activity, ""
    seconds = sum(times.seconds for times in stacks.values())
    is_idle = sum(times.cpu_seconds for times in stacks.values()) < _WAITING * seconds
    if activity in (Activity.PYTHON, Activity.LIBRARY) and is_idle and place.library != "import":
        activity = Activity.WAITING
    elif activity in (Activity.PYTHON, Activity.LIBRARY, Activity.DISPATCH):
        reasons: dict[str, float] = collections.defaultdict(float)
        for stack, times in stacks.items():
            reasons[_judge(place, stack, times.seconds, outcomes, gains)] += times.seconds
        why = max(reasons, key=reasons.__getitem__)
    first, last = place.span or (place.line, place.line)
    text = source.text_of(place.file, place.line)
    return Row(
        place.file, place.line, first, last, place.function, text, seconds, activity,
        place.library, why,
    )  # fmt: skip


def _judge(place: _Place, stack: Stack, seconds: float, outcomes: Outcomes, gains: Gains) -> str:
    """Say why a stack did not run compiled, and credit the change that would alter that."""
    if place.library == "import":
        return ""
    if place.activity is Activity.DISPATCH and stack.callee and stack.callee.module != _ENTRY:
        return "testing guards, leaving or entering compiled code, or watching for hot loops"
    places = [_location(code, offset) for code, offset in stack.frames]
    loops = [source.context_of(x.file, x.line).loops for x in places]
    is_compilable = place.activity is not Activity.LIBRARY or _is_lowered(stack.callee)
    own = list(zip(places, loops, strict=True))[: stack.unbroken]
    outcome = outcomes.of([(x, [loop.first for loop in around]) for x, around in own])
    if outcome is not None:
        if outcome.note is not None:
            gains.by_note[outcome.note] += seconds
        return outcome.why if is_compilable or outcome.note else ""
    if not is_compilable:
        return ""
    is_recursion = bool(stack.frames[1:]) and stack.frames[0][0] is stack.frames[1][0]
    if (
        is_recursion
        or any(loops[: stack.unbroken])
        or (place.activity is not Activity.DISPATCH and _is_array_work(place, stack))
    ):
        gains.without_decorator(_decoratable(stack, places), seconds)
    if place.activity is Activity.DISPATCH:
        return f"the loop that makes these calls is {_UNDECORATED}" * any(loops)
    return "in no loop or function that was found hot" if outcomes.has_auto else _UNDECORATED


def _decoratable(stack: Stack, places: list[Location]) -> list[Location]:
    """The functions on whose loops a decorator would act, innermost first."""
    found: list[Location] = []
    innermost: list[Location] = []
    for (code, _), where in zip(stack.frames[: stack.unbroken], places, strict=False):
        function, loops = source.context_of(where.file, where.line)
        is_generator = code.code.co_flags & _NOT_CALLABLE_ALONE and where.function.isidentifier()
        if function is not None and not is_generator:
            definition = Location(where.file, function.name, function.first)
            innermost = innermost or [definition]
            found += [definition] * bool(loops)
    return list(dict.fromkeys(found or innermost))


def _is_array_work(place: _Place, stack: Stack) -> bool:
    """Whether a line that is in no loop may be slow for its arrays, and not for some other call."""
    is_call = "CALL" in _instruction(*stack.frames[0])
    text = source.text_of(place.file, place.line)
    return not is_call or place.library == "numpy" or "np." in text or "numpy." in text


def _is_lowered(callee: Code | None) -> bool:
    """Whether a library's frame is that of a function that could be compiled."""
    if callee is None or callee.module.partition(".")[0] != "numpy":
        return callee is not None and callee.module == "random"
    return callee.code.co_name.strip("_").removesuffix("_dispatcher") in _lowered_names()


@functools.cache
def _lowered_names() -> set[str]:
    keys = (*PRIMITIVES, *COMPOSITES)
    return {key[1] if type(key) is tuple else getattr(key, "__name__", "") for key in keys}


def _place_of(stack: Stack) -> _Place:
    (code, offset), callee = stack.frames[0], stack.callee
    where = _location(code, offset)
    place = functools.partial(_Place, where.file, where.line, where.function)
    node = driver_frames.node_at(code.origins, offset) if code.origins else None
    if callee is not None and callee.kind in (Kind.TRACER, Kind.COMPILER):
        return place(Activity.TRACING if callee.kind is Kind.TRACER else Activity.COMPILING)
    if code.module == hooks.OBJECT_CODE:
        loops = source.context_of(where.file, where.line).loops
        return place(Activity.COMPILED, (loops[-1][0], loops[-1][1]) if loops else None)
    if node is not None and node.op is Op.KERNEL:
        return _kernel_place(node) or place(Activity.COMPILED)
    if callee is not None and callee.kind is Kind.LIBRARY:
        package = callee.module.partition(".")[0]
        return place(Activity.LIBRARY, None, "import" if "importlib" in package else package)
    if callee is not None:
        # From a stub, our code only shares a NumPy call out among threads.
        is_stub = code.kind is Kind.STAND_IN and code.origins is None
        return place(Activity.LIBRARY, None, "numpy") if is_stub else place(Activity.DISPATCH)
    loops = source.context_of(where.file, where.line).loops
    if "JUMP_BACKWARD" in _instruction(code, offset) and loops:
        first, last, _ = loops[0]
        if last > first + 1:
            return _Place(where.file, first, where.function, Activity.PYTHON, (first, last))
        return _Place(where.file, last, where.function, Activity.PYTHON)
    return place(Activity.PYTHON)


@functools.cache
def _kernel_place(kernel: Node) -> _Place | None:
    """A kernel is one call, so its time goes to the statement that is likely to take most of it."""
    costliest = max(kernel.body, key=lambda node: causes.native_work([node]))
    where = next((x for x in callers_of(costliest.where) if origins.is_users(x.file)), None)
    if where is None or where.file.startswith("<"):
        return None
    lines = [
        x.line
        for node in walk(kernel.body)
        for x in callers_of(node.where)
        if (x.file, x.function, x.caller) == (where.file, where.function, where.caller)
    ]
    return _Place(
        where.file, where.line, where.function, Activity.COMPILED, (min(lines), max(lines))
    )


@functools.cache
def _location(code: Code, offset: int) -> Location:
    lines = (line for start, stop, line in code.code.co_lines() if start <= offset and line)
    *_, line = code.code.co_firstlineno, *lines
    return Location(code.code.co_filename, code.code.co_name, line)


def _instruction(code: Code, offset: int) -> str:
    """The name of the instruction at an offset, which may point into the caches after it."""
    opcodes = code.code.co_code[: max(offset, 0) + 1 : 2].rstrip(bytes([dis.opmap["CACHE"]]))
    return dis.opname[opcodes[-1]] if opcodes else ""
