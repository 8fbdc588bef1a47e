import ctypes
import gc
import math
import os
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scripts
from native_code import compiled, define, external, run_python, scaling

from tracejit.backend import compiler, machine, symbols, target
from tracejit.backend.abi import layouts
from tracejit.backend.builder import Module

pytestmark = pytest.mark.no_jit_here("unit tests of the loader")

x86_only = pytest.mark.skipif(not target.host().is_x86, reason="needs an x86-64 CPU")


def test_identical_modules_compile_once_across_threads():
    with ThreadPoolExecutor(8) as pool:
        loads = list(pool.map(lambda n: machine.load(scaling(n % 2 + 0.125).module), range(32)))
    assert len({id(loaded) for loaded in loads}) == 2
    assert compiled(scaling(1.125))(8) == 9


def test_code_is_freed_once_unused_and_not_before(monkeypatch):
    monkeypatch.setattr(machine, "_RECENT_MODULES", 2)
    monkeypatch.setattr(machine, "_recent", type(machine._recent)())
    kept = compiled(scaling(100.5))
    dropped = weakref.ref(machine.load(scaling(101.5).module)._memory)
    for n in range(40):
        assert compiled(scaling(200.5 + n))(2) == 401 + 2 * n
    assert dropped() is None
    assert kept(2) == 201


def test_numba_is_the_code_generator():
    assert compiler.load_numba() is not compiler._llvmlite_generator


def test_llvmlite_serves_where_numba_differs(monkeypatch):
    monkeypatch.delattr("numba.core.codegen.AOTCPUCodegen")
    make = compiler.load_numba.__wrapped__()
    assert make is compiler._llvmlite_generator
    monkeypatch.setattr(compiler, "load_numba", lambda: make)
    assert compiled(scaling(77.5))(2) == 155


@pytest.mark.parametrize("name", ["no_such_function", "tj_nothing", "numpy.nothing", "dtype.!"])
def test_an_unknown_symbol_raises(name):
    with pytest.raises(symbols.UnknownSymbolError, match=name):
        external(name, "void")


def test_malformed_ir_raises():
    with pytest.raises(RuntimeError):
        machine.load(define("i32").module)


def test_symbols_are_the_objects_themselves():
    objects = {"python.None": None, "dtype.f": np.dtype("f"), "numpy.PyArray_Type": np.ndarray}
    for name, value in objects.items():
        fn = define("ptr")
        fn.ret(fn.symbol(name))
        assert compiled(fn)() == id(value)


def test_libm_is_found_whether_or_not_the_ir_names_it():
    fn = define("double", "double")
    fn.ret(fn.binary("frem", fn.call("sin", "double", *fn.parameters), 0.25))
    assert compiled(fn)(1) == math.fmod(math.sin(1), 0.25)


def test_a_builtin_gets_self_and_arguments_and_keeps_its_code():
    fn = define("ptr", "ptr", "ptr", "i64")
    dtype, arguments, _ = fn.parameters
    data = fn.load(fn.offset(fn.load(arguments, "ptr"), layouts.ARRAY_DATA), "ptr")
    fn.ret(fn.call("numpy.PyArray_Scalar", "ptr", data, dtype, fn.const("ptr", 0)))
    first = machine.python_function(machine.load(fn.module), "f", np.dtype("d"))
    code = weakref.ref(machine.load(fn.module))
    machine._recent.clear()
    gc.collect()
    assert repr(first(np.array([2.5]))) == "np.float64(2.5)"
    del first
    assert code() is None


def test_a_builtin_in_a_cycle_keeps_its_definition_until_it_is_freed():
    script = """
import gc
from tracejit.backend import builder, machine

fn = builder.Module().function("f", "ptr", ["ptr", "ptr", "i64"], public=True)
fn.ret(fn.parameters[0])
for generation in (0, 1, 2):
    cycle = [machine.python_function(machine.load(fn.module), "f", None)]
    gc.collect(generation)
    cycle = [*cycle]
    cycle.append(cycle)
    del cycle
    gc.collect()
print("freed")
"""
    # glibc then fills freed memory with a byte that makes a stale definition fatal.
    tunables = "glibc.malloc.tcache_count=0:glibc.malloc.perturb=170"
    done = scripts.python("-c", script, PYTHONMALLOC="malloc", GLIBC_TUNABLES=tunables)
    assert done.stdout == "freed\n"


