import ctypes
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native_code import compiled, define, external, run_python

from tracejit.backend import machine
from tracejit.backend.builder import Module
from tracejit.backend.native import flags, pool, system

pytestmark = pytest.mark.no_jit_here("unit tests of the native runtime")

TASK = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork or <fenv.h>")


@pytest.fixture(scope="module")
def parallel():
    return external("tj_parallel", "i32", "ptr", "ptr", "i64", "i64")


@pytest.fixture(scope="module")
def tally():
    """A task that adds one to its own counter."""
    fn = define("i32", "ptr", "i64")
    system.update("add", fn.offset(*fn.parameters, "i64"), 1)
    fn.ret(fn.const("i32", 0))
    return compiled(fn)


@pytest.mark.parametrize(
    "build", [flags.build, pytest.param(flags.build_with_fenv, marks=posix_only)]
)
def test_flags_are_numbered_as_numpys_and_cleared(build):
    build(module := Module())
    fn = define("i32", "ptr", "i32", module=module)
    data, extra = fn.parameters
    fn.call("tj_take_flags", "i32")
    fn.store(fn.load(data, "double") / fn.load(fn.offset(data, 8), "double"), data)
    fn.call("tj_raise_flags", "void", extra)
    fn.ret(fn.call("tj_take_flags", "i32") | fn.call("tj_take_flags", "i32") << 8)
    for name in "tj_take_flags", "tj_raise_flags":
        module.functions[name].attributes.append("noinline")
    divide = compiled(fn)
    cases = {(1, 3): 0, (1, 0): 1, (1e300, 1e-300): 2, (1e-300, 1e300): 0, (0, 0): 8}
    for operands, expected in cases.items():
        for extra in 0, 1, 2, 8, 11:
            assert divide((ctypes.c_double * 2)(*operands), extra) == expected | extra


@pytest.mark.parametrize("threads", [0, 1, 2, 7])
@pytest.mark.parametrize("tasks", [0, 1, 2, 5, 1000, 65535, 65536, 200_003])
def test_each_task_runs_once(parallel, tally, tasks, threads):
    counts = np.zeros(tasks + 8, np.int64)
    assert parallel(tally, counts.ctypes.data, tasks, threads) == 0
    assert (counts[:tasks] == 1).all()
    assert not counts[tasks:].any()


def test_many_launches_of_changing_shape_from_several_callers(parallel, tally):
    def launch(seed):
        counts, expected = np.zeros((2, 40), np.int64)
        for tasks, threads in np.random.default_rng(seed).integers(1, [40, 6], (2000, 2)).tolist():
            parallel(tally, counts.ctypes.data, tasks, threads)
            expected[:tasks] += 1
            assert (counts == expected).all()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(launch, range(3)))


def test_workers_results_and_flags_reach_the_caller():
    fn = define("i32", "ptr")
    fn.call("tj_take_flags", "i32")
    three = fn.const("i64", 3)
    result = fn.call("tj_parallel", "i32", *fn.parameters, fn.const("ptr", 0), three, three)
    fn.ret(result << 8 | fn.call("tj_take_flags", "i32"))
    raise_flags, together = external("tj_raise_flags", "void", "i32"), threading.Barrier(3)

    def task(_, index):
        together.wait(60)
        raise_flags([0, flags.DIVIDE, flags.INVALID][index])
        return 1 << index

    assert compiled(fn)(TASK(task)) == 7 << 8 | flags.DIVIDE | flags.INVALID
    assert compiled(fn)(TASK(lambda *_: 0)) == 0


def test_the_thread_cap_holds_in_a_larger_pool(parallel):
    for threads in [6, 2] * 20:
        seen = set()
        task = TASK(lambda *_, seen=seen: seen.add(threading.get_ident()) or 0)
        parallel(task, None, 200, threads)
        assert len(seen) <= threads


