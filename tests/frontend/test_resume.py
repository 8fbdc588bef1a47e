import collections
import gc
import itertools
import logging
import sys
import warnings
import weakref
from types import CellType, CodeType

import pytest
from frontend.bytecode_corpus import CASES, Box, compiled, handlers, loops
from frontend.bytecode_machine import Machine, outcome, place_in

from tracejit.frontend.bytecode import decode
from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.frontend.bytecode.resume import NULL, can_continue, resume
from tracejit.frontend.effects.stubs import Shape, call_stub

pytestmark = pytest.mark.no_jit_here("unit tests of resuming frames in CPython")


class InjectedError(Exception):
    pass


def inject():
    raise InjectedError


def points(function, args):
    """List the steps of a run, as (step, index): the first two visits to each instruction."""
    path = []
    outcome(function, args, lambda f, a: Machine(f, a).run(lambda each: path.append(each.index)))
    visits = collections.Counter()
    for step, index in enumerate(path):
        visits[index] += 1
        if visits[index] <= 2:
            yield step, index


def stopping_at(step, stop):
    def run(function, args):
        steps = itertools.count()
        return Machine(function, args).run(lambda _: next(steps) == step, stop)

    return run


def find(function, opcode):
    instructions = decode(function.__code__)
    return next(index for index, each in enumerate(instructions) if each.opcode is opcode)


@pytest.mark.parametrize(("function", "args"), CASES)
def test_resuming_at_every_point(function, args):
    expected = outcome(function, args)
    for step, index in points(function, args):
        if decode(function.__code__)[index].resumable:
            assert outcome(function, args, stopping_at(step, Machine.hand_over)) == expected, index


@pytest.mark.parametrize(("function", "args"), CASES)
def test_finishing_every_instruction(function, args):
    expected = outcome(function, args)
    for step, index in points(function, args):
        if can_continue(function.__code__, index):
            run = stopping_at(step, Machine.hand_over_in_progress)
            assert outcome(function, args, run) == expected, index


@pytest.mark.parametrize(("function", "args"), CASES)
def test_raising_at_every_instruction(function, args):
    def fail(machine):
        machine.pop_operands()
        return machine.hand_over(inject)

    for step, index in points(function, args):
        if can_continue(function.__code__, index):
            instruction = decode(function.__code__)[index]
            kind, *details = outcome(function, args, stopping_at(step, fail))
            if not instruction.protected:
                assert kind is InjectedError
                line, *columns = details[1]
                assert line == instruction.line
                assert instruction.columns in (None, tuple(columns))


def test_the_handler_gets_what_the_pending_call_raises():
    def is_dividing(machine):
        return machine.current.opcode is Opcode.APPLY

    def fail(machine):
        machine.pop_operands()
        return machine.hand_over(lambda: 1 // 0)

    assert Machine(handlers, ([], 1)).run(is_dividing, fail)[:2] == handlers([], 0)[:2]


def test_a_comprehension_that_is_a_function():
    function = compiled("def f(a):\n return [x + 1 for x in a]")
    codes = [each for each in function.__code__.co_consts if isinstance(each, CodeType)]
    if not codes:
        pytest.skip("comprehensions are inlined")
    assert resume(codes[0], {}, 1, {".0": iter([1, 2])}, []) == [2, 3]
    with pytest.raises(TypeError, match="iterator"):
        resume(codes[0], {}, 1, {".0": [1, 2]}, [])


def test_wide_arguments_and_long_jumps():
    body = "".join(f"   v{i} = a + {i}.5\n" for i in range(300))
    total = " + ".join(f"v{i}" for i in range(300))
    function = compiled(
        f"def f(n):\n for a in range(n):\n  try:\n{body}   1 / a\n"
        f"  except ZeroDivisionError:\n   n = abs({total})\n return (lambda: n)(), v299"
    )
    expected = outcome(function, (2,))
    for step, index in list(points(function, (2,)))[7::401]:
        if decode(function.__code__)[index].resumable:
            assert outcome(function, (2,), stopping_at(step, Machine.hand_over)) == expected


def test_resumed_code_survives_specialisation():
    for step, index in list(points(loops, (4,)))[::9]:
        if decode(loops.__code__)[index].resumable:
            run = stopping_at(step, Machine.hand_over)
            assert {run(loops, (4,)) for _ in range(30)} == {loops(4)}


def test_the_frame_looks_like_the_original():
    def sample(a, *rest):
        b = 1
        return lambda: (a, b)

    def look():
        frame = sys._getframe(1)
        seen.update(frame.f_locals, name=frame.f_code.co_qualname)

    seen = {}
    cells = {"a": CellType(5), "b": CellType()}
    get = resume(sample.__code__, {}, find(sample, Opcode.STORE_CELL), dict(cells), [], look)
    assert seen == {"a": 5, "name": sample.__qualname__}
    cells["b"].cell_contents = 6
    assert get() == (5, 6)


@pytest.mark.parametrize("values", [{}, {"a": 1}, {"b": 1}])
def test_a_missing_local_is_unbound(values):
    function = compiled("def f(a, b):\n return a + b")
    with pytest.raises(UnboundLocalError):
        resume(function.__code__, {}, 1, values, [])


@pytest.mark.parametrize(
    ("values", "stack", "message"),
    [
        ({}, [], "0 slots, not 1"),
        ({}, [NULL], "NULL in place of a value"),
        ({}, [[1]], "list for an iterator"),
        ({"a": 1}, [iter([])], "'a' must be a cell"),
        ({"z": 1}, [iter([])], "no local 'z'"),
    ],
)
def test_a_wrong_state_is_refused(values, stack, message):
    function = compiled("def f(a):\n for x in a:\n  g = lambda: a")
    with pytest.raises((TypeError, ValueError), match=message):
        resume(function.__code__, {}, find(function, Opcode.FOR_ITER), values, stack)


def test_a_pending_iter_must_give_an_iterator():
    function = compiled("def f(a):\n for x in a:\n  pass")
    with pytest.raises(TypeError, match="non-iterator"):
        resume(function.__code__, {}, find(function, Opcode.APPLY), {}, [], list)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="any() is a plain call")
