"""The host has at least the features that every CPU of its kind has."""

import llvmlite.binding as llvm
import pytest

from tracejit.backend import target

pytestmark = pytest.mark.no_jit_here("unit tests of CPU detection")


@pytest.mark.parametrize("listed", [{}, {"aes": False, "sve": False}, {"neon": False}])
def test_an_arm_cpu_has_neon_whatever_it_lists(monkeypatch, listed):
    monkeypatch.delenv("NUMBA_CPU_NAME", raising=False)
    monkeypatch.delenv("NUMBA_CPU_FEATURES", raising=False)
    monkeypatch.setattr(llvm, "get_process_triple", lambda: target.NEON.triple)
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: "generic")
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: llvm.FeatureMap(listed))
    assert target.host.__wrapped__().features == target.NEON.features
