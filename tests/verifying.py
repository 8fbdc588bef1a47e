"""Verifies the IR after every pass and after lowering. The tests and the fuzzer switch this on.

The runtime takes an invalid program for a fault of the compiler's, logs it and runs plain Python.
So as a pytest plugin, this also fails the test during which it happened.
"""

import contextlib

import pytest

from tracejit.backend.emit import entry
from tracejit.ir.nest_verifier import verify_nest
from tracejit.ir.verifier import InvalidIRError, verify
from tracejit.passes import pipeline

found = []


@contextlib.contextmanager
def _after(step):
    try:
        yield
    except InvalidIRError as error:
        found.append(f"after {step}: {error}")
        error.add_note(f"after {step}")
        raise


def _verify_trace(step, trace):
    with _after(step):
        verify(trace)


def _verify_nest(kernel):
    with _after("lowering"):
        verify_nest(kernel.inputs, kernel.body, kernel.outputs)


def switch_on():
    if _verify_trace not in pipeline.OBSERVERS:
        pipeline.OBSERVERS.append(_verify_trace)
        entry.OBSERVERS.append(_verify_nest)


@pytest.fixture(autouse=True)
def valid_ir():
    switch_on()
    found.clear()
    yield
    assert not found
