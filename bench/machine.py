"""Describe the hardware and software behind a set of figures."""

import importlib.metadata
import os
import platform
from collections.abc import Sequence
from pathlib import Path

import numpy as np

#: These change the speed of NumPy or of an engine, so a report names any that are set.
TUNING_VARIABLES = (
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
    "OPENBLAS_NUM_THREADS",
    "OMP_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "TRACEJIT_NUM_THREADS",
    "TRACEJIT_EAGER",
    "NPY_DISABLE_CPU_FEATURES",
)


def describe_machine(engines: Sequence[str]) -> dict[str, str]:
    packages = dict.fromkeys(["numpy", "numba", *engines])
    versions = [f"{name} {version}" for name in packages if (version := _version(name))]
    overrides = [f"{name}={os.environ[name]}" for name in TUNING_VARIABLES if name in os.environ]
    simd = np.show_config(mode="dicts").get("SIMD Extensions", {})
    extensions = " ".join(simd.get("baseline", []) + simd.get("found", []))
    return {
        "CPU": f"{_processor()}, {_usable_cores()} cores ({extensions})",
        "BLAS": _blas(),
        "Software": ", ".join(
            [platform.system(), f"Python {platform.python_version()}", *versions]
        ),
        "Environment": " ".join(overrides) or "no overrides",
    }


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _usable_cores() -> int | None:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def _blas() -> str:
    built_with = np.show_config(mode="dicts")["Build Dependencies"]["blas"]["name"]
    try:
        from threadpoolctl import threadpool_info
    except ImportError:
        return f"{built_with} (install threadpoolctl to see which kernel it runs)"
    loaded = [
        f"{pool['internal_api']} {pool['version']}, "
        f"{pool.get('architecture', 'unknown')} kernel, {pool['num_threads']} threads"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    ]
    return "; ".join(loaded) or built_with
