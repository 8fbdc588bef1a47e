"""A cell that starts with `%%jit` acts as it would with a comment in that place."""

import pytest
from launch.harness import notes, run, write

pytestmark = pytest.mark.no_jit_here("it runs in child processes")

SESSION = r"""
    import sys
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config
    import probe

    config = Config({"HistoryManager": {"enabled": False}, "InteractiveShell": {"xmode": "Plain"}})
    shell = InteractiveShell.instance(config=config, colors="nocolor")
    first = sys.argv[1]

    def cell(source):
        result = shell.run_cell(source.replace("FIRST", first), store_history=True)
        print(result.success, result.result)

    cell("%load_ext tracejit")
    cell("%reload_ext tracejit")
    cell("import asyncio, inspect, numpy as np, probe; probe.hurry()")
    LOOP = "FIRST\nu = np.ones(9)\nfor k in range(3000):\n    u = u * 0.5 + 1\nu.sum() + k"
    for _ in range(2):
        cell(LOOP)
        cell("probe.note_compiled('loop')")
    cell("\nFIRST\ndef f(n):\n    while n > 0:\n        n -= 1\n    return 1 / n\nf(-1);")
    cell("def g(): pass\nprobe.note_watched(f, g)\ninspect.getsource(f)")
    cell("FIRST\nfor k in range(2):\n    await asyncio.sleep(0)\n    n = k * 2 + 1\nn")
    cell("FIRST\nawait asyncio.sleep(0, 'late')")
    cell("FIRST\n%pwd\nprint('before')\nf(3)")
    cell("FIRST\nx = (1 +")
    cell("FIRST")
    if first == "%%jit":
        assert shell.run_cell_magic("jit", "", "def h(): pass\nprobe.note_watched(h)\n7") == 7
        assert "no options" in str(shell.run_cell("%%jit fast\n1").error_in_exec)
        shell.run_cell("%unload_ext tracejit")
        assert not shell.run_cell("%%jit\n1").success
"""


@pytest.mark.slow
def test_a_session(tmp_path):
    pytest.importorskip("IPython")
    write(tmp_path, {"session.py": SESSION})
    home = {"IPYTHONDIR": str(tmp_path), "PYTHONUNBUFFERED": "1"}
    status, plain = run(tmp_path, "session.py", "# plain", **home)
    assert (status, notes(tmp_path)) == (0, ["loop False", "loop False", "False False"]), plain
    (tmp_path / "notes").unlink()
    status, jitted = run(tmp_path, "session.py", "%%jit", **home)
    assert (status, jitted[: len(plain)]) == (0, plain)
    assert notes(tmp_path) == ["loop True", "loop True", "True False", "True"]
    assert "late" in plain and "ZeroDivisionError" in plain
