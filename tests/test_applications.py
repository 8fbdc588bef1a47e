"""Every application gives plain Python's result, from an empty disk cache and from a filled one."""

import pytest

import tracejit
from bench.outcome import first_difference, observe
from bench.programs import applications

SCALE = 0.02


@pytest.mark.slow
@pytest.mark.any_path("with default options, what is not worth compiling runs in Python")
@pytest.mark.parametrize("program", applications(), ids=lambda each: f"{each.family}-{each.name}")
def test_application_matches_plain_python(program):
    if program.missing:
        pytest.skip(f"it needs {program.missing}")
    plain = program.load()
    # New data shows up anything frozen into a trace. A new copy of the module loads from disk.
    for seeds in ((0, 1), (2,)):
        module = program.load()
        jitted = tracejit.jit(module.run)
        for seed in seeds:
            expected = observe(plain.run, plain.inputs(SCALE, seed))
            actual = observe(jitted, module.inputs(SCALE, seed))
            assert first_difference(expected, actual, exact_types=True) is None
