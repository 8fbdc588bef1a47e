"""Kernels hold vector instructions for each kind of CPU, and run on those that this one can."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

from kernels.harness import lowered, noise
from tracejit.backend import machine, target
from tracejit.backend.emit import emit_kernel

pytestmark = pytest.mark.no_jit_here("it reads assembly, or runs other tests in a child process")


def mixture(x, image):
    for _ in range(2):
        x[1:] += np.sqrt(x[1:] * 0.5) * x.max()
    return np.exp(-x).sum(), np.stack((image[:, 0] + image[:, 2], image[:, 1]), axis=-1)


@pytest.mark.parametrize(
    ("cpu", "instruction"),
    [
        (target.AVX512, r"vsqrtpd\s.*zmm"),
        (target.AVX2, r"vsqrtpd\s.*ymm"),
        (target.X86_64, r"sqrtpd\s.*xmm"),
        (target.NEON, r"fsqrt\s+v\d+\.2d"),
    ],
    ids=["avx512", "avx2", "x86-64", "neon"],
)
def test_kernels_use_the_full_width(cpu, instruction):
    args = noise(1000), np.ones((1000, 3), np.uint8)
    kernel = lowered(mixture, *args, vector_bytes=machine.vector_bytes(cpu.features))
    module = emit_kernel(kernel, cpu.features, threads=0).module
    assert re.search(instruction, machine.assembly(module, cpu))


@pytest.mark.parametrize("cpu", [target.AVX2, target.X86_64], ids=["avx2", "x86-64"])
@pytest.mark.slow
def test_kernels_run_on_narrower_cpus(cpu):
    if not cpu.features <= machine.host_features():
        pytest.skip("this machine cannot run that code")
    environment = os.environ | {"NUMBA_CPU_NAME": cpu.cpu, "NUMBA_CPU_FEATURES": cpu.settings}
    folder = os.path.dirname(__file__)
    tests = [os.path.join(folder, name) for name in ("test_fusion.py", "test_loops.py")]
    chosen = "not thread_count and not short_integers and not accurate"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", chosen, *tests]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-3000:]
