"""Explanations, graphs, `verify` and the command line."""

import functools
import html.parser
import json
import logging
import shutil
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
from scripts import python, write_script

import tracejit
from tracejit.command_line import main
from tracejit.report import graph

X = np.arange(1.0, 7.0)
HOSTILE = '"\'\\N\n<script>alert(1)</script>{0}&lt;"""'
log = logging.getLogger("quiet")


def laplacian(u):
    return u[:-2] - 2 * u[1:-1] + u[2:]


def smooth(u, steps):
    for _ in range(steps):
        u[1:-1] += 0.25 * laplacian(u)
        log.info("peak %g", u.max())
    return np.fft.fft(u)


def label_of(explanation, code):
    return next(line for line in str(explanation).splitlines() if code in line).partition("|")[0]


@pytest.mark.no_jit_here("a report runs nothing")
def test_explain_tells_each_lines_fate_and_runs_nothing():
    jitted, u = tracejit.jit(smooth), np.arange(200_000.0) ** 2
    explanation = jitted.explain(u, 3)
    assert "kernel1 vectorised, threaded" in label_of(explanation, "return u[:-2]")
    assert "kernel1" in label_of(explanation, "0.25 * laplacian")
    assert "loop in Python" in label_of(explanation, "for _ in")
    assert "library call" in label_of(explanation, "np.fft.fft")
    assert "^^^\nGraph break:" in str(explanation)
    assert "lanes" in explanation.kernels[0].loops
    assert "ret" in explanation.kernels[0].assembly
    np.testing.assert_array_equal(u, np.arange(200_000.0) ** 2)
    assert jitted.stats() == type(jitted.stats())()


@pytest.mark.falls_back("the function is still cold")
def test_explain_gives_retraces_and_fallbacks():
    jitted = tracejit.jit(laplacian, hot=9)
    jitted(X)
    assert "u was float64[:], now int64[:]" in " ".join(str(jitted.explain(X.astype("i8"))).split())
    assert "threaded if larger" in str(jitted.explain(X))
    assert "tracing.py" not in str(tracejit.jit(functools.partial(laplacian)).explain(X))
    assert "falls back" in str(tracejit.jit(lambda x: locals()).explain(X))
    assert "no bytecode" in str(tracejit.jit(abs).explain(X))
    assert "no source to show" in str(tracejit.jit(eval("lambda x: x * 2")).explain(X))


@pytest.mark.no_jit_here("a report runs nothing")
def test_the_graph_has_clusters_and_dashed_order():
    dot = tracejit.jit(smooth).trace(X, 3).to_dot()
    assert dot.index('label="loop') < dot.index('label="kernel1')
    assert "style=dashed" in dot


class Tags(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.found = []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.found.append(tag)


def test_the_users_names_and_strings_stay_text(capsys):
    def f(table, text):
        print(text, "<script>")
        return table[HOSTILE] * 2

    f.__code__ = f.__code__.replace(co_name=HOSTILE, co_filename=HOSTILE)
    f.__name__ = f.__qualname__ = HOSTILE
    jitted, args = tracejit.jit(f, hot=0), ({HOSTILE: X}, "<script>\n")
    np.testing.assert_array_equal(jitted(*args), X * 2)
    assert jitted.stats().compiled_calls == 1
    trace, namespace = jitted.trace(*args), {}
    exec(trace.source, namespace)
    np.testing.assert_array_equal(namespace["run"](*args), X * 2)
    assert capsys.readouterr().out == "<script>\n <script>\n" * 2
    for shown in (trace, jitted.explain(*args), jitted.stats()):
        tags = Tags(shown._repr_html_()).found
        assert "div" in tags
        assert "script" not in tags
    if shutil.which("dot"):
        text = "".join(ElementTree.fromstring(graph.to_svg(trace.to_dot())).itertext())
        assert "\\N <script>alert(1)</script>{0}&lt;" in text


@pytest.mark.no_jit_here("`verify` keeps its calls out of the statistics")
def test_verify_uses_copies_that_keep_overlap_and_random_state():
    def f(target, source):
        overlaps.append(np.shares_memory(target, source))
        target += source * np.random.random()

    overlaps, x, calls = [], X.copy(), tracejit.stats().calls
    report = tracejit.jit(f).verify(x[1:], x[:-1])
    assert report and report.compiled and report.speedup > 0
    assert "Same results" in str(report)
    assert all(overlaps)
    np.testing.assert_array_equal(x, X)
    assert tracejit.stats().calls == calls


@pytest.mark.no_jit_here("`verify` keeps its calls out of the statistics")
def test_verify_reports_the_first_difference():
    ticks = iter(range(1000))

    def f(x):
        x[2] = next(ticks)

    report = tracejit.jit(f).verify(X)
    assert not report
    assert report.difference.startswith("args[0][2] is 0.0 in plain Python, but 1.0 when jitted")


SCRIPT = """
    import sys
    def main():
        f = tracejit.jit(lambda x: x * 2, hot=0)  # <script>
        print(f(np.ones(2)).sum(), sys.argv[1:], __name__)
    main()
    sys.exit(3)
"""


@pytest.mark.no_jit_here("it runs in child processes")
def test_run_keeps_arguments_and_status_and_writes_a_report(tmp_path):
    report = tmp_path / "report.html"
    command = "-m", "tracejit", "run", "--explain", "--html", report
    done = python(*command, write_script(tmp_path, SCRIPT), "--json", "a", check=False)
    assert (done.returncode, done.stdout) == (3, "4.0 ['--json', 'a'] __main__\n")
    assert "1 call: 1 compiled" in done.stderr
    assert "kernel1 vectorised" in done.stderr
    tags = Tags(report.read_text()).found
    assert "table" in tags
    assert not {"script", "link"} & set(tags)
    assert ("img" in tags) == bool(shutil.which("dot"))


@pytest.mark.no_jit_here("it runs in child processes")
def test_run_eager_with_json(tmp_path):
    script = write_script(tmp_path, SCRIPT)
    done = python("-m", "tracejit", "run", "--eager", "--json", script, check=False)
    assert json.loads(done.stderr)["eager_calls"] == 1


@pytest.mark.no_jit_here("it runs in child processes")
def test_run_shows_only_the_scripts_traceback(tmp_path):
    done = python("-m", "tracejit", "run", write_script(tmp_path, "1 / 0"), check=False)
    assert (done.returncode, done.stderr.count('  File "')) == (1, 1)
    assert "0 calls" in done.stderr


@pytest.mark.no_jit_here("it runs in child processes")
@pytest.mark.parametrize(
    "argv", [[], ["cache"], ["run", "missing.py"], ["run", "--html", "no/folder/a.html", __file__]]
)
def test_bad_commands_are_refused(argv):
    with pytest.raises(SystemExit, match="2"):
        main(argv)


def test_info_and_the_cache_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TRACEJIT_CACHE_DIR", str(tmp_path / "cache"))
    tracejit.jit(lambda x: x * 41.5, hot=0)(X)
    assert [main(argv) for argv in (["info"], ["cache", "info"])] == [0, 0]
    output = capsys.readouterr().out
    assert "threads" in output
    assert np.__version__ in output
    assert "entries  0" not in output
    main(["cache", "clear"]), main(["cache", "info"])
    assert "entries  0" in capsys.readouterr().out
