"""The schedule as `explain` prints it."""

import re

import numpy as np
import pytest
from scripts import ROOT, python, write_script

import tracejit
from tracejit.lowering.schedule import Transform

pytestmark = pytest.mark.no_jit_here("explain runs nothing")

MANUAL = (ROOT / "docs" / "debugging.md").read_text().partition("## The schedule")[2]
EXAMPLE, OUTPUT = re.findall(r"```\w+\n(.*?)```", MANUAL, re.DOTALL)[:2]


def any_cpu(text):
    return re.sub(r"\d+ lanes", "some lanes", text.strip())


def test_the_manual_shows_what_is_printed(capsys):
    exec(compile(EXAMPLE, "decay.py", "exec"), {"np": np, "tracejit": tracejit})
    assert any_cpu(capsys.readouterr().out) == any_cpu(OUTPUT)


@pytest.mark.parametrize("transform", Transform)
def test_the_manual_explains_every_entry(transform):
    assert f"| `{re.split(r' [(]|[{]', transform.value)[0]}" in MANUAL


def test_a_fused_loop_gives_its_span_of_lines():
    source = """def f(x):
        while x[0] < 9:
            x += 1
            x *= 2
    """
    exec(compile(source, "f.py", "exec"), scope := {})
    assert any_cpu(tracejit.jit(scope["f"]).explain(np.zeros(99)).schedule).splitlines() == [
        "kernel1",
        "  while loop at f.py:2      in order",
        "    array loop at f.py:3-4  threads if larger, vectorise (some lanes)",
    ]


def test_each_kernel_is_listed():
    def f(x):
        y = x + 1
        print(end="")
        return y + 1

    explanation = tracejit.jit(f).explain(np.zeros(99))
    first, second = explanation.kernels
    assert explanation.schedule == f"{first.schedule}\n\n{second.schedule}"
    assert second.schedule.startswith("kernel2\n  array loop at test_explain.py:")


def test_a_trace_from_the_disk_cache_has_the_same_schedule(tmp_path):
    script = write_script(
        tmp_path,
        """
        from tracejit.runtime import tracing
        from tracejit.runtime.inspection import explain_all
        from tracejit.runtime.jitted import dispatcher_of

        traced, trace_call = [], tracing.trace_call
        tracing.trace_call = lambda *args: traced.append(1) or trace_call(*args)

        @tracejit.jit(hot=0)
        def decay(a):
            for j in range(1, a.shape[1]):
                a[:, j] += 0.5 * a[:, j - 1]

        decay(np.zeros((2048, 512)))
        ((_, explanation),) = explain_all([dispatcher_of(decay)])
        print(len(traced), explanation.schedule)
        """,
    )
    first, second = (python(script, TRACEJIT_CACHE_DIR=str(tmp_path / "c")).stdout for _ in "12")
    assert "interchange (strips of 8), threads\n" in first
    assert (first[0], second[0], second[1:]) == ("1", "0", first[1:])
