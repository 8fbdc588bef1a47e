"""A program cannot tell `tracejit run --auto` from `python`."""

import signal
import sys
import zipfile

import pytest
from launch.harness import AUTO, compare, notes, run, write

pytestmark = pytest.mark.no_jit_here("it runs in child processes")

SURROUNDINGS = '''
    """The docstring."""
    import sys

    shown = {k: v for k, v in globals().items() if k not in ("__loader__", "__spec__")}
    print(list(globals()), shown, __spec__ and (__spec__.name, __spec__.origin))
    print(sys.argv, sys.path, vars(sys.modules["__main__"]) is globals(), input())
    for _ in range(2):
        print(sorted(locals()) == dir())
'''


@pytest.mark.parametrize(
    "command",
    [
        ["script.py", "--auto", "-m", "--", "a b"],
        ["./tools/../script.py", "--"],
        ["-m", "script", "-h"],
        ["-m", "tools.inner"],
        ["-m", "tools"],
        ["tools"],
        ["packed.zip", "1"],
    ],
    ids=" ".join,
)
def test_the_main_module_and_its_surroundings(tmp_path, command):
    with zipfile.ZipFile(tmp_path / "packed.zip", "w") as packed:
        packed.writestr("__main__.py", "import sys; print(sys.argv, sys.path, __file__, input())")
    names = "script.py", "tools/inner.py", "tools/__main__.py"
    assert "typed" in compare(tmp_path, dict.fromkeys(names, SURROUNDINGS), *command, stdin="typed")


ENDINGS = {
    "a status": ("sys.exit(7)", 7),
    "a message": ("sys.exit('no input')", 1),
    "a chain": (
        "try: {}[n]\n        except KeyError as error: raise OSError(2, 'x') from error",
        1,
    ),
    "an interrupt": ("raise KeyboardInterrupt", -signal.SIGINT),
    "a hook": ("sys.excepthook = lambda *x: traceback.print_tb(x[2]); [][n]", 1),
    "a broken import": ("import broken", 1),
    "a failing import": ("import failing", 1),
    "a missing import": ("import absent", 1),
    "wrong arguments": ("end(1, 2)", 1),
    "recursion": ("sys.tracebacklimit = 0; end(n)", 1),
}


@pytest.mark.skipif(sys.platform == "win32", reason="an interrupt has another status")
@pytest.mark.parametrize("ending", ENDINGS)
def test_how_a_program_ends(tmp_path, ending):
    statement, status = ENDINGS[ending]
    script = f"""
import atexit, sys, threading, traceback
atexit.register(print, "at exit")
threading.Thread(target=lambda: (threading.main_thread().join(), print("thread"))).start()
def end(n):
    for _ in range(n):
        {statement}
print("before")
end(1)
"""
    files = {"script.py": script, "broken.py": "def f(:\n", "failing.py": "for x in 1, 0: 1 / x"}
    assert "at exit" in compare(tmp_path, files, status=status)


@pytest.mark.parametrize("source", ["print(1)\nx = (1 +\n", "for x in ():\nprint(x)", "return 3"])
def test_a_syntax_error(tmp_path, source):
    assert "Error" in compare(tmp_path, source, status=1)


def test_the_installed_command_survives_the_loss_of_its_own_frames(tmp_path):
    command = "import sys\nfrom tracejit.__main__ import main\nsys.exit(main())"
    write(tmp_path, {"bin/tracejit": command, "script.py": "x = ("})
    found = run(tmp_path, "bin/tracejit", "run", "--auto", "script.py", PYTHONMALLOC="debug")
    assert found == run(tmp_path, "script.py")


def test_a_module_that_fails_or_is_missing(tmp_path):
    assert "Zero" in compare(tmp_path, "for x in 1, 0: 1 / x", "-m", "script", status=1)
    assert "No module named absent" in compare(tmp_path, "", "-m", "absent", status=1)


def test_warnings_and_logging_name_the_users_lines(tmp_path):
    script = """
        import logging, warnings
        import old
        logging.basicConfig(format="%(funcName)s:%(lineno)d %(message)s")

        def check(*values, **options):
            for x in values:
                warnings.warn(f"{x} {options}", stacklevel=2)
                logging.warning("seen", stacklevel=2)

        def main():
            for k in range(2):
                check(k, k is 1, strict=True)

        main()
    """
    old = "import warnings\nwarnings.warn('old', DeprecationWarning, stacklevel=2)"
    assert "script.py:2: Dep" in compare(tmp_path, {"script.py": script, "old.py": old})


def test_a_short_script_loads_neither_numpy_nor_the_compiler(tmp_path):
    script = """
        import sys
        import probe

        def total(n):
            return sum([k * k for k in range(n)])

        for n in range(40):
            print(total(n))
        probe.note_watched(total)
        heavy = "numpy", "numba", "tracejit.ir.", "tracejit.frontend.interpreter"
        print([name for name in sys.modules if name.startswith(heavy)])
    """
    assert compare(tmp_path, script).endswith("[]\n")
    assert notes(tmp_path) == ["True"]


def test_statistics_are_printed_only_if_asked_for(tmp_path):
    write(tmp_path, {"script.py": ""})
    assert "0 calls" in run(tmp_path, *AUTO, "--stats", "script.py")[1]


def test_eager_mode_leaves_the_code_alone(tmp_path):
    compare(tmp_path, "import probe\nprobe.note_watched(probe.note)", TRACEJIT_EAGER="1")
    run(tmp_path, *AUTO, "--eager", "script.py")
    assert notes(tmp_path) == ["False", "False"]
