"""Code for an Intel Mac runs on x86-64 Linux. `make test-arm` does the same for Apple silicon."""

import sys

import pytest
from scripts import ROOT, python

from tracejit.backend import target

pytestmark = pytest.mark.no_jit_here("it runs other tests in a child process")


@pytest.mark.skipif(
    sys.platform != "linux" or not target.host().is_x86, reason="needs x86-64 Linux"
)
def test_float16_on_a_cpu_that_cannot_convert_it():
    """Rosetta long offered no F16C. LLVM then calls our helpers, in a way of Apple's own."""
    test = ROOT / "tests" / "backend" / "test_elements.py::test_edge_values[add]"
    options = "-q", "-p", "no:cacheprovider", "-p", "mach_o"
    done = python("-m", "pytest", *options, test, NUMBA_CPU_NAME="x86-64-v2")
    assert "Linked 0 " not in done.stdout
