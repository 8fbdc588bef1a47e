"""How many threads a kernel uses when the `threads` option is not set."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from tracejit.ir.originals import math
from tracejit.reasons import Note, Reason

logger = logging.getLogger("tracejit")

MAX_THREADS = 256

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def default_count() -> int:
    """TRACEJIT_NUM_THREADS, or else the usable CPUs, capped by OMP_NUM_THREADS."""
    count = _setting("TRACEJIT_NUM_THREADS")
    if count is None:
        count = min(_affinity(), _setting("OMP_NUM_THREADS") or MAX_THREADS, *_quotas())
    return min(count, MAX_THREADS)


@functools.cache  # so that it is said once
def log_shortage() -> None:
    note = Note(Reason.NO_THREADS)
    logger.info("Threads: %s. %s", note.cause, note.remedy)


def _setting(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    return _parse(variable, text) if text else None


@functools.cache  # so that a bad value is logged once
def _parse(variable: str, text: str) -> int | None:
    try:
        # OpenMP allows a count for each level of nesting: "4,2".
        count = int(text.partition(",")[0] if variable == "OMP_NUM_THREADS" else text)
    except ValueError:
        count = 0
    if count < 1:
        logger.warning("Ignoring %s=%r, which is not a positive integer.", variable, text)
        return None
    return count


def _affinity() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _quotas() -> Iterator[int]:
    """The CPU quota, rounded up, of this process's cgroup and of each one above it."""
    for line in _read(_MEMBERSHIP).splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers:
            root, files = _CGROUPS, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, files = _CGROUPS / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        path = PurePosixPath(group.lstrip("/"))
        for level in (path, *path.parents):
            # No limit is spelt "max" or "-1".
            match " ".join(_read(root / level / name) for name in files).split():
                case [quota, period] if quota.isdecimal() and period.isdecimal() and int(period):
                    yield max(1, math.ceil(int(quota) / int(period)))


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
