"""`tools.performance` turns the benchmark's JSON into the headline, the chart and the tables."""

import json
import shutil
from dataclasses import asdict
from xml.etree import ElementTree

import pytest
from scripts import ROOT

from bench import report
from bench.programs import Program
from bench.records import Measurement, Row, Settings, Work
from bench.whole_scripts import Timing
from tools import performance

pytestmark = pytest.mark.no_jit_here("it formats figures")

MACHINE = {"CPU": "a test CPU", "Software": "Linux, numpy 2", "Environment": "no overrides"}
FAILED = Measurement("any", "failed")


def measured(speedup, compile_seconds=1.0):
    half = Work(compile_seconds / 2, 1, 1)
    works = {"first_work": half, "later_work": half, "warm_work": Work(0.05, 0, 0)}
    return Measurement("any", seconds=1 / speedup, numpy_seconds=1.0, first_call_seconds=2, **works)


def save(path, suite, family, scale=1.0, **programs):
    rows = [Row(Program(path.with_stem(name), family, suite), x) for name, x in programs.items()]
    path.write_text(json.dumps(report.json_report(rows, MACHINE, Settings(scale))))
    return str(path)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "docs").mkdir()
    for name in ("README.md", "docs/performance.md"):
        shutil.copy(ROOT / name, tmp_path / name)
    return tmp_path


def test_kernels_and_applications_are_reported_apart(root):
    own = {"a": {"tracejit": measured(4, 0.3)}, "b": {"tracejit": measured(100, 0.5)}}
    peers = {"a": {"numba": measured(9), "jax": measured(2)}, "b": {"numba": FAILED, "jax": FAILED}}
    whole = {"c": {"tracejit": measured(25, 1.5)}, "d": {"tracejit": FAILED}}
    scripts = [asdict(Timing("e", "same", 8, 2, 1)), asdict(Timing("f", "DIFFERS", 8, 2, 1))]
    run = {"machine": MACHINE, "settings": {"scale": 1, "repeats": 1}, "scripts": scripts}
    (root / "scripts.json").write_text(json.dumps(run))
    files = [
        save(root / "own.json", "workloads", "stencil", **own),
        save(root / "peers.json", "workloads", "stencil", **peers),
        save(root / "whole.json", "applications", "objects", **whole),
        str(root / "scripts.json"),
    ]
    performance.main(files, root)

    readme, page = ((root / x).read_text("utf-8") for x in ("README.md", "docs/performance.md"))
    for text in (readme, page):
        assert "| **20x** | 4.0x to 100x | 0.4 s | 0.05 s |" in text
        assert "| **5.0x** | 1.00x to 25x | 1.5 s | 0.05 s |" in text
        assert "the best of Numba and JAX for each gains 3.0x" in text
    assert "| `b` | stencil | 1000 | 100x | fails | fails | 500 | 2000 |  |" in page
    assert "| `e` | 8.00 | 2.00 | 4.0x | 1.00 | 8.0x |\n| `f` | 8.00 | 2.00 | fails |" in page
    labels = set(ElementTree.parse(root / "docs" / "performance.svg").getroot().itertext())
    assert labels >= {"Kernels: 0.4 s to compile", "Applications: 1.5 s to compile", "20x", "5.0x"}


@pytest.mark.parametrize("suite", ["classics", "applications", "everyday"])
def test_one_set_alone_leaves_the_headline(root, suite):
    performance.main([save(root / "x.json", suite, "loop", a={"tracejit": measured(7)})], root)
    assert "| `a` | loop | 1000 | 7.0x |" in (root / "docs" / "performance.md").read_text("utf-8")
    assert (root / "README.md").read_bytes() == (ROOT / "README.md").read_bytes()


@pytest.mark.parametrize(
    ("scale", "engine", "message"), [(10, "tracejit", "at scale 1"), (1, "jax", "figures for a")]
)
def test_figures_that_would_mislead_are_refused(root, capsys, scale, engine, message):
    file = save(root / "x.json", "workloads", "loop", scale, a={engine: measured(7)})
    with pytest.raises(SystemExit):
        performance.main([file], root)
    assert message in capsys.readouterr().err
