"""Choose what the benchmark prints and saves."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from bench import startup
from bench.formatting import duration, heading, ratio, size, table
from bench.programs import Program
from bench.records import Measurement, Row, Settings
from bench.summary import Summary, best_peer_speedup, summarise

NOT_COMPILED = "NOT COMPILED"
LEGEND = (
    "Speed-ups are over NumPy, timed in the same process. In a geomean, a program that an "
    "engine fails counts as 1x, and (n/m) says how many it got right. `overall` leaves out "
    "`tiny` and `variants`. Memory is the rise in resident size during one steady-state call."
)

Line = dict[str, str]


def progress_line(program: Program, engine: str, found: Measurement) -> str:
    label = f"{program.name:<26} {program.family:<11} {engine:<8}"
    if found.status != "ok":
        return f"{label} {found.status.upper()}: {found.detail}"
    return (
        f"{label} {ratio(found.speedup):>7}  {duration(found.numpy_seconds):>8} -> "
        f"{duration(found.seconds):>8}  first call {duration(found.first_call_seconds):>8}"
        + (f"  {NOT_COMPILED}" if found.compiled is False else "")
    )


def text_report(
    rows: Sequence[Row], machine: dict[str, str], settings: Settings, *, markdown: bool
) -> str:
    blocks = []
    for suite, members in _by_suite(rows).items():
        for title, labels, lines in _tables(members, settings):
            blocks.append(heading(f"{suite}: {title}", markdown=markdown))
            blocks.append(table(lines, labels=labels, markdown=markdown))
    if problems := list(tracejit_problems(rows)):
        blocks.append(heading("tracejit's problems", markdown=markdown))
        blocks.append("\n".join(f"- {problem}" for problem in problems))
    clock = ", in CPU time" if settings.cpu_time else ""
    facts = machine | {"Method": f"scale {settings.scale:g}, median of {settings.repeats}{clock}"}
    blocks.append("\n".join(f"- {name}: {fact}" for name, fact in facts.items()))
    if not (settings.quick or settings.startup):
        blocks.append(LEGEND)
    if _shows_startup(rows, settings):
        blocks.append(startup.LEGEND)
    return "\n\n".join(blocks)


def json_report(rows: Sequence[Row], machine: dict[str, str], settings: Settings) -> dict[str, Any]:
    programs = [
        {
            "name": row.program.name,
            "family": row.program.family,
            "suite": row.program.suite,
            "best_peer_speedup": best_peer_speedup(row),
            "engines": {
                engine: asdict(found) | {"speedup": found.speedup}
                for engine, found in row.engines.items()
            },
        }
        for row in rows
    ]
    summaries = {
        suite: {label: asdict(summary) for label, summary in summarise(members).items()}
        for suite, members in _by_suite(rows).items()
    }
    return {
        "machine": machine,
        "settings": asdict(settings),
        "programs": programs,
        "summaries": summaries,
    }


def tracejit_problems(rows: Sequence[Row]) -> Iterator[str]:
    for row in rows:
        if (found := row.engines.get("tracejit")) is None:
            continue
        if found.status != "ok":
            yield f"{row.program.name}: {found.status}: {found.detail}"
        elif found.compiled is False:
            yield f"{row.program.name}: did not run compiled"


def _by_suite(rows: Sequence[Row]) -> dict[str, list[Row]]:
    suites: dict[str, list[Row]] = {}
    for row in rows:
        suites.setdefault(row.program.suite, []).append(row)
    return suites


def _shows_startup(rows: Sequence[Row], settings: Settings) -> bool:
    is_wanted = settings.startup or any(row.program.is_application for row in rows)
    return is_wanted and all("tracejit" in row.engines for row in rows)


def _tables(rows: Sequence[Row], settings: Settings) -> Iterator[tuple[str, int, list[Line]]]:
    """Yield each table's title, its number of label columns and its lines."""
    if _shows_startup(rows, settings):
        yield "start-up by program", 2, startup.by_program(rows)
        yield "start-up by family", 1, startup.by_family(rows)
    if settings.startup:
        return
    families = summarise(rows).items()
    if not settings.quick:
        yield "speed-up by program", 2, [_speed(row) for row in rows]
        yield "first call by program", 1, [_first_call(row) for row in rows]
        yield "peak memory by program", 1, [_memory(row) for row in rows]
        yield "median first call by family", 1, [_family_first_call(*each) for each in families]
        yield "peak memory over NumPy's by family", 1, [_family_memory(*each) for each in families]
    yield "speed-up by family", 1, [_family_speed(*each) for each in families]


def _speed(row: Row) -> Line:
    numpy_seconds = next((m.numpy_seconds for m in row.engines.values() if m.numpy_seconds), None)
    line = {
        "program": row.program.name,
        "family": row.program.family,
        "numpy": duration(numpy_seconds),
    }
    for engine, found in row.engines.items():
        figure = ratio(found.speedup) if found.status == "ok" else found.status
        line[engine] = f"{NOT_COMPILED} {figure}" if found.compiled is False else figure
    ours = row.engines["tracejit"].speedup if "tracejit" in row.engines else None
    return line | _against_best_peer(line, ours, best_peer_speedup(row))


def _family_speed(label: str, summary: Summary) -> Line:
    line = {"family": label, "programs": str(summary.programs)}
    for engine, figures in summary.engines.items():
        line[engine] = ratio(figures.speedup)
        if figures.succeeded < summary.programs:
            line[engine] += f" ({figures.succeeded}/{summary.programs})"
    ours = summary.engines["tracejit"].speedup if "tracejit" in summary.engines else None
    return line | _against_best_peer(line, ours, summary.best_peer_speedup)


def _against_best_peer(line: Line, ours: float | None, best: float | None) -> Line:
    if best is None:
        return {}
    if "tracejit" not in line:
        return {"best peer": ratio(best)}
    return {"best peer": ratio(best), "tracejit / best": ratio(ours / best if ours else None)}


def _first_call(row: Row) -> Line:
    line = {"program": row.program.name}
    for engine, found in row.engines.items():
        line[engine] = duration(found.first_call_seconds)
        if engine == "tracejit":
            line["tracejit, warm cache"] = duration(found.warm_first_call_seconds)
    return line


def _family_first_call(label: str, summary: Summary) -> Line:
    line = {"family": label}
    for engine, figures in summary.engines.items():
        line[engine] = duration(figures.median_first_call_seconds)
        if engine == "tracejit":
            line["tracejit, warm cache"] = duration(figures.median_warm_first_call_seconds)
    return line


def _memory(row: Row) -> Line:
    numpy_peaks = (m.numpy_peak_bytes for m in row.engines.values() if m.status == "ok")
    line = {"program": row.program.name, "numpy": size(next(numpy_peaks, None))}
    return line | {engine: size(found.peak_bytes) for engine, found in row.engines.items()}


def _family_memory(label: str, summary: Summary) -> Line:
    ratios = {engine: ratio(figures.memory_ratio) for engine, figures in summary.engines.items()}
    return {"family": label} | ratios
