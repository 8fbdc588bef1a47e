"""Whole programs whose loops get compiled, beside the libraries that send or read bytecode."""

import multiprocessing

import pytest
from launch.harness import AUTO, compare, notes, run, write

pytestmark = pytest.mark.no_jit_here("it runs in child processes")

WORK = """
import numpy as np
import probe

probe.hurry()

def relax(n):
    u = np.linspace(0.0, 1.0, 50) ** 2
    for _ in range(n):
        u[1:-1] = 0.5 * (u[2:] + u[:-2])
    return round(float(u.sum()), 6)

def task(n):
    probe.hurry()  # A fork server imports this module without tracejit.
    result = relax(n)
    probe.note_compiled("task")
    return result
"""


def test_loops_and_functions_are_compiled_and_an_error_in_one_is_pythons(tmp_path):
    script = """
        import numpy as np
        import probe, work

        x, total = np.arange(3000.0), 0.0
        for k in range(3000):
            total += x[k] * x[k - 1]
        print(k, total)
        probe.note_compiled("module level")

        print(work.task(3000))

        def pull(y):
            return np.array([y[1], -y[0] - 0.1 * y[1]]) * 2 + y
        print(sum(map(pull, x.reshape(-1, 2))))
        probe.note_compiled("callback")

        def overrun(x):
            for k in range(9000):
                x[k] = x[k - 1] * 0.5 + 1
        try:
            overrun(x)
        finally:
            print(x[-1])
            probe.note_compiled("before the error")
    """
    assert "IndexError" in compare(tmp_path, {"script.py": script, "work.py": WORK}, status=1)
    assert notes(tmp_path) == [
        f"{label} True" for label in ("module level", "task", "callback", "before the error")
    ]


@pytest.mark.slow
def test_loading_the_compiler_does_not_show(tmp_path):
    script = """
        import logging, warnings
        import numpy as np
        import probe, work

        logging.basicConfig(level=logging.DEBUG)
        filters = list(warnings.filters)
        for n in (1, 3000):
            for _ in range(n):
                logging.log(1, "a graph break", work.relax(2))
            np.ones(2) / 0
            print(work.relax(n), filters == warnings.filters)
        probe.note_compiled("task")
    """
    hiding = dict.fromkeys(("coverage.py", "queue.py", "yaml.py"), "print('imported', __name__)")
    assert "Warning" in compare(tmp_path, {"script.py": script, "work.py": WORK} | hiding)
    assert notes(tmp_path) == ["task True"]


@pytest.mark.parametrize(
    "method",
    [
        pytest.param(x, marks=[] if x == "spawn" else pytest.mark.slow)
        for x in multiprocessing.get_all_start_methods()
    ],
)
def test_children_compile_too(tmp_path, method):
    script = f"""{WORK}
import multiprocessing, sys
import work

def main():
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        print(pool.map(task, [3000]), pool.map(work.task, [3000]))

if __name__ == "__main__":
    main()
"""
    compare(tmp_path, {"script.py": script, "work.py": WORK}, "script.py", method)
    assert notes(tmp_path) == ["task True"] * 2


@pytest.mark.slow
def test_joblibs_workers_compile_too(tmp_path):
    pytest.importorskip("joblib")
    script = f"""{WORK}
import joblib, work
for function in (work.task, task):
    print(joblib.Parallel(2)(joblib.delayed(function)(n) for n in (3000, 3001, 3002)))
"""
    compare(tmp_path, {"script.py": script, "work.py": WORK})
    # The script's own function arrives by value, as plain code.
    assert notes(tmp_path)[:3] == ["task True"] * 3


@pytest.mark.slow
def test_threads_share_a_hot_function(tmp_path):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        import probe, work
        with ThreadPoolExecutor(4) as pool:
            print(list(pool.map(work.relax, range(2000, 2016))))
        probe.note_compiled("threads")
    """
    compare(tmp_path, {"script.py": script, "work.py": WORK})
    assert notes(tmp_path) == ["threads True"]


def test_cloudpickle_sends_plain_code(tmp_path):
    pytest.importorskip("cloudpickle")
    script = """
        import cloudpickle

        def squares(n):
            for k in range(n):
                yield [(lambda: j * j)() for j in range(k)]

        def total(n):
            for row in squares(n):
                n += sum(row)
            return n

        for _ in range(2):
            sent = cloudpickle.dumps(total)
            print(b"tracejit" in sent, cloudpickle.loads(sent)(5), total(5))
    """
    assert compare(tmp_path, script) == "False 25 25\n" * 2


@pytest.mark.slow
def test_numba_and_jit_take_instrumented_functions(tmp_path):
    script = """
        import numba, tracejit

        def total(n):
            found = 0
            for k in range(n):
                found += (lambda j: j * j)(k)
            return found

        for _ in range(2):
            jitted = tracejit.jit(total)
            print(numba.njit(total)(9), jitted(9), jitted.stats().compiled_calls, total(9))
    """
    assert compare(tmp_path, script) == "204 204 1 204\n" * 2


DEBUGGED = """
    def inner(n):
        for k in range(n):
            n += k
        return n

    def outer():
        total = inner(2)
        breakpoint()
        for k in range(2):
            total += inner(k)
        return total

    print(outer())
"""


def test_the_debugger_steps_through_the_users_lines_only(tmp_path):
    assert "(Pdb) 2\n" in compare(tmp_path, DEBUGGED, stdin="p total - 1\n" + "s\n" * 16 + "c\n")


def test_a_line_tracer_sees_the_same_events(tmp_path):
    script = """
        import sys

        def tracer(frame, event, _):
            if frame.f_code.co_filename == __file__:
                print(event, frame.f_lineno)
                return tracer

        def total(n):
            found = 0
            for k in range(n):
                while found < k:
                    found += 1
            return found

        for _ in range(2):
            sys.settrace(tracer)
            total(3)
            sys.settrace(None)
            total(3)
    """
    assert "return" in compare(tmp_path, script)


def test_code_loaded_under_a_coverage_tool_is_left_alone(tmp_path):
    write(tmp_path, {"script.py": "import probe\nprobe.note_watched(probe.note)"})
    start = "import sys, tracejit.command_line as c; sys.settrace(lambda *_: None); c.main()"
    assert run(tmp_path, "-c", start, *AUTO[2:], "script.py") == (0, "")
    assert notes(tmp_path) == ["False"]
