"""The verifier, the printer and the evaluator, on real traces."""

import numpy as np
import pytest

import tracejit
from bench.outcome import first_difference, observe
from bench.programs import all_programs
from tracejit.backend.emit import is_supported
from tracejit.ir.nodes import Node, Op, walk
from tracejit.ir.printer import format_nest
from tracejit.ir.values import FLOAT, Array, Value
from tracejit.ir.verifier import InvalidTraceError, verify
from tracejit.lowering.lower import lower
from tracejit.passes.pipeline import optimise
from tracejit.report.graph import to_dot
from tracejit.report.listing import listing
from tracejit.runtime.wrapper import dispatcher_of

SCALE = 0.002
programs = pytest.mark.parametrize("program", all_programs(), ids=lambda program: program.name)


def trace_of(function, *args):
    return dispatcher_of(tracejit.jit(function)).tracing.preview(args, {})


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
    assert "\n" in format_nest("kernel", lowered.inputs, lowered.body, lowered.outputs)


@programs
def test_the_evaluator_matches_the_plain_function(program, monkeypatch):
    monkeypatch.setenv("TRACEJIT_INTERPRET", "1")
    module = program.load()
    evaluated = tracejit.jit(module.run)
    expected = observe(module.run, module.inputs(SCALE, 0))
    found = observe(evaluated, module.inputs(SCALE, 0))
    assert first_difference(expected, found, exact_types=True) is None
    assert (evaluated.stats().compiled_calls, evaluated.stats().kernels) == (1, 0)


def sample(x, n):
    for i in range(n):
        x[i] = (x * 2).sum()
    return x


def first(trace, op):
    return next(node for node in walk(trace.body) if node.op is op)


def use_an_unknown_value(trace):
    first(trace, Op.STORE).inputs[1] = Value(FLOAT)


def use_a_value_after_its_region(trace):
    trace.body[-1].inputs = [first(trace, Op.REDUCE).result]


def store_another_dtype(trace):
    first(trace, Op.STORE).inputs[1] = np.float32(1)


def drop_an_index(trace):
    first(trace, Op.STORE).inputs.pop()


def change_a_rank(trace):
    first(trace, Op.REDUCE).inputs[0].type = Array.dense(np.dtype(float), (2, 2))


def jump_elsewhere(trace):
    first(trace, Op.JUMP).attrs["target"] = Node(Op.LOOP)


def pass_too_much(trace):
    first(trace, Op.JUMP).inputs.append(1)


def fall_off_a_loop(trace):
    first(trace, Op.LOOP).body.pop()


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (use_an_unknown_value, "not in scope"),
        (use_a_value_after_its_region, "not in scope"),
        (store_another_dtype, "needs a cast"),
        (drop_an_index, "index for each axis"),
        (change_a_rank, "broadcast"),
        (jump_elsewhere, "does not enclose"),
        (pass_too_much, "must pass"),
        (fall_off_a_loop, "falls off"),
    ],
)
def test_the_verifier_finds_damage(damage, complaint):
    trace = trace_of(sample, np.ones(5), 3)
    verify(trace)
    damage(trace)
    with pytest.raises(InvalidTraceError, match=complaint):
        verify(trace)