def test_nested_launches_run(parallel, tally):
    counts = np.zeros((6, 50), np.int64)
    parallel(TASK(lambda _, row: parallel(tally, counts[row].ctypes.data, 50, 4)), None, 6, 4)
    assert (counts == 1).all()


@linux_only
def test_workers_start_lazily_block_signals_and_sleep():
    run_python(
        """
        import signal, time
        parallel = external("tj_parallel", "i32", "ptr", "ptr", "i64", "i64")
        fn = define("i32", "ptr", "i64")
        fn.ret(fn.const("i32", 0))
        task = compiled(fn)
        before = set(os.listdir("/proc/self/task"))
        parallel(task, None, 100, 0)
        workers = set(os.listdir("/proc/self/task")) - before
        assert len(workers) == 2
        for worker in workers:
            path = Path(f"/proc/self/task/{worker}/status")
            while "sleeping" not in (status := path.read_text()):
                time.sleep(0.01)
            assert int(status.split("SigBlk:")[1].split()[0], 16) >> (signal.SIGINT - 1) & 1
        assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])
        parallel(task, None, 100, 0)  # and exit while they spin
        """,
        TRACEJIT_NUM_THREADS="3",
    )


def test_successive_jobs_start_from_opposite_ends(parallel):
    def first_of_caller():
        mine, together, caller = [], threading.Barrier(2), threading.get_ident()
        met = set()

        def task(_, index):
            if threading.get_ident() == caller:
                mine.append(index)
            if threading.get_ident() not in met:
                met.add(threading.get_ident())
                together.wait(60)
            return 0

        parallel(TASK(task), None, 8, 2)
        return mine[0]

    assert {first_of_caller(), first_of_caller()} == {0, 3}


def test_every_worker_of_a_large_team_is_woken(parallel):
    parallel(TASK(lambda *_: 0), None, 12, 12)
    for _ in range(2):
        time.sleep(0.05)
        together = threading.Barrier(12)
        task = TASK(lambda *_, together=together: together.wait(60) * 0 + 1)
        assert parallel(task, None, 12, 12) == 1 and not together.broken


@linux_only
def test_only_a_long_job_wakes_a_worker_which_then_has_all_its_cores():
    run_python(f"""
        import threading, time
        parallel = external("tj_parallel", "i32", "ptr", "ptr", "i64", "i64")
        TASK = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64)
        together, cores = threading.Barrier(2), {{}}

        def meet(*_):
            cores[threading.get_native_id()] = os.sched_getaffinity(0)
            return together.wait(60) * 0

        def status_once_asleep():
            path = Path(f"/proc/self/task/{{max(cores)}}/status")
            while "sleeping" not in path.read_text():
                time.sleep(0.01)
            time.sleep(0.05)
            return [line for line in path.read_text().splitlines() if "ctxt" in line]

        parallel(TASK(meet), None, 2, 2)
        cores.pop(threading.get_native_id())
        switches = status_once_asleep()
        parallel(TASK(lambda *_: 0), None, 4, 2 + {pool.SHORT})
        assert status_once_asleep() == switches
        parallel(TASK(meet), None, 2, 2)
        assert list(cores.values()) == [os.sched_getaffinity(0)] * 2
    """)


@posix_only
def test_a_child_forked_during_a_launch_gets_workers_of_its_own():
    run_python("""
        import signal, threading
        parallel = external("tj_parallel", "i32", "ptr", "ptr", "i64", "i64")
        TASK = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64)

        def meet(barrier):
            return parallel(TASK(lambda *_: barrier.wait(60) * 0 + 4), None, 2, 2)

        barrier = threading.Barrier(3)
        thread = threading.Thread(target=meet, args=[barrier])
        thread.start()
        while barrier.n_waiting < 2:
            os.sched_yield()
        if (child := os.fork()) == 0:
            signal.alarm(30)
            os._exit(meet(threading.Barrier(2)) != 4)
        barrier.wait()
        assert os.waitpid(child, 0)[1] == 0
    """)


