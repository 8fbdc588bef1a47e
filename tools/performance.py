"""Write the tables and the chart of docs/performance.md from the benchmark's JSON.

    python -m tools.performance results.json [more.json ...]

Where several files measure one program at one scale, their engines are put side by side. A
table that the files have no programs for stays as it is.
"""

import json
import math
import re
import statistics
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

DOCS = Path(__file__).resolve().parent.parent / "docs"
PEERS = {"numba": "Numba", "jax": "JAX", "torch": "torch"}
APART = ("tiny", "variants")

Program = dict[str, Any]


def read(paths: Iterable[str]) -> dict[float, dict[str, Program]]:
    """The programs by scale, and then by name."""
    scales: dict[float, dict[str, Program]] = {}
    for path in paths:
        run = json.loads(Path(path).read_text())
        programs = scales.setdefault(run["settings"]["scale"], {})
        for program in run["programs"]:
            programs.setdefault(program["name"], program)["engines"] |= program["engines"]
    return scales


def speedup(program: Program, engine: str) -> float | None:
    return program["engines"].get(engine, {}).get("speedup")


def best_peer(program: Program) -> float:
    """A program that no peer runs counts as NumPy's 1x."""
    return max(filter(None, (speedup(program, peer) for peer in PEERS)), default=1.0)


def times(value: float) -> str:
    return f"{value:.0f}x" if value >= 20 else f"{value:.1f}x" if value >= 2 else f"{value:.2f}x"


def families(programs: list[Program]) -> dict[str, tuple[float, float]]:
    """The geomeans of tracejit and of the best peer."""
    groups: dict[str, list[Program]] = {}
    for program in programs:
        if program["suite"] == "workloads" and program["family"] not in APART:
            groups.setdefault(program["family"], []).append(program)
    groups["all forty"] = [program for group in groups.values() for program in group]
    return {
        name: (
            statistics.geometric_mean(speedup(p, "tracejit") or 1.0 for p in group),
            statistics.geometric_mean(map(best_peer, group)),
        )
        for name, group in groups.items()
    }


def table(header: list[str], rows: Iterable[list[str]], labels: int) -> str:
    rule = ["---"] * labels + ["---:"] * (len(header) - labels)
    return "\n".join("| " + " | ".join(row) + " |" for row in (header, rule, *rows))


def program_table(programs: list[Program]) -> str:
    peers = [peer for peer in PEERS if any(peer in p["engines"] for p in programs)]

    def cell(program: Program, engine: str) -> str:
        value = speedup(program, engine)
        return times(value) if value else "fails" if engine in program["engines"] else ""

    def row(program: Program) -> list[str]:
        own = program["engines"]["tracejit"]
        seconds = own["numpy_seconds"], own["first_call_seconds"], own["warm_first_call_seconds"]
        plain, cold, warm = (f"{1e3 * s:.3g}" if s < 1 else f"{1e3 * s:.0f}" for s in seconds)
        memory = " / ".join(f"{own[key] / 2**20:.0f}" for key in ("peak_bytes", "numpy_peak_bytes"))
        speeds = [cell(program, engine) for engine in ("tracejit", *peers)]
        return [f"`{program['name']}`", program["family"], plain, *speeds, cold, warm, memory]

    names = [PEERS[peer] for peer in peers]
    header = ["Program", "Family", "NumPy, ms", "tracejit", *names, "Cold, ms", "Warm, ms", "MiB"]
    return table(header, map(row, programs), labels=2)


def application_table(programs: list[Program]) -> str:
    def row(program: Program) -> list[str]:
        own = program["engines"]["tracejit"]
        seconds = [own[f"{key}_seconds"] for key in ("numpy", "first_call", "warm_first_call")]
        seconds += [own[key]["seconds"] for key in ("first_work", "warm_work")]
        figures = [f"{1e3 * each:.0f}" for each in seconds]
        return [f"`{program['name']}`", program["family"], times(own["speedup"]), *figures]

    header = ["Program", "Family", "Settled", "Plain, ms", "Cold", "Warm", "Compile", "Load"]
    return table(header, map(row, programs), labels=2)


