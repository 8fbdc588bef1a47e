import dis
import gc
import subprocess
import sys
import weakref

import pytest
from frontend.bytecode_corpus import CASES, compiled, library_code
from frontend.bytecode_machine import Machine, outcome

from tracejit.frontend.bytecode import decode, listing, native
from tracejit.frontend.bytecode.instructions import Opcode, stack_effect

pytestmark = pytest.mark.no_jit_here("unit tests of the bytecode decoder")


def opcodes(function):
    return [instruction.opcode for instruction in decode(function.__code__)]


@pytest.mark.parametrize(("function", "args"), CASES)
def test_interpreting_agrees_with_cpython(function, args):
    interpreted = outcome(function, args, lambda function, args: Machine(function, args).run())
    assert interpreted == outcome(function, args)


def test_the_corpus_covers_the_instruction_set():
    used = {opcode for function, _ in CASES for opcode in opcodes(function)}
    in_some_versions = {
        *(Opcode.SAVE_LOCAL, Opcode.LOAD_SUPER_ATTR),
        *(Opcode.BUILD_KEYED, Opcode.SET_FUNCTION_PART),
    }
    assert set(Opcode) - used - in_some_versions == {Opcode.YIELD}


def test_a_generator_body_runs_inline():
    def squares(n):
        for i in range(n):
            yield i * i

    def is_yielding(machine):
        return machine.current.opcode is Opcode.YIELD

    def take(machine):
        items.append(machine.stack.pop())
        machine.finish(None)
        return machine.run(is_yielding, take)

    items = []
    Machine(squares, (4,)).run(is_yielding, take)
    assert items == [0, 1, 4, 9]
    assert not any(each.resumable for each in decode(squares.__code__))


def test_each_group_has_cpythons_stack_effect():
    # Before 3.13, CPython counts the value first sent to a generator apart from any opcode.
    miscounted = ("RETURN_GENERATOR", "RERAISE", "RETURN_CONST", "RETURN_VALUE")
    for code in library_code():
        decoded = listing(code)
        balance = {}
        for instruction, run in zip(decoded.instructions, decoded.origins, strict=True):
            if instruction.opcode is Opcode.UNSUPPORTED or run[0].name in miscounted:
                continue
            if run[0] not in balance:
                balance[run[0]] = -sum(
                    dis.stack_effect(dis.opmap[each.name], each.arg, jump=False)
                    if dis.opmap[each.name] >= dis.HAVE_ARGUMENT
                    else dis.stack_effect(dis.opmap[each.name], jump=False)
                    for each in run
                )
            pops, pushes = stack_effect(instruction)
            balance[run[0]] += pushes - pops
            if instruction.opcode is Opcode.JUMP and run[-1].target.name == "SEND":
                # In a `yield from`, ours lands earlier: on the None that CPython pushes to send.
                balance[run[0]] += decoded.origins[instruction.arg].index(run[-1].target)
        assert [first for first, difference in balance.items() if difference] == [], code


def test_assembling_reproduces_the_original(monkeypatch):
    monkeypatch.setattr(native, "_split", lambda name, arg: [(name, arg)])
    monkeypatch.setattr(native, "_JUMPS_OR_POPS", {})

    def described(code):
        return [(each.opname, each.arg, each.positions) for each in dis.get_instructions(code)]

    for code in library_code()[::4]:
        rebuilt = native.assemble(native.read(code), code)
        assert described(rebuilt) == described(code)
        assert rebuilt.co_exceptiontable == code.co_exceptiontable


def test_only_try_and_with_protect():
    def sample(items, manager):
        yield [bare(x) for x in items]  # noqa: F821
        try:
            yield [[tried(x) for x in items] for _ in items] + [tried]  # noqa: F821
        finally:
            pass
        with manager:
            managed()  # noqa: F821
        after()  # noqa: F821

    loads = [each for each in decode(sample.__code__) if each.opcode is Opcode.LOAD_GLOBAL]
    assert {each.arg for each in loads if each.protected} == {"tried", "managed"}
    assert "tried" not in {each.arg for each in loads if not each.protected}


def test_positions():
    function = compiled("def f(a):\n    return (a.b,\n  a)")
    by_opcode = {each.opcode: each for each in decode(function.__code__)}
    assert (by_opcode[Opcode.LOAD_ATTR].line, by_opcode[Opcode.LOAD_ATTR].columns) == (2, (12, 15))
    assert (by_opcode[Opcode.BUILD].line, by_opcode[Opcode.BUILD].columns) == (2, None)


def test_the_prologue_is_not_resumable():
    function = compiled("def f(a):\n return lambda: a")
    prologue = decode(function.__code__)[:2]
    assert [(each.opcode, each.resumable) for each in prologue] == [
        (Opcode.MAKE_CELL, False),
        (Opcode.NOP, False),
    ]


def test_the_cache_is_weak_and_goes_by_identity():
    code = compiled("def f(a):\n return a").__code__
    twin = code.replace(co_filename="elsewhere")
    assert decode(code) is decode(code)
    assert decode(twin) is not decode(code)
    watcher = weakref.ref(code)
    del code
    gc.collect()
    assert watcher() is None


def test_importing_on_an_unknown_version():
    script = (
        "import sys, tracejit\n"
        "for name in [name for name in sys.modules if name.startswith('tracejit.frontend')]:\n"
        "    del sys.modules[name]\n"
        "sys.version_info = (3, 99, 0, 'final', 0)\n"
        "sys.modules['bytecode'] = None\n"
        "import tracejit.frontend.bytecode.cfg, tracejit.frontend.bytecode.resume\n"
        "assert not sys.modules['tracejit.frontend.bytecode'].SUPPORTED\n"
    )
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path = {sys.path}\n{script}"], check=True
    )
