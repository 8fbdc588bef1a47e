"""What each operating system does in its own way, tested alike on all of them."""

import ctypes
import subprocess
import sys
import threading
import warnings

import numpy as np
import pytest
from native_code import compiled, define, external
from scripts import ROOT, python, write_script

import tracejit
from tracejit.backend import symbols
from tracejit.cache import store
from tracejit.platforms import calls, system

pytestmark = pytest.mark.no_jit_here("most of these are unit tests, or run in child processes")


@pytest.mark.parametrize(
    "name", ["PyNumber_Add", "PyLong_Type", "_Py_NoneStruct", "PyExc_KeyError"]
)
def test_native_code_finds_cpythons_functions_and_variables(name):
    fn = define("ptr")
    fn.ret(fn.symbol(name))
    assert compiled(fn)() == ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, name))


def test_a_missing_symbol_is_an_error():
    with pytest.raises(symbols.UnknownSymbolError):
        symbols.address("tracejit_has_no_such_symbol")


@pytest.mark.parametrize("clock", [calls.nanoseconds, calls.coarse_nanoseconds])
def test_clocks_count_nanoseconds(clock):
    fn = define("i64")
    fn.ret(clock(fn))
    now = compiled(fn)
    start = now()
    threading.Event().wait(0.1)
    assert 5 * 10**7 < now() - start < 5 * 10**10


def test_a_frame_of_many_pages_may_be_touched_at_its_far_end_first():
    fn = define("i32", "ptr", "i64")
    fn.store(fn.const("i8", 1), frame := fn.alloca("i8", count=300_000))
    fn.emit(f'call void asm sideeffect "", "r,~{{memory}}"({frame})')  # LLVM must keep all of it.
    fn.ret(fn.const("i32", 0))
    task, results = compiled(fn), []
    assert ("__chkstk" in task.loaded.externals) is (sys.platform == "win32")
    parallel = external("tj_parallel", "i32", "ptr", "ptr", "i64", "i64")
    thread = threading.Thread(target=lambda: results.append(parallel(task, None, 100_000, 3)))
    thread.start()  # A new thread's stack has not grown yet.
    thread.join()
    assert results == [0]


def test_ctrl_c_stops_a_loop_on_threads(tmp_path):
    source = """
        import ctypes, os, signal, sys, threading, time

        @tracejit.jit(hot=0, strict=True, threads=2)
        def relax(u, steps):
            for _ in range(steps):
                u *= 0.5
                u += 1

        def press():
            while not u[0]:
                time.sleep(0.01)
            if sys.platform == "win32":  # This process has a console to itself.
                ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
                ctypes.windll.kernel32.GenerateConsoleCtrlEvent(signal.CTRL_C_EVENT, 0)
            else:
                os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        u = np.zeros(500_000)
        relax.compile(u, 10**12)
        threading.Thread(target=press, daemon=True).start()
        try:
            relax(u, 10**12)
        except KeyboardInterrupt:
            print("stopped", relax.stats().compiled_calls, len(set(u)))
    """
    program = f"exec(open({str(write_script(tmp_path, source))!r}).read())"
    options = {"input": b"", "capture_output": True, "timeout": 240, "cwd": ROOT}
    done = subprocess.run([sys.executable, "-c", program], **options, **system.DETACHED)
    assert done.stdout.split() == [b"stopped", b"1", b"1"], done.stderr


def test_paths_with_spaces_and_accents(tmp_path):
    (folder := tmp_path / "Zoë Müller's 計算").mkdir()
    source = """
        @tracejit.jit(hot=0, strict=True)
        def ratio(x):
            return (1 / x).max()

        print(ratio(np.arange(9.0)), ratio.stats().compiled_calls, ratio.stats().disk_traces)
    """
    script, cache = write_script(folder, source, "é t é.py"), str(folder / "mes données")
    for from_disk in 0, 1:
        done = python("-m", "tracejit", "run", script, TRACEJIT_CACHE_DIR=cache)
        assert done.stdout.split() == ["inf", "1", str(from_disk)]
        assert ".py:5: RuntimeWarning: divide by zero" in done.stderr


def test_an_entry_is_replaced_while_a_reader_has_it_open():
    store.write("key", b"old")
    path = store._path(store.folder(), "key")
    before = path.read_bytes()
    with open(path, "rb", opener=system.open_private) as reader:
        store.write("key", b"new")
        assert store.read("key") == b"new"
        assert reader.read() == before
    assert list(path.parent.iterdir()) == [path]


def test_readers_never_see_half_an_entry():
    seen = set()

    def work(number):
        for _ in range(15):
            store.write("key", bytes([number]) * 50_000)
            if (data := store.read("key")) is not None:
                seen.add((len(data), len(set(data))))

    threads = [threading.Thread(target=work, args=[number]) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == {(50_000, 1)}
    assert store.info().entries == 1


def test_integers_as_wide_as_cs_long():
    def mix(a, b, big):
        return a * 70_000 + b, (a + b).sum(), a[2] * b[1], a.argmax() + big, np.arange(3) << 40

    a, b = np.arange(50_000, 50_009, dtype="long"), np.arange(9, dtype=np.intc)
    found = tracejit.jit(mix, hot=0, strict=True)(a, b, 2**35)
    for ours, theirs in zip(found, mix(a, b, 2**35), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.any_path("the large bounds exit where `long` has 32 bits")
@pytest.mark.parametrize("high", [10, 2**31, 2**31 + 1, 2**40])
def test_a_random_state_draws_cs_long(high):
    def draw(state, high):
        total = 0
        for _ in range(20):
            row = state.randint(0, high, 3) + state.poisson(4.0, 3)
            total += state.randint(-high, 1) + int(state.poisson(high / 2))
        return row, total

    def outcome(function):
        try:
            row, total = function(np.random.RandomState(1), high)
        except ValueError as error:
            return str(error)
        return row.dtype, row.tolist(), total

    jitted = tracejit.jit(draw, hot=0, strict=True)
    assert outcome(jitted) == outcome(draw)
    assert jitted.stats().compiled_calls == 1


@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "u4", "u8"])
def test_floats_that_do_not_fit_are_cast_as_this_numpy_casts_them(dtype):
    def convert(x, out):
        for i in range(len(out)):
            out[i] = x[64 * i].astype(dtype)
        return x.astype(dtype), out

    x = np.repeat([-1.5, -300, 7e4, 3e9, -3e9, 5e9, 1e19, np.inf, np.nan], 64)
    with warnings.catch_warnings(action="ignore"):
        jitted = tracejit.jit(convert, hot=0, strict=True)
        found, wanted = (f(x, np.zeros(9, dtype)) for f in (jitted, convert))
    assert jitted.stats().compiled_calls == 1
    assert [a.tolist() for a in found] == [a.tolist() for a in wanted]
