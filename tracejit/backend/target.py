"""The CPU that code is generated for."""

from __future__ import annotations

import functools
import os
from typing import NamedTuple

from tracejit.backend.binding import llvm


class Target(NamedTuple):
    triple: str
    cpu: str
    #: In LLVM's spelling: "+avx2,-avx512f".
    settings: str

    @property
    def features(self) -> frozenset[str]:
        """What to pass to `builder.Module` when writing code for this CPU."""
        return frozenset(item[1:] for item in self.settings.split(",") if item.startswith("+"))

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))


def _enable(names: str) -> str:
    return ",".join("+" + name for name in names.split())


_X86_TRIPLE = "x86_64-unknown-linux-gnu"
_V1 = "sse sse2"
_V2 = _V1 + " sse3 ssse3 sse4.1 sse4.2 popcnt"
_V3 = _V2 + " avx avx2 bmi bmi2 f16c fma lzcnt movbe"
_V4 = _V3 + " avx512f avx512bw avx512cd avx512dq avx512vl"

X86_64 = Target(_X86_TRIPLE, "x86-64", _enable(_V1))
AVX2 = Target(_X86_TRIPLE, "x86-64-v3", _enable(_V3))
AVX512 = Target(_X86_TRIPLE, "x86-64-v4", _enable(_V4))
NEON = Target("aarch64-unknown-linux-gnu", "generic", _enable("neon fp-armv8"))

# LLVM knows what each CPU name implies, but llvmlite has no way to ask.
_SETTINGS_OF_CPU = {
    "x86-64-v2": _enable(_V2),
    **dict.fromkeys(
        ["x86-64-v3", "haswell", "broadwell", "skylake", "znver1", "znver2", "znver3"],
        AVX2.settings,
    ),
    **dict.fromkeys(
        ["x86-64-v4", "skylake-avx512", "cascadelake", "icelake-server", "znver4", "znver5"],
        AVX512.settings,
    ),
}


@functools.cache
def host() -> Target:
    """This machine, or the one that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES describe.

    A name alone brings that CPU's features, not the host's.
    """
    triple = llvm.get_process_triple()
    detected = llvm.get_host_cpu_name()
    cpu = os.environ.get("NUMBA_CPU_NAME") or detected
    settings = os.environ.get("NUMBA_CPU_FEATURES")
    if settings is None and os.environ.get("NUMBA_CPU_NAME"):
        settings = _SETTINGS_OF_CPU.get(cpu)
    if settings is None and cpu == detected:
        try:
            settings = llvm.get_host_cpu_features().flatten()
        except RuntimeError:
            settings = None
    return _with_baseline(Target(triple, cpu, settings or ""))


def _with_baseline(target: Target) -> Target:
    """Add what every CPU of its kind has, and the calling convention needs.

    LLVM lists only what it finds, which on Arm is nothing if /proc/cpuinfo has no features.
    """
    baseline = X86_64 if target.is_x86 else NEON if target.is_arm else target
    missing = baseline.features - target.features
    # Of two settings for one feature, LLVM takes the later.
    settings = [target.settings, _enable(" ".join(sorted(missing)))]
    return target._replace(settings=",".join(filter(None, settings)))


@functools.cache
def host_features() -> frozenset[str]:
    """The features that kernels may use, in LLVM's spelling ("avx512f")."""
    return host().features


def vector_bytes(features: frozenset[str] | None = None) -> int:
    """The width of a vector register, by default on the host."""
    features = host_features() if features is None else features
    return 64 if "avx512f" in features else 32 if "avx2" in features else 16
