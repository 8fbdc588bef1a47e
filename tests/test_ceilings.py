"""The ports to C compute what their programs do."""

import shutil
import sys

import pytest

from bench.ceilings.__main__ import main
from bench.programs import select


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs GCC")
def test_each_port_agrees_with_its_program(capsys, monkeypatch):
    monkeypatch.setenv("CC", "gcc")
    names = [program.name for program in select(["large"], "applications")]
    assert main([*names, "--scale", "0.02", "--repeats", "1"]) == 0
    rows = capsys.readouterr().out.splitlines()[3:]
    assert [(row.split()[0], row.count(" ms")) for row in rows] == [(name, 3) for name in names]
