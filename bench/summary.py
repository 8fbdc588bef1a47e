"""Combine the figures of several programs."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bench.programs import FAMILIES, SIDE_FAMILIES
from bench.records import Measurement, Row

#: Resident memory moves by whole pages and huge pages, so smaller peaks are noise.
MEMORY_FLOOR = 2 * 2**20


@dataclass(frozen=True)
class EngineSummary:
    #: The geomean over all the programs, a failure counting as NumPy's 1x.
    speedup: float
    #: The other figures cover only the programs that the engine got right.
    succeeded: int
    median_first_call_seconds: float | None
    median_warm_first_call_seconds: float | None
    memory_ratio: float | None


@dataclass(frozen=True)
class Summary:
    programs: int
    best_peer_speedup: float | None
    engines: dict[str, EngineSummary]


def best_peer_speedup(row: Row) -> float | None:
    """Return the fastest peer's speed-up: 1 if they all failed, None if none was run."""
    peers = [found for engine, found in row.engines.items() if engine != "tracejit"]
    if not peers:
        return None
    return max((found.speedup for found in peers if found.speedup), default=1.0)


def summarise(rows: Sequence[Row]) -> dict[str, Summary]:
    """Return a summary of each family, and an `overall` one of the main families."""
    groups = {family: [row for row in rows if row.program.family == family] for family in FAMILIES}
    groups["overall"] = [row for row in rows if row.program.family not in SIDE_FAMILIES]
    return {label: _summarise_group(group) for label, group in groups.items() if group}


def _summarise_group(rows: Sequence[Row]) -> Summary:
    engines = {
        engine: _summarise_engine([row.engines[engine] for row in rows])
        for engine in rows[0].engines
    }
    return Summary(len(rows), _geomean(map(best_peer_speedup, rows)), engines)


def _summarise_engine(measurements: Sequence[Measurement]) -> EngineSummary:
    right = [found for found in measurements if found.status == "ok"]
    return EngineSummary(
        speedup=statistics.geometric_mean(found.speedup or 1.0 for found in measurements),
        succeeded=len(right),
        median_first_call_seconds=_median(found.first_call_seconds for found in right),
        median_warm_first_call_seconds=_median(found.warm_first_call_seconds for found in right),
        memory_ratio=_geomean(map(_memory_ratio, right)),
    )


def _memory_ratio(found: Measurement) -> float | None:
    if found.peak_bytes is None or found.numpy_peak_bytes is None:
        return None
    return max(found.peak_bytes, MEMORY_FLOOR) / max(found.numpy_peak_bytes, MEMORY_FLOOR)


def _geomean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.geometric_mean(known) if known else None


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None
