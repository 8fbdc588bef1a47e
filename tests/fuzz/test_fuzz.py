"""A short seeded run of the fuzzer."""

import contextlib
import itertools
import random

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from fuzz import (
    arraylikes,
    gradients,
    object_programs,
    objects,
    polls,
    regions,
    shortcuts,
    stencils,
)
from fuzz.generator import generate
from fuzz.oracle import judge
from fuzz.shrink import shrink
from fuzz.worker import Worker
from tracejit.backend.target import host_features

pytestmark = pytest.mark.no_jit_here(
    "a child process runs the programs; each test counts the compiled"
)

programs = st.randoms(use_true_random=True).map(generate)


@pytest.mark.parametrize(
    ("cpu", "count"),
    [
        (None, 8),
        pytest.param(None, 24, marks=pytest.mark.slow),
        *(pytest.param(cpu, 8, marks=pytest.mark.slow) for cpu in ("haswell", "x86-64")),
    ],
)
def test_random_programs_keep_the_contract(cpu, count, monkeypatch):
    if cpu is not None:
        if "avx2" not in host_features():
            pytest.skip("this CPU cannot run that code")
        monkeypatch.setenv("NUMBA_CPU_NAME", cpu)
    compiled = []

    # Our own shrinker edits the source, which takes far fewer compilations than Hypothesis's.
    @settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(programs)
    def check(program):
        verdict = worker.judge(program)
        compiled.append(verdict.compiled)
        assert not verdict.kind, (
            verdict.text,
            shrink(program, lambda option: worker.judge(option).kind == verdict.kind, 20),
        )

    with contextlib.closing(Worker(judge)) as worker:
        check()
    assert sum(compiled) >= 0.8 * len(compiled)


@pytest.mark.slow
def test_random_programs_survive_native_drivers():
    with contextlib.closing(Worker(shortcuts.judge)) as worker:
        verdicts = [worker.judge(generate(random.Random(seed))) for seed in range(12)]
    assert [verdict for verdict in verdicts if verdict.kind] == []
    assert sum(verdict.compiled for verdict in verdicts) >= 8


@pytest.mark.slow
@pytest.mark.parametrize("mode", [polls, regions], ids=["exits at polls", "regions"])
def test_random_loops_survive_leaving_and_entering_compiled_code(mode):
    candidates = (generate(random.Random(seed)) for seed in itertools.count())
    with_loops = itertools.islice((x for x in candidates if "  for " in x.source), 6)
    with contextlib.closing(Worker(mode.judge)) as worker:
        verdicts = list(map(worker.judge, with_loops))
    assert [verdict for verdict in verdicts if verdict.kind] == []
    assert sum(verdict.compiled for verdict in verdicts) >= 4


def test_random_stencils_survive_tiny_tiles():
    with contextlib.closing(Worker(stencils.judge)) as worker:
        verdicts = [worker.judge(stencils.generate(random.Random(seed))) for seed in range(6)]
    assert [verdict for verdict in verdicts if verdict.kind] == []
    assert sum(verdict.compiled for verdict in verdicts) >= 2


@pytest.mark.slow
def test_random_programs_over_array_likes():
    with contextlib.closing(Worker(arraylikes.judge)) as worker:
        verdicts = [worker.judge(arraylikes.generate(random.Random(seed))) for seed in range(10)]
    assert [verdict for verdict in verdicts if verdict.kind] == []
    assert sum(verdict.compiled for verdict in verdicts) >= 4


@pytest.mark.slow
def test_random_programs_on_objects():
    with contextlib.closing(Worker(objects.judge)) as worker:
        verdicts = [worker.judge(object_programs.generate(random.Random(k))) for k in range(8)]
    assert [verdict for verdict in verdicts if verdict.kind] == []
    assert sum(verdict.compiled for verdict in verdicts) >= 6


@pytest.mark.slow
def test_gradients_of_random_programs_match_finite_differences():
    with contextlib.closing(Worker(gradients.judge)) as worker:
        verdicts = [worker.judge(gradients.generate(random.Random(seed))) for seed in range(10)]
    assert [verdict for verdict in verdicts if verdict.kind] == []
    assert sum(verdict.compiled for verdict in verdicts) >= 4
