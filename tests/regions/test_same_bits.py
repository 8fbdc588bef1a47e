"""What is compiled, and from which iteration, does not depend on how fast the machine is."""

import contextlib
import subprocess
import sys

import pytest
from scripts import python

pytestmark = pytest.mark.no_jit_here("the programs run in child processes")

#: The map is chaotic, so a last bit that differs in any iteration changes the whole result.
PROGRAM = """
import hashlib, json, sys, time
import numpy as np

def step(u):
    return np.abs(np.sin(3.7 * u + np.exp(u).mean())) ** 1.1

def main(text):
    settings = json.loads(text)
    u, n = np.random.default_rng(settings["seed"]).random(20_000), 0
    while n < settings["steps"]:
        u, n = step(u), n + 1
    return u

if "stalling" in sys.argv:  # Every clock leaps ahead, as if the process had waited for a core.
    import itertools
    for name in ("monotonic", "perf_counter", "process_time", "thread_time", "time"):
        setattr(time, name, itertools.count(getattr(time, name)(), 0.3).__next__)
if "decorated" in sys.argv:
    import tracejit
    main = tracejit.jit(main)
print(hashlib.sha256(main('{"seed": 1, "steps": %s}' % sys.argv[1])).hexdigest())
"""


@contextlib.contextmanager
def busy_machine():
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(3)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


@pytest.mark.parametrize("how", ["decorated", pytest.param("auto", marks=pytest.mark.slow)])
def test_a_seeded_program_gives_the_same_bits_on_a_busy_machine(how, tmp_path):
    (script := tmp_path / "chaos.py").write_text(PROGRAM)
    steps = 1500 if how == "auto" else 100
    command = ["-m", "tracejit", "run", "--auto"] * (how == "auto") + [script, steps, how]

    def run(cache, *more):
        return python(*command, *more, TRACEJIT_CACHE_DIR=str(tmp_path / cache)).stdout

    idle = run("idle")
    with busy_machine():
        assert run("busy", "stalling") == idle
    assert python(script, steps).stdout != idle, "compiled code never ran, or gave NumPy's bits"
