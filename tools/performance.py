"""Write the README's headline, and the chart and tables of docs/performance.md, from JSON files.

    python -m tools.performance kernels.json applications.json [more.json ...]

The files come from `python -m bench --json` and `python -m bench.whole_scripts --json`. Where
several measure one program, their engines are put side by side, and the last figure counts. A set
that no file covers keeps its table. The headline and the chart need both the kernels and the
applications.
"""

import argparse
import json
import math
import re
import statistics
import sys
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.programs import FAMILIES, SIDE_FAMILIES

ROOT = Path(__file__).resolve().parent.parent
PEERS = {"numba": "Numba", "jax": "JAX", "torch": "torch.compile", "pypy": "PyPy"}
BLUE, GREY = "#1f6feb", "#8b949e"

Record = dict[str, Any]
#: One program's measurements, by engine, and its "name" and "family".
Program = dict[str, Any]


@dataclass
class Suite:
    """What the files say about one set of programs."""

    by_name: dict[str, Program] = field(default_factory=dict)
    runs: list[Record] = field(default_factory=list)

    @property
    def programs(self) -> list[Program]:
        """Those that count towards the means."""
        found = (x for x in self.by_name.values() if x["family"] not in SIDE_FAMILIES)
        return sorted(found, key=lambda x: (FAMILIES.index(x["family"]), x["name"]))

    @property
    def peers(self) -> list[str]:
        return [peer for peer in PEERS if any(peer in x for x in self.programs)]


def read(runs: Iterable[Record]) -> dict[str, Suite]:
    suites: dict[str, Suite] = {}
    for run in runs:
        for record in run.get("programs", ()):
            suite = suites.setdefault(record["suite"], Suite())
            suite.runs.append(run)
            labels = {"name": record["name"], "family": record["family"]}
            suite.by_name.setdefault(record["name"], labels).update(record["engines"])
    return suites


# Figures


def speedup(program: Program, engine: str = "tracejit") -> float | None:
    return program.get(engine, {}).get("speedup")


def mean_speedup(programs: Iterable[Program], engines: Sequence[str] = ("tracejit",)) -> float:
    """The geometric mean of each program's best engine. One that none of them runs counts as 1x."""
    return statistics.geometric_mean(
        max(filter(None, (speedup(x, engine) for engine in engines)), default=1.0) for x in programs
    )


def compile_seconds(own: Record) -> float | None:
    """Over all of the first process's calls, since some compiling waits for the second call."""
    works = [own[key] for key in ("first_work", "later_work") if own[key]]
    return sum(work["seconds"] for work in works) if works else None


def median_seconds(values: Iterable[float | None]) -> str:
    known = [value for value in values if value is not None]
    return f"{statistics.median(known):.2g} s" if known else "not measured"


def median_compile(programs: Iterable[Program]) -> str:
    return median_seconds(compile_seconds(x["tracejit"]) for x in programs)


def times(value: float) -> str:
    return f"{value:.0f}x" if value >= 10 else f"{value:.1f}x" if value >= 2 else f"{value:.2f}x"


def milliseconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{1e3 * seconds:.0f}" if seconds >= 0.01 else f"{1e3 * seconds:.2g}"


# Text


def table(header: Sequence[str], rows: Iterable[Sequence[str]], labels: int) -> str:
    rule = ["---"] * labels + ["---:"] * (len(header) - labels)
    return "\n".join("| " + " | ".join(row) + " |" for row in (header, rule, *rows))


def listed(words: Iterable[str], conjunction: str = "and") -> str:
    *first, last = words
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def headline(kernels: Suite, applications: Suite) -> str:
    def row(label: str, programs: list[Program]) -> list[str]:
        speeds = [speedup(x) or 1.0 for x in programs]
        loads = ((x["tracejit"]["warm_work"] or {}).get("seconds") for x in programs)
        return [
            f"{len(programs)} {label}",
            f"**{times(mean_speedup(programs))}**",
            f"{times(min(speeds))} to {times(max(speeds))}",
            median_compile(programs),
            median_seconds(loads),
        ]

    header = ["Programs", "Speed-up", "Range", "Compiling", "Loading from disk"]
    rows = (
        row("kernels: numeric functions on arrays", kernels.programs),
        row("applications: classes, containers, library calls", applications.programs),
    )
    text = table(header, rows, labels=1)
    if peers := kernels.peers:
        names, best = listed(PEERS[x] for x in peers), times(mean_speedup(kernels.programs, peers))
        sentence = f"On the same unmodified kernels, the best of {names} for each gains {best}."
        text += f"\n\n{textwrap.fill(sentence, 100)}"
    return text


