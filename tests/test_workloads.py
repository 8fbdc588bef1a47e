"""Every benchmark program compiles, and gives NumPy's result."""

import pytest

import tracejit
from bench.outcome import first_difference, observe
from bench.programs import all_programs

SCALE = 0.02


@pytest.mark.parametrize(
    "program",
    all_programs(),
    ids=lambda program: f"{program.suite}-{program.family}-{program.name}",
)
def test_program_compiles_and_matches_numpy(program):
    module = program.load()
    jitted = tracejit.jit(module.run, hot=0, strict=program.strict)

    # The second call has new data, which shows up anything frozen into the trace.
    for seed in (0, 1):
        expected = observe(module.run, module.inputs(SCALE, seed))
        actual = observe(jitted, module.inputs(SCALE, seed))
        assert first_difference(expected, actual, exact_types=True) is None

    stats = jitted.stats()
    assert (stats.compiled_calls, stats.eager_calls) == (2, 0), stats
    assert stats.kernels > 0, stats
