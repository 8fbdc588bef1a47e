"""The tables of what tracejit costs before it pays: tracing, compiling and loading."""

import statistics
from collections.abc import Callable, Iterable, Sequence

from bench.formatting import ABSENT, duration, ratio
from bench.programs import FAMILIES
from bench.records import Measurement, Row, Work

LEGEND = (
    "`cold` is the first call with an empty disk cache, and `warm` that of a second process. "
    "`compile` and `load` are tracejit's own part of those calls. `later` is what the first "
    "process went on to trace and compile, and `second` what the second had to: traces + kernels."
)

Line = dict[str, str]

_TIMES: dict[str, Callable[[Measurement], float | None]] = {
    "plain": lambda found: found.numpy_seconds,
    "cold": lambda found: found.first_call_seconds,
    "warm": lambda found: found.warm_first_call_seconds,
    "compile": lambda found: found.first_work and found.first_work.seconds,
    "load": lambda found: found.warm_work and found.warm_work.seconds,
}


def _redone(work: Work | None) -> str:
    return f"{work.traces}+{work.kernels}" if work and work.is_new else ABSENT


def figures(found: Measurement) -> Line:
    line = {name: duration(time(found)) for name, time in _TIMES.items()}
    line["settled"] = ratio(found.speedup) if found.status == "ok" else found.status
    return line | {"later": _redone(found.later_work), "second": _redone(found.warm_work)}


def by_program(rows: Sequence[Row]) -> list[Line]:
    return [
        {"program": row.program.name, "family": row.program.family}
        | figures(row.engines["tracejit"])
        for row in rows
    ]


def by_family(rows: Sequence[Row]) -> list[Line]:
    """Median times, the geomean speed-up, and how many programs traced or compiled again."""
    groups = {name: [row for row in rows if row.program.family == name] for name in FAMILIES}
    return [
        {"family": name, "programs": str(len(group))}
        | _summary([row.engines["tracejit"] for row in group])
        for name, group in (groups | {"all": rows}).items()
        if group
    ]


def _summary(group: Sequence[Measurement]) -> Line:
    line = {name: duration(_median(map(time, group))) for name, time in _TIMES.items()}
    line["settled"] = ratio(statistics.geometric_mean(found.speedup or 1.0 for found in group))
    line["later"] = str(sum(_redone(found.later_work) != ABSENT for found in group))
    line["second"] = str(sum(_redone(found.warm_work) != ABSENT for found in group))
    return line


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None