def test_the_loop_for_any_must_get_an_iterator():
    function = compiled("def f(a):\n return any(x for x in a)")
    loop = find(function, Opcode.FOR_ITER)
    with pytest.raises(TypeError, match="list for an iterator"):
        resume(function.__code__, {}, loop, {}, [[]])
    with pytest.raises(TypeError, match="non-iterator"):
        resume(function.__code__, {}, loop - 1, {}, [], list)


def test_resuming_under_a_debugger():
    def trace(frame, event, arg):
        lines.append((frame.f_code.co_filename, event, frame.f_lineno, sorted(frame.f_locals)))
        return trace

    function, lines = compiled("def f(a):\n b = lambda: a\n return b"), []
    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        get = resume(function.__code__, {}, 2, {"a": CellType(1)}, [])
    finally:
        sys.settrace(previous)
    assert get() == 1
    assert [each[2:] for each in lines if each[:2] == ("<sample>", "line")] == [
        (2, ["a"]),
        (3, ["a", "b"]),
    ]


def test_unsafe_points_are_refused():
    generator = compiled("def f(a):\n yield a.b")
    assert not can_continue(generator.__code__, find(generator, Opcode.LOAD_ATTR))
    method = compiled("def f(a):\n return a.b()")
    for index in (0, find(method, Opcode.NULL)):
        with pytest.raises(ValueError, match="cannot take over"):
            resume(method.__code__, {}, index, {}, [])


def test_nothing_is_kept_alive():
    code, box = compiled("def f(a):\n return a.value").__code__, Box(1)
    assert resume(code, {"box": box}, 1, {"a": box}, []) == 1
    call_stub(code, {"box": box}, 2, None, Shape(None, 2, False), None)(repr, box)
    watchers = weakref.ref(code), weakref.ref(box)
    del code, box
    gc.collect()
    assert [watcher() for watcher in watchers] == [None, None]


def test_a_stub_stands_in_for_the_users_frame(caplog):
    code = compiled("\n\ndef f():\n pass").__code__
    scope = {**globals(), "__name__": "users_module"}

    def stub(*args, **kwargs):
        shape = Shape((), len(args), bool(kwargs))
        return call_stub(code, scope, 40, (4, 9), shape, None)(*args, **kwargs)

    assert stub(dict, [(1, 2)], function=3) == {1: 2, "function": 3}
    assert stub(globals)["__name__"] == "users_module"

    with pytest.raises(InjectedError) as caught:
        stub(inject)
    assert place_in(code, caught.value) == (40, 4, 9)

    with pytest.warns(UserWarning, match="careful") as warned:
        stub(warnings.warn, "careful")
    assert (warned[0].filename, warned[0].lineno) == ("<sample>", 40)

    stub(logging.getLogger("sample").error, "message")
    (record,) = caplog.records
    assert (record.pathname, record.funcName, record.lineno) == ("<sample>", "f", 40)