def test_a_changed_layout_is_reported(monkeypatch):
    monkeypatch.setattr(layouts, "ARRAY_DATA", layouts.ARRAY_BASE)
    with pytest.raises(layouts.LayoutError, match="an array's data"):
        layouts.probe()


@pytest.mark.parametrize(
    ("cpu", "register"),
    [(target.AVX512, "zmm"), (target.AVX2, "ymm"), (target.X86_64, "xmm"), (target.NEON, ".2d")],
)
def test_code_for_other_cpus_is_vectorised_and_not_contracted(cpu, register):
    fn = define("void", "ptr", module=Module(cpu.features))
    x = fn.load(fn.parameters[0], "double", target.vector_bytes(cpu.features) // 8)
    fn.store(fn.select(fn.fcmp("olt", x, 0.0), x * x + 1.5, x), fn.parameters[0])
    fn.ret()
    text = machine.assembly(fn.module, cpu)
    assert register in text
    assert "fmadd" not in text
    assert "fmla" not in text


@x86_only
def test_scalar_loops_are_neither_vectorised_nor_unrolled():
    fn = define("void", "ptr", "i64")
    data, size = fn.parameters
    with fn.count(size.like(0), size) as index:
        item = fn.offset(data, index, "double")
        fn.store(1.0 / fn.load(item, "double"), item)
    fn.ret()
    text = machine.assembly(fn.module)
    assert (text.count("divsd"), text.count("divpd")) == (1, 0)


@x86_only
@pytest.mark.parametrize(
    ("variables", "width"),
    [
        ({"NUMBA_CPU_NAME": "generic"}, 16),
        ({"NUMBA_CPU_NAME": "haswell"}, 32),
        ({"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+avx512f,-fma"}, 64),
    ],
)
def test_numbas_variables_choose_the_cpu(monkeypatch, variables, width):
    monkeypatch.delenv("NUMBA_CPU_FEATURES", raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert target.vector_bytes(target.host.__wrapped__().features) == width


@x86_only
def test_float16_works_on_plain_x86_64():
    run_python(
        """
        import numpy as np

        def convert(values, op, source, result, dtype):
            fn = define("void", "ptr", "ptr", "i64")
            given, out, size = fn.parameters
            with fn.count(size.like(0), size) as i:
                value = fn.convert(op, fn.load(fn.offset(given, i, source), source), result)
                fn.store(value, fn.offset(out, i, result))
            fn.ret()
            assert "hf" in machine.assembly(fn.module)
            out, expected = np.empty(len(values), dtype), values.astype(dtype)
            compiled(fn)(values.ctypes.data, out.ctypes.data, len(values))
            np.testing.assert_array_equal(out, expected)
            np.testing.assert_array_equal(np.signbit(out), np.signbit(expected))

        np.seterr(all="ignore")
        halves = np.arange(1 << 16, dtype="u2").view("e")
        convert(halves, "fpext", "half", "float", "f")
        convert(halves, "fpext", "half", "double", "d")
        for name, dtype in ("float", "f"), ("double", "d"):
            exact = halves.astype(dtype)
            ties = np.append((exact[1:] + exact[:-1]) / 2, [65520, 1e30, 1e-30]).astype(dtype)
            values = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 1e9)])
            convert(values, "fptrunc", name, "half", "e")
        """,
        NUMBA_CPU_NAME="generic",
        NUMBA_CPU_FEATURES="",
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_another_thread_compiles_can_compile():
    run_python("""
        import itertools, signal, threading

        done = threading.Event()
        def compile_until_done():
            for n in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
                compiled(scaling(n + 0.5))

        thread = threading.Thread(target=compile_until_done, daemon=True)
        thread.start()
        for _ in range(5):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(compiled(scaling(-3.0))(2) != -6)
            assert os.waitpid(child, 0)[1] == 0
        done.set()
        thread.join()
    """)


def test_a_symbol_cannot_be_rebound():
    value = ctypes.c_int()
    with pytest.raises(ValueError, match="already"):
        symbols.define("python.None", ctypes.addressof(value))