def conditions(runs: Sequence[Record], counted: str) -> str:
    """The machine and the settings. Runs that differ in them are all named."""

    def each(key: str) -> str:
        return "; or ".join(dict.fromkeys(run["machine"][key] for run in runs))

    repeats = listed(map(str, sorted({run["settings"]["repeats"] for run in runs})), "or")
    software = dict.fromkeys(x for run in runs for x in run["machine"]["Software"].split(", "))
    return (
        f"Measured on {each('CPU')}, with {', '.join(software)}. Environment: "
        f"{each('Environment')}. Each time is the {counted} of {repeats}."
    )


def program_section(suite: Suite) -> str:
    programs, peers = suite.programs, suite.peers
    has_memory = any(x["tracejit"]["peak_bytes"] is not None for x in programs)

    def cell(program: Program, engine: str) -> str:
        if value := speedup(program, engine):
            return times(value)
        if engine not in program or "No module named" in program[engine]["detail"]:
            return ""
        return "timeout" if program[engine]["status"] == "timeout" else "fails"

    def row(program: Program) -> list[str]:
        own = program["tracejit"]
        seconds = compile_seconds(own), own["first_call_seconds"], own["warm_first_call_seconds"]
        peaks = (own[key] for key in ("peak_bytes", "numpy_peak_bytes"))
        memory = " / ".join(f"{peak / 2**20:.0f}" for peak in peaks if peak is not None)
        return [
            f"`{program['name']}`",
            program["family"],
            milliseconds(own["numpy_seconds"]),
            *(cell(program, engine) for engine in ("tracejit", *peers)),
            *map(milliseconds, seconds),
            *[memory] * has_memory,
        ]

    sentences = [
        f"The {len(programs)} programs gain {times(mean_speedup(programs))}, "
        f"after {median_compile(programs)} of compiling."
    ]
    for peer in peers:
        if shared := [x for x in programs if speedup(x, peer)]:
            first_call = median_seconds(x[peer]["first_call_seconds"] for x in shared)
            sentences.append(
                f"{PEERS[peer]} runs {len(shared)} of them, with a first call of {first_call}, and "
                f"gains {times(mean_speedup(shared, [peer]))} where tracejit gains "
                f"{times(mean_speedup(shared))}."
            )
    sentences.append(conditions(suite.runs, "median"))
    limits = {
        f"{run['settings']['timeout']:g}"
        for run in suite.runs
        if any(x["engines"].keys() & PEERS for x in run["programs"])
    }
    if limits:
        sentences.append(f"A peer had {listed(sorted(limits), 'or')} s for each program.")
    header = ["Program", "Family", "Plain, ms", "tracejit", *(PEERS[peer] for peer in peers)]
    header += ["Compile, ms", "Cold, ms", "Warm, ms", *["MiB"] * has_memory]
    return f"{textwrap.fill(' '.join(sentences), 100)}\n\n{table(header, map(row, programs), 2)}"


def script_section(runs: Sequence[Record]) -> str:
    def row(script: Record) -> list[str]:
        cells = [f"`{script['name']}`", f"{script['plain']:.2f}"]
        for seconds in (script["cold"], script["warm"]):
            gain = times(script["plain"] / seconds) if script["output"] == "same" else "fails"
            cells += [f"{seconds:.2f}", gain]
        return cells

    scripts = {script["name"]: script for run in runs for script in run["scripts"]}
    header = ["Script", "python, s", "Cold, s", "Gain", "Warm, s", "Gain"]
    rows = map(row, scripts.values())
    return f"{textwrap.fill(conditions(runs, 'best'), 100)}\n\n{table(header, rows, labels=1)}"


