"""`tracejit run --profile`.

Samples are a matter of chance, so each script keeps at its work until it has been sampled some
number of times. No test depends on how long anything takes.
"""

import json
import os
import sys
import time

import numpy as np
import pytest
from scripts import python, write_script

pytestmark = pytest.mark.no_jit_here("it runs in child processes")

PRELUDE = """
    import gc, math, sys, time
    from tracejit.profiler.sampler import Sampler
    [SAMPLER] = [x for x in gc.get_objects() if type(x) is Sampler]
    def until_sampled(function, *args, times=30):
        function(*args)
        goal = SAMPLER.samples + times
        while SAMPLER.samples < goal:
            function(*args)
"""


def profile_of(folder, source, *options, **environment):
    script = write_script(folder, PRELUDE + source)
    done = python("-m", "tracejit", "run", "--profile", "--json", *options, script, **environment)
    return json.loads(done.stderr)["profile"]


def rows_at(profile, text):
    return {row["activity"]: row for row in profile["lines"] if text in row["source"]}


KINDS = """
    import fractions, threading
    @tracejit.jit(cache=False)
    def native(n):
        total = 0.0
        for i in range(n):
            total += math.sin(i + total)
        return total
    @tracejit.jit(cache=False)
    def held_back(x):
        total = 0.0
        for value in x:
            total += np.i0(value)
        return total
    short = tracejit.jit(lambda x: np.sqrt(x * x + 1).sum(), cache=False)
    def many_calls(x):
        for _ in range(1000):
            short(x)
    until_sampled(many_calls, np.ones(5000))
    def in_thread(n):
        for i in range(n): n += i % 3
    def in_library(): return fractions.Fraction(1, 3**3000).limit_denominator(10**1000)
    def idle(): time.sleep(0.05)
    until_sampled(native, 500_000)
    until_sampled(held_back, np.linspace(1, 9, 50_000))
    until_sampled(in_library)
    until_sampled(idle)
    thread = threading.Thread(target=until_sampled, args=(in_thread, 100_000))
    thread.start(), thread.join()
"""


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("profile")
    profile = profile_of(folder, KINDS, "--html", folder / "report.html")
    return profile, (folder / "report.html").read_text()


def test_a_kernels_time_goes_to_its_loop(kinds):
    row = rows_at(kinds[0], "for i in range(n):")["compiled"]
    assert (row["function"], row["last_line"] - row["first_line"]) == ("native", 1)


def test_the_kernel_of_a_short_and_frequent_call_is_seen(kinds):
    assert "compiled" in rows_at(kinds[0], "short = tracejit.jit")


def test_compiling_is_shown_as_such(kinds):
    assert "compiling" in rows_at(kinds[0], "function(*args)")


def test_a_loop_in_python_has_its_cause(kinds):
    why = rows_at(kinds[0], "np.i0")["Python"]["why"]
    assert "stays in Python: compiled code has no np.i0" in why


def test_a_librarys_time_goes_to_the_line_that_called_it(kinds):
    assert rows_at(kinds[0], "def in_library")["library"]["library"] == "fractions"


def test_waiting_is_told_from_working(kinds):
    assert list(rows_at(kinds[0], "def idle")) == ["waiting"]


def test_threads_are_sampled_and_the_times_add_up(kinds):
    profile = kinds[0]
    assert rows_at(profile, "n += i % 3")["Python"]["why"] == "not under tracejit.jit"
    times = [row["seconds"] for row in profile["lines"]]
    assert times == sorted(times, reverse=True)
    assert sum(times) <= profile["seconds"] * 1.0001


def test_the_page_has_the_profile(kinds):
    assert "The change that would gain most" in kinds[1]
    assert '<span class="native">compiled</span>' in kinds[1]


