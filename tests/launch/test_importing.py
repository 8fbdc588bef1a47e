"""Which modules are instrumented, and that they are otherwise ordinary modules."""

import marshal

import pytest
from launch.harness import compare, notes, run, write

import tracejit

pytestmark = pytest.mark.no_jit_here("it runs in child processes")

MODULE = """
    def total(n):
        '''A sum.

        >>> total(4)
        6
        '''
        found = 0
        for k in range(n):
            found += k
        return found
"""


def test_the_users_modules_below_the_script_are_selected(tmp_path):
    script = """
        import sys
        sys.path += [sys.path[0] + x for x in ("/src", "/env/site-packages", "/../far")]
        import textwrap, probe, wave, package.inner, namespace.inner, nested, installed, distant
        probe.note_watched(wave.total, package.inner.total, namespace.inner.total, nested.total)
        probe.note_watched(installed.total, distant.total, textwrap.dedent)
    """
    names = "wave", "package/__init__", "package/inner", "namespace/inner", "src/nested"
    names += "env/site-packages/installed", "../far/distant"
    folder = tmp_path / "project"
    compare(folder, {"script.py": script} | {f"{name}.py": MODULE for name in names})
    assert notes(folder) == ["True True True True", "False False False"]


def test_tools_that_look_at_modules_and_functions(tmp_path):
    script = """
        import doctest, importlib, inspect, pickle, pkgutil
        import probe, sums

        for _ in range(2):
            print(inspect.getsource(sums.total), inspect.signature(sums.total), sums.total.__doc__)
            print(pickle.loads(pickle.dumps(sums.total))(5), doctest.testmod(sums))
        print(sums.__cached__, len(pkgutil.get_data("sums", "sums.py")))
        before = sums.total
        probe.note_watched(importlib.reload(sums).total)
        print(sums.total is before, sums.total(3))
    """
    assert "attempted=1" in compare(tmp_path, {"script.py": script, "sums.py": MODULE})
    assert notes(tmp_path) == ["True"]


def test_pycache_holds_plain_code(tmp_path):
    write(tmp_path, {"script.py": "import sums; sums.total(3)", "sums.py": MODULE})
    written = []
    for how in (("-m", "tracejit", "run", "--auto"), ()):
        keeps = {"PYTHONDONTWRITEBYTECODE": "1"}
        script = "import sys; sys.dont_write_bytecode = False; sys.pycache_prefix = None"
        (tmp_path / "script.py").write_text(f"{script}\nimport sums")
        assert run(tmp_path, *how, "script.py", **keeps) == (0, "")
        (cached,) = tmp_path.glob("__pycache__/sums.*")
        written.append(marshal.loads(cached.read_bytes()[16:]))
        cached.unlink()
    assert written[0] == written[1]


def test_auto_selects_by_name_before_or_after_the_import(tmp_path):
    script = """
        import tracejit, early
        from early import total
        tracejit.auto("package.inner", "early", "namespace.deep.inner")
        import probe, package, package.innermost, namespace.deep.inner
        probe.note_watched(package.inner.total, total, namespace.deep.inner.total)
        probe.note_watched(package.innermost.total, probe.note)
        print(total(4))
    """
    names = "early", "package/inner", "package/innermost", "namespace/deep/inner"
    files = {f"{name}.py": MODULE for name in names}
    write(tmp_path, files | {"script.py": script, "package/__init__.py": "from . import inner"})
    assert run(tmp_path, "script.py") == (0, "6\n")
    assert notes(tmp_path) == ["True True True", "False False"]


@pytest.mark.parametrize(
    ("names", "error", "message"),
    [
        ((), TypeError, "needs the name"),
        ((pytest,), TypeError, "not module"),
        ((lambda: 0,), TypeError, "use jit"),
        ((["a"],), TypeError, "not list"),
        (("",), ValueError, "not a name"),
        (("src/model.py",), ValueError, "not a name"),
        (("absent",), ModuleNotFoundError, "'absent'"),
        (("pytest.absent",), ModuleNotFoundError, "'pytest.absent'"),
        (("numpy.linalg",), ValueError, "runs on"),
        (("json",), ValueError, "runs on"),
        (("sys",), ValueError, "runs on"),
    ],
)
def test_auto_refuses(names, error, message):
    with pytest.raises(error, match=message):
        tracejit.auto(*names)
