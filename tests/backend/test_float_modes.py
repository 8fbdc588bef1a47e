"""Every thread computes in the caller's floating-point mode."""

import contextlib
import ctypes
import platform

import numpy as np
import pytest

import tracejit
from tracejit.backend import machine, target
from tracejit.backend.builder import Module
from tracejit.backend.native import modes

on_x86_glibc = pytest.mark.skipif(
    platform.machine() != "x86_64" or platform.libc_ver()[0] != "glibc",
    reason="knows the layout of x86-64 glibc's fenv_t",
)
UPWARD, FLUSH_TO_ZERO = 0x800, 0x8040
RNG = np.random.default_rng(0)


@contextlib.contextmanager
def mode(name):
    libm, words = ctypes.CDLL("libm.so.6"), ctypes.c_uint32 * 8
    libm.fegetenv(saved := words())
    if name == "upward":
        libm.fesetround(UPWARD)
    else:
        libm.fesetenv(words(*saved[:7], saved[7] | FLUSH_TO_ZERO))
    try:
        yield
    finally:
        libm.fesetenv(saved)


def awkward(*shape):
    """Half of the rows are subnormal."""
    values = RNG.random(shape)
    values[::2] *= 1e-310
    return values


@on_x86_glibc
@pytest.mark.parametrize("name", ["upward", "flush to zero"])
@pytest.mark.parametrize(
    ("plain", "x"),
    [(lambda x: x / 3.0, awkward(600_000)), (lambda x: np.fft.rfft(x), awkward(512, 256))],
    ids=["kernel", "shared call"],
)
def test_threads_follow_the_caller_into_a_mode_and_out(plain, x, name):
    jitted, usual = tracejit.jit(plain, hot=0, threads=2, strict=True), plain(x).tobytes()
    jitted(x)
    with mode(name):
        expected = plain(x).tobytes()
        assert all(jitted(x).tobytes() == expected for _ in range(8))
    assert expected != usual
    assert all(jitted(x).tobytes() == usual for _ in range(8))


@on_x86_glibc
def test_threads_borrowed_from_blas_get_their_own_mode_back():
    def step(a, x):
        return a @ a, x / 3.0

    a, x = awkward(200, 200), awkward(600_000)
    jitted, usual = tracejit.jit(step, hot=0, threads=2, strict=True), (a @ a).tobytes()
    jitted(a, x)
    with mode("flush to zero"):
        expected = (x / 3.0).tobytes()
        assert all(jitted(a, x)[1].tobytes() == expected for _ in range(8))
    assert (a @ a).tobytes() == usual


@on_x86_glibc
@pytest.mark.parametrize("call", ["np.sin(x)", "np.exp(x)", "np.rint(x)", "-(x * 1.1)"])
def test_numpy_runs_a_kernel_while_rounding_is_directed(call):
    plain, x = eval(f"lambda x: {call}"), RNG.uniform(0.1, 20, 4000)
    jitted = tracejit.jit(plain, hot=0, strict=True)
    jitted(x)
    with mode("upward"):
        assert jitted(x).tobytes() == plain(x).tobytes()
    assert jitted.stats().kernels == 1


@pytest.mark.no_jit_here("it reads assembly")
def test_arm_has_its_mode_in_fpcr(monkeypatch):
    monkeypatch.setattr(modes, "host", lambda: target.NEON)
    fn = Module().function("f", "void", ["i64"], public=True)
    modes.adopt(fn.parameters[0])
    fn.ret()
    assert machine.assembly(fn.module, target.NEON).lower().count("fpcr") == 2
