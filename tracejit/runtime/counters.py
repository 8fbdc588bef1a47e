"""Counting calls: exactly under threads, with no lock on the path of a call.

A lock there could also stay held for good: from 3.14 on, a signal's exception can come between a
`with` statement's acquiring it and the block.

Counts outlive what they count. They are added to a total only once their owner has been
collected, because until then some thread may still be running it.
"""

from __future__ import annotations

import collections
import itertools
import weakref
from typing import Any, Generic, Protocol, TypeVar

from tracejit.locks import RLock
from tracejit.platforms import forks

Counts = collections.Counter[str]

_lock = RLock()


class Counter:
    """A counter whose `increment` is one call into C, and so is atomic and has no Python frame."""

    def __init__(self) -> None:
        self._count, self._zero = itertools.count(), 0
        self.increment = self._count.__next__

    def total(self) -> int:
        """The count since it was made, whatever has been reset."""
        return int(repr(self._count)[len("count(") : -1])  # Nothing else shows it without a step.

    def read(self, reset: bool = False) -> int:
        with _lock:
            value = self.total() - self._zero
            self._zero += value * reset
            return value


class TraceCounts:
    """The calls that one trace has served."""

    def __init__(self) -> None:
        #: The calls that ran the driver, and those of them that got as far as a kernel.
        self.runs, self.compiled = Counter(), Counter()
        self.cold, self.fallbacks, self.exits = Counter(), Counter(), Counter()
        #: True if each run gets to a kernel, so that the driver need not count that separately.
        self.always_runs_kernel = False

    def read(self, reset: bool = False) -> Counts:
        names = "compiled", "runs", "cold", "fallbacks", "exits"
        counts = Counts({name: getattr(self, name).read(reset) for name in names})
        if self.always_runs_kernel:
            counts["compiled"] = counts["runs"]
        return counts


def _add(total: Counts, counts: dict[str, Any]) -> None:
    """Add exactly under threads: with the key in place, CPython cannot switch inside a `+=`."""
    for name, count in counts.items():
        total.setdefault(name, 0)
        total[name] += count


class _Readable(Protocol):
    def read(self, reset: bool) -> Any: ...


Part = TypeVar("Part", bound=_Readable)


class _Aggregate(Generic[Part]):
    """The sum of some parts, each of which is folded into `total` when its owner is collected."""

    def __init__(self) -> None:
        self.total = Counts()
        self.parts: dict[weakref.ref[Any], Part] = {}
        self._collected: list[weakref.ref[Any]] = []

    def follow(self, owner: Any, part: Part) -> None:
        with _lock:
            self._absorb_collected()
            self.parts[weakref.ref(owner, self._collected.append)] = part

    def _absorb_collected(self) -> None:
        while self._collected:
            _add(self.total, self.parts.pop(self._collected.pop()).read(False))

    def sum(self, reset: bool) -> Counts:
        with _lock:
            self._absorb_collected()
            counts = Counts(dict(self.total))
            if reset:
                _add(self.total, {name: -count for name, count in counts.items()})
            for part in list(self.parts.values()):
                counts.update(part.read(reset))
            return counts


class FunctionCounts(_Aggregate[TraceCounts]):
    """The counts of one function."""

    def __init__(self) -> None:
        super().__init__()
        self.eager_mode, self.untraced = Counter(), Counter()
        #: The runs of the object compiler's code, for whole calls and for loops and callees.
        self.object_calls, self.object_regions = Counter(), Counter()

    def add(self, **counts: Any) -> None:
        _add(self.total, counts)

    def read(self, reset: bool) -> dict[str, Any]:
        """The counts, by the names of the fields of `Stats`."""
        counts, by_objects = self.sum(reset), self.object_calls.read(reset)
        counts.update(runs=by_objects, compiled=by_objects)
        counts["region_runs"] = self.object_regions.read(reset)
        counts["breaks"] = max(counts["breaks"], 0)  # A trace's are taken back if it gives way.
        runs, cold, untraced = (
            counts.pop("runs", 0),
            counts.pop("cold", 0),
            self.untraced.read(reset),
        )
        # A call that ran watched and entered a region is in `by_regions`, and is no fallback.
        rescued, by_regions = counts.pop("rescued", 0), counts.pop("by_regions", 0)
        served = runs + cold + counts["fallbacks"]
        counts["fallbacks"] -= rescued
        compiled = max(min(counts.pop("compiled", 0), runs), 0)
        compiled = min(compiled + by_regions, served + untraced)
        calls = served + untraced + self.eager_mode.read(reset)
        return dict(
            counts,
            calls=calls,
            compiled_calls=compiled,
            eager_calls=calls - compiled,
            trace_runs=runs + rescued,
            hits=max(served - counts["misses"], 0),
            misses=counts["misses"] + untraced,
            fallbacks=max(counts["fallbacks"] + untraced, 0),
        )


class RegionCounts(FunctionCounts):
    """The counts of a loop or callee that is compiled by itself."""

    def __init__(self, has_owner: bool) -> None:
        """With `has_owner`, it runs within calls of a jitted function, which counts those."""
        super().__init__()
        self._has_owner = has_owner

    def read(self, reset: bool) -> dict[str, Any]:
        counts = super().read(reset)
        counts["region_runs"] = counts["trace_runs"]
        return {x: counts.get(x, 0) for x in SHARED_WITH_OWNER} if self._has_owner else counts


#: What a region's counts add to those of its jitted function.
SHARED_WITH_OWNER = (
    "traces", "kernels", "compile_seconds", "disk_hits", "disk_traces", "exits", "region_runs",
)  # fmt: skip
_process = _Aggregate[FunctionCounts]()
#: The command line makes this a list, which keeps every dispatcher alive for its report.
retained: list[Any] | None = None
#: The regions of `auto`, once they have used the object compiler.
lasting: list[Any] = []


def register(owner: Any, counts: FunctionCounts) -> FunctionCounts:
    """Have a dispatcher's counts add to those of the process."""
    _process.follow(owner, counts)
    if retained is not None:
        retained.append(owner)
    return counts


def register_lasting(regions: Any) -> FunctionCounts:
    """The counts of what the object compiler does under `auto`, which no dispatcher owns."""
    lasting.append(regions)
    _process.follow(regions, counts := RegionCounts(has_owner=False))
    return counts


def unregister(owner: Any) -> None:
    """Keep a function that tracejit made for itself out of the process's counts."""
    with _lock:
        del _process.parts[weakref.ref(owner)]


def owners() -> list[Any]:
    with _lock:
        found = (ref() for ref in list(_process.parts))
        return [owner for owner in found if owner is not None and owner not in lasting]


def read_all(reset: bool) -> dict[str, Any]:
    return dict(_process.sum(reset))


def _after_fork() -> None:
    global _lock
    _lock = RLock()


forks.register_at_fork(after_in_child=_after_fork)