HOT_FUNCTION = """
    def relax(u):
        for i in range(1, 20_000):
            u[i] = 0.5 * (u[i - 1] + u[i])
    until_sampled(relax, np.ones(20_000), times=60)
"""
HOT_MODULE = """
    u, goal = np.ones(20_000), SAMPLER.samples + 60
    while SAMPLER.samples < goal:
        for i in range(1, 20_000):
            u[i] = 0.5 * (u[i - 1] + u[i])
"""
HOT_CAUSE = """
    @tracejit.jit
    def total(x):
        found = 0.0
        for value in x:
            found += np.i0(value)
    until_sampled(total, np.linspace(1, 9, 50_000), times=100)
"""


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        (HOT_FUNCTION, "Add @tracejit.jit to relax"),
        (HOT_MODULE, "Use tracejit run --auto"),
        pytest.param(HOT_CAUSE, "call it outside the loop", marks=pytest.mark.slow),
    ],
    ids=["decorator", "auto", "cause"],
)
def test_the_one_change(tmp_path, source, advice):
    assert advice in profile_of(tmp_path, source)["advice"]["text"]


@pytest.mark.slow
def test_a_second_run_has_the_cause_from_the_disk_cache(tmp_path):
    cache = str(tmp_path / "cache")
    for _ in range(2):
        profile = profile_of(tmp_path, HOT_CAUSE, TRACEJIT_CACHE_DIR=cache)
    assert "call it outside the loop" in profile["advice"]["text"]


def test_under_auto_a_hot_loop_is_compiled_and_its_compiling_is_shown(tmp_path):
    source = """
    def count(n):
        total = 0.0
        try:  # Under a handler, a driver calls its kernel in another way.
            for i in range(n):
                total += math.sin(i + total)
        finally:
            total = 0.0
    until_sampled(count, 5_000_000)
    """
    profile = profile_of(tmp_path, source, "--auto", TRACEJIT_CACHE_DIR=str(tmp_path / "cache"))
    assert "compiled" in rows_at(profile, "for i in range(n)")
    assert profile["activities"]["compiling"] > 0
    assert "--auto" not in profile["advice"]["text"]


UNDISTURBED = """
    import os, signal, threading
    from tracejit.ir.python.interrupts import runs_alone
    print(runs_alone(), threading.active_count(), sys.gettrace(), sys.getprofile())
    for name in ("ALRM", "PROF", "VTALRM"):
        print(signal.getsignal(getattr(signal, "SIG" + name)))
    print([signal.getitimer(k) for k in range(3)], signal.pthread_sigmask(signal.SIG_BLOCK, []))
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    os.kill(os.getpid(), signal.SIGUSR1)
    print(signal.sigwait([signal.SIGUSR1]), flush=True)
    if os.fork() == 0:
        sys.exit(3)
    print(os.wait()[1])
    sys.setswitchinterval(0.25)
    time.sleep(0.03)
    print(sys.getswitchinterval())
    sys.exit(4)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs POSIX signals")
def test_the_program_is_not_disturbed(tmp_path):
    script = write_script(tmp_path, "    import sys, time" + UNDISTURBED)
    options = {"check": False, "OPENBLAS_NUM_THREADS": "1"}
    plain = python(script, **options)
    profiled = python("-m", "tracejit", "run", "--profile", script, **options)
    assert (profiled.returncode, profiled.stdout) == (plain.returncode, plain.stdout)
    assert plain.returncode == 4
    assert profiled.stderr.count("tracejit profile:") == 1
    assert "Warning" not in profiled.stderr


def test_sampling_without_a_clock_for_each_thread(monkeypatch):
    from tracejit.profiler.sampler import Sampler

    def work():
        x = np.ones(2000)
        while sampler.samples < 5:
            sum(range(20_000))
            x *= 1.0  # This lets go of the GIL too briefly for a waiting thread to take it.

    monkeypatch.delattr(time, "pthread_getcpuclockid", raising=False)
    sampler, interval = Sampler(), sys.getswitchinterval()
    sampler.start()
    try:
        work()
    finally:
        sampler.stop()
    assert "work" in {stack.frames[0][0].code.co_name for stack in sampler.stacks if stack}
    assert sys.getswitchinterval() == interval