def scale_table(scales: dict[float, dict[str, Program]]) -> str:
    def row(name: str) -> list[str]:
        small, usual, large = (
            scales[scale][name]["engines"]["tracejit"] for scale in (0.01, 1, 10)
        )

        def growth(key: str, least: float = 0) -> str:
            keys = key, f"numpy_{key}"
            ratios = (max(large[each], least) / max(usual[each], least) for each in keys)
            return " / ".join(f"{ratio:.0f}" for ratio in ratios)

        speeds = [times(run["speedup"]) for run in (small, large)]
        return [f"`{name}`", *speeds, growth("seconds"), growth("peak_bytes", least=2**20)]

    header = ["Program", "Scale 0.01", "Scale 10", "Growth in time", "Growth in memory"]
    names = [name for name, program in scales[10].items() if program["family"] not in APART]
    return table(header, map(row, names), labels=1)


def chart(results: dict[str, tuple[float, float]]) -> str:
    left, decade, pitch, top = 110, 210, 44, 36
    bottom = top + pitch * len(results)

    def x(value: float) -> float:
        return round(left + decade * math.log10(max(value, 1.0)), 1)

    def text(at: float, y: float, words: str, anchor: str = "start", fill: str = "#222") -> str:
        return f'<text x="{at}" y="{y}" text-anchor="{anchor}" fill="{fill}">{words}</text>'

    series = (("tracejit", "#1f6feb"), ("best peer for each program", "#8b949e"))
    parts = [text(left + 90 * k, 20, name, fill=fill) for k, (name, fill) in enumerate(series)]
    for tick in (1, 3, 10, 30, 100, 300):
        parts.append(f'<path d="M{x(tick)} {top}V{bottom}" stroke="#ddd"/>')
        parts.append(text(x(tick), bottom + 16, f"{tick}x", "middle"))
    for row, (name, values) in enumerate(results.items()):
        parts.append(text(left - 8, top + pitch * row + 25, name, "end"))
        for k, (value, (_, fill)) in enumerate(zip(values, series, strict=True)):
            y, width = top + pitch * row + 5 + 16 * k, round(max(x(value) - left, 1), 1)
            parts.append(f'<rect x="{left}" y="{y}" width="{width}" height="15" fill="{fill}"/>')
            parts.append(text(left + width + 5, y + 12, times(value)))
    parts.append(text(left + 260, bottom + 36, "speed-up over NumPy (geomean)", "middle"))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{bottom + 48}" '
        'font-family="sans-serif" font-size="13">\n<rect width="100%" height="100%" fill="#fff"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def main() -> None:
    scales = read(sys.argv[1:])
    programs = list(scales[1].values())
    sections = {}
    if workloads := [p for p in programs if p["suite"] == "workloads"]:
        results = families(programs)
        rows = ([name, *map(times, values)] for name, values in results.items())
        sections["families"] = table(["Family", "tracejit", "Best peer"], rows, labels=1)
        sections["programs"] = program_table(workloads)
        (DOCS / "performance.svg").write_text(chart(results))
    if unseen := [p for p in programs if p["suite"] == "unseen"]:
        sections["unseen"] = program_table(unseen)
    if whole := [p for p in programs if p["suite"] == "applications"]:
        sections["applications"] = application_table(whole)
    if scales.keys() >= {0.01, 10}:
        sections["scales"] = scale_table(scales)
    page = (DOCS / "performance.md").read_text()
    for name, content in sections.items():
        pattern = rf"(<!-- {name} -->\n).*?(<!-- end -->)"
        page = re.sub(pattern, rf"\g<1>{content}\n\g<2>", page, count=1, flags=re.DOTALL)
    (DOCS / "performance.md").write_text(page)


if __name__ == "__main__":
    main()