def chart(kernels: Suite, applications: Suite) -> str:
    """A bar for each family on a logarithmic scale, with the kernels' best peer below it."""
    left, decade, top, thickness = 110, 190, 30, 14

    def x(value: float) -> float:
        return round(left + decade * math.log10(max(value, 1.0)), 1)

    def text(at: float, y: float, words: str, style: str = "") -> str:
        return f'<text x="{at}" y="{y}" {style}>{words}</text>'

    parts = [text(left, 18, "tracejit", f'fill="{BLUE}"')]
    if kernels.peers:
        names = listed(PEERS[peer] for peer in kernels.peers)
        parts.append(text(left + 70, 18, f"the best of {names} for each program", f'fill="{GREY}"'))
    y = top
    for title, suite, peers in (
        ("Kernels", kernels, kernels.peers),
        ("Applications", applications, []),
    ):
        title += f": {median_compile(suite.programs)} to compile"
        parts.append(text(8, y + 18, title, 'font-weight="bold"'))
        y += 28
        groups: dict[str, list[Program]] = {}
        for program in suite.programs:
            groups.setdefault(program["family"], []).append(program)
        for name, group in (groups | {f"all {len(suite.programs)}": suite.programs}).items():
            parts.append(text(left - 8, y + 11, name, 'text-anchor="end"'))
            for engines, fill in (["tracejit"], BLUE), (peers, GREY):
                if engines:
                    value = mean_speedup(group, engines)
                    size = f'width="{max(x(value) - left, 1):.1f}" height="{thickness - 1}"'
                    parts.append(f'<rect x="{left}" y="{y}" {size} fill="{fill}"/>')
                    parts.append(text(x(value) + 6, y + 11, times(value)))
                    y += thickness
            y += 7
    grid = []
    for tick in (1, 3, 10, 30, 100, 300):
        grid.append(f'<path d="M{x(tick)} {top}V{y}" stroke="#eee"/>')
        grid.append(text(x(tick), y + 16, f"{tick}x", 'text-anchor="middle"'))
    grid.append(text(left, y + 36, "speed-up over plain Python and NumPy, geometric mean"))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{y + 48}" fill="#222" '
        'font-family="sans-serif" font-size="12">\n<rect width="100%" height="100%" fill="#fff"/>\n'
        + "\n".join(grid + parts)
        + "\n</svg>\n"
    )


def rewrite(page: Path, sections: dict[str, str]) -> None:
    """Replace what lies between `<!-- name -->` and `<!-- end -->`, for each section."""
    text = page.read_text(encoding="utf-8")
    for name, content in sections.items():
        found = re.search(rf"<!-- {name} -->\n(.*?)<!-- end -->", text, re.DOTALL)
        if not found:
            raise SystemExit(f"{page} has no section <!-- {name} -->")
        text = f"{text[: found.start(1)]}{content}\n{text[found.end(1) :]}"
    page.write_text(text, encoding="utf-8")
    print(f"{page.name}: wrote {', '.join(sections)}")


def main(argv: Sequence[str] | None = None, root: Path = ROOT) -> None:
    parser = argparse.ArgumentParser("python -m tools.performance", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    runs = []
    for path in parser.parse_args(argv).files:
        try:
            runs.append(json.loads(path.read_text()))
            settings = runs[-1]["settings"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.error(f"{path} is not a benchmark's JSON file: {error}")
        if settings["scale"] != 1 or settings.get("cpu_time"):
            parser.error(f"{path}: the manual's figures are elapsed times at scale 1")
    suites = read(runs)
    for suite in suites.values():
        if alone := [x["name"] for x in suite.programs if "tracejit" not in x]:
            parser.error(f"no file has tracejit's figures for {', '.join(alone)}")

    sections = {name: program_section(suite) for name, suite in suites.items() if suite.programs}
    if scripts := [run for run in runs if "scripts" in run]:
        sections["scripts"] = script_section(scripts)
    if sections.keys() >= {"workloads", "applications"}:
        both = suites["workloads"], suites["applications"]
        sections["headline"] = headline(*both)
        rewrite(root / "README.md", {"headline": sections["headline"]})
        (root / "docs" / "performance.svg").write_text(chart(*both))
    else:
        print("The headline and the chart need both kernels and applications.", file=sys.stderr)
    rewrite(root / "docs" / "performance.md", sections)


if __name__ == "__main__":
    main()