def test_scratch_memory_is_aligned_and_traced():
    allocate, free = external("tj_allocate", "ptr", "i64"), external("tj_free", "void", "ptr")
    tracemalloc.start()
    try:
        for size in 0, 1, 1000, 17 << 20:
            block = allocate(size)
            assert block % 64 == 0
            ctypes.memset(block, 1, size)
            assert tracemalloc.get_traced_memory()[0] >= size
            free(block)
        assert tracemalloc.get_traced_memory()[0] < 1 << 20
    finally:
        tracemalloc.stop()
    assert [allocate(size) for size in (-1, 1 << 60, 2**63 - 1)] == [None] * 3
    free(None)


def test_a_few_middling_blocks_are_kept_for_reuse():
    allocate, free = external("tj_allocate", "ptr", "i64"), external("tj_free", "void", "ptr")
    tracemalloc.start()
    try:
        blocks = [allocate(7 << 20) for _ in range(6)]
        for block in blocks:
            free(block)
        assert 28 << 20 <= tracemalloc.get_traced_memory()[0] < 29 << 20
        machine.drop_spare_memory()
        assert tracemalloc.get_traced_memory()[0] < 1 << 20
        blocks = [allocate(1 << 20) for _ in range(30)]
        assert len(set(blocks)) == 30
        for block in blocks:
            free(block)
        assert 16 << 20 <= tracemalloc.get_traced_memory()[0] < 17 << 20
        reused, larger = allocate((1 << 20) - 100), allocate((1 << 20) + 100)
        assert reused == blocks[-1]
        assert larger not in blocks[-16:]
        free(reused)
        free(larger)
    finally:
        tracemalloc.stop()


def test_polling_delivers_a_signal_and_keeps_the_flags():
    output = run_python("""
        import signal
        from tracejit.backend.native import poll
        fn = define("ptr", "ptr", "ptr", "i64")
        lookout = poll.new_lookout(fn, *fn.parameters[1:])
        poll.aim(lookout, fn.const("ptr", 0), is_patient=False)
        state = fn.call("PyEval_SaveThread", "ptr")
        fn.call("tj_take_flags", "i32")
        fn.call("tj_raise_flags", "void", fn.const("i32", 1))
        fn.call("raise", "i32", fn.const("i32", signal.SIGTERM))
        loop, done = fn.label(), fn.label()
        fn.begin(loop)
        fn.branch(fn.icmp("eq", fn.call("tj_poll", "i32", lookout), 0), loop, done)
        fn.begin(done)
        seen = fn.call("tj_take_flags", "i32") | fn.call("tj_poll", "i32", lookout) << 4
        fn.store(seen, fn.call("PyByteArray_AsString", "ptr", fn.parameters[0]))
        fn.call("PyEval_RestoreThread", "void", state)
        fn.ret(fn.const("ptr", 0))

        def handler(*_, huge=1e308):
            raise KeyboardInterrupt(huge * huge)

        signal.signal(signal.SIGTERM, handler)
        seen = bytearray(4)
        try:
            machine.python_function(machine.load(fn.module), "f", seen)()
        except KeyboardInterrupt:
            print(seen[0])
    """)
    assert int(output) == flags.DIVIDE | 1 << 4


def test_polling_from_workers_does_not_wait_for_the_gil():
    # The words of a lookout that is overdue, and belongs to no thread of the pool.
    lookout = (ctypes.c_int64 * 16)(0, 1)
    fn = define("i32", "ptr", "i64")
    sleep, millisecond = ("Sleep", 1) if sys.platform == "win32" else ("usleep", 1000)
    fn.call(sleep, "void", fn.const("i32", millisecond))
    fn.ret(fn.call("tj_poll", "i32", fn.parameters[0]))
    task = compiled(fn)
    signature = ctypes.PYFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 2)
    holding_the_gil = signature(machine._load_support("tj_parallel", False)["tj_parallel"])
    assert holding_the_gil(task, lookout, 60, 3) == 0
