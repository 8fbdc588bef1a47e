"""The verifiers, the printer and the evaluator, on real traces."""

import pytest

import tracejit
from bench.outcome import first_difference, observe
from bench.programs import all_programs
from tracejit.backend.emit import is_supported
from tracejit.ir.nest_verifier import verify_nest
from tracejit.ir.printer import format_nest
from tracejit.ir.verifier import verify
from tracejit.lowering.lower import lower
from tracejit.passes.pipeline import optimise
from tracejit.report.graph import to_dot
from tracejit.report.listing import listing
from tracejit.runtime.wrapper import dispatcher_of

SCALE = 0.002
programs = pytest.mark.parametrize("program", all_programs(), ids=lambda program: program.name)


def trace_of(function, *args):
    return dispatcher_of(tracejit.jit(function)).tracing.preview(args, {})


@pytest.mark.no_jit_here("it only traces")
@programs
def test_traces_are_legal_and_printable_before_and_after_the_passes(program):
    module = program.load()
    trace = trace_of(module.run, *module.inputs(SCALE, 0))
    verify(trace)
    assert f"# {program.name}.py:" in str(trace)
    compile(listing(trace, ""), "listing", "exec")

    kernels = optimise(trace, is_supported).kernels
    verify(trace)
    assert "kernel1(" in str(trace)
    assert "kernel1," in to_dot(trace)
    lowered = lower(kernels[0], 32)
    verify_nest(lowered.inputs, lowered.body, lowered.outputs)
    assert "\n" in format_nest("kernel", lowered.inputs, lowered.body, lowered.outputs)


@programs
def test_the_evaluator_matches_the_plain_function(program, monkeypatch):
    monkeypatch.setenv("TRACEJIT_INTERPRET", "1")
    module = program.load()
    evaluated = tracejit.jit(module.run)
    expected = observe(module.run, module.inputs(SCALE, 0))
    found = observe(evaluated, module.inputs(SCALE, 0))
    assert first_difference(expected, found, exact_types=True) is None
    assert (evaluated.stats().trace_runs, evaluated.stats().kernels) == (1, 0)
