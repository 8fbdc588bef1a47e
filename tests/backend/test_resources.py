"""Where the system denies memory, executable pages or threads, calls still give their results."""

import ctypes
import logging
import sys

import pytest
from scripts import python, write_script

from tracejit.backend import compiler, resources

pytestmark = [
    pytest.mark.no_jit_here("it runs in child processes"),
    pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits"),
]

PRELUDE = """
import logging, resource, sys
logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(levelname)s %(message)s")
logging.getLogger("tracejit").setLevel("INFO")
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

def leave(mebibytes, limit="AS"):
    pages = open("/proc/self/statm").read().split()[0 if limit == "AS" else 5]
    size = int(pages) * resource.getpagesize() + (int(mebibytes) << 20)
    resource.setrlimit(getattr(resource, "RLIMIT_" + limit), (size, resource.RLIM_INFINITY))

def check(plain, x, **options):
    jitted = tracejit.jit(plain, hot=0, **options)
    for _ in range(2):
        assert np.allclose(jitted(x), plain(x))
    print("compiled calls:", jitted.stats().compiled_calls)
    return jitted

def wave(x):
    return np.sin(x).sum()

X = np.ones(200_000)
"""


def log_of(folder, source, *args):
    """What a script prints and logs, on one line. It may log no error."""
    done = python(write_script(folder, PRELUDE + source), *args, OPENBLAS_NUM_THREADS="1")
    assert "ERROR" not in done.stdout
    assert not done.stderr
    return " ".join(done.stdout.split())


@pytest.mark.parametrize(("spare", "step"), [(6, "tracing"), (175, "loading LLVM")])
def test_a_call_falls_back_if_the_compiler_does_not_fit(tmp_path, spare, step):
    log = log_of(tmp_path, f"leave({spare}); check(wave, X)")
    assert log.count(f"too little memory to compile it ({step} needs") == 1
    assert "compiled calls: 0" in log


def test_explain_and_strict_name_the_lack_of_memory(tmp_path):
    source = """
leave(100)
assert "too little memory" in str(tracejit.jit(wave).explain(X))
try:
    tracejit.jit(wave, strict=True, hot=0)(X)
except tracejit.TraceError as error:
    print("raised", error)
"""
    assert "too little memory" in log_of(tmp_path, source).partition("raised")[2]


def test_a_limit_that_is_set_later_stops_only_new_compiling_and_new_threads(tmp_path):
    source = """
threaded = tracejit.jit(wave, threads=4)
threaded.compile(X)
leave(20)
assert np.isclose(threaded(X), wave(X)) and threaded.stats().compiled_calls == 1
check(lambda x: np.cos(x).max(), X, cache=False)
"""
    log = log_of(tmp_path, source)
    assert log.count("no more threads can be started") == 1
    assert "too little memory to compile it (LLVM needs" in log


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "spare"),
    [*(("AS", n) for n in range(10, 340, 15)), *(("DATA", n) for n in range(10, 130, 15))],
)
def test_no_limit_ends_the_process(tmp_path, limit, spare):
    log = log_of(tmp_path, f"leave({spare}, {limit!r}); check(wave, X, cache=False, threads=4)")
    assert ("compiled calls: 2" in log) != ("Fallback: there is too little memory" in log)


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_call_falls_back_if_memory_may_not_become_executable(tmp_path, is_cached):
    set_mdwe, get_mdwe = 65, 66
    if ctypes.CDLL(None).prctl(get_mdwe, 0, 0, 0, 0) < 0:
        pytest.skip("this kernel lacks PR_SET_MDWE")
    source = f"""
import ctypes
if sys.argv[1:]:
    assert ctypes.CDLL(None).prctl({set_mdwe}, 1, 0, 0, 0) == 0
check(wave, X, cache={is_cached})
"""
    if is_cached:
        assert "compiled calls: 2" in log_of(tmp_path, source)
    log = log_of(tmp_path, source, "deny")
    assert "may not make memory executable" in log
    assert "compiled calls: 0" in log


def test_llvmlite_serves_if_numba_does_not_fit(monkeypatch, caplog):
    monkeypatch.setattr(resources, "has_room", lambda size, **_: size < compiler._NUMBA_BYTES)
    with caplog.at_level(logging.INFO, "tracejit"):
        assert compiler.load_numba.__wrapped__() is compiler._llvmlite_generator
    assert "importing Numba needs" in caplog.text


def test_the_backend_works_where_processes_cannot_fork(tmp_path):
    source = """
import os
del os.fork, os.register_at_fork

@tracejit.jit(hot=0, threads=2, strict=True)
def halve(x, steps):
    for _ in range(steps):
        x *= 0.5
    return x.max()

assert halve(np.ones(500_000), 3) == 0.125
"""
    python(write_script(tmp_path, source))
