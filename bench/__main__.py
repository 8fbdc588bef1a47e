"""Time NumPy programs under tracejit and other compilers, and check their results.

Exits with status 1 if tracejit fails a program, gets it wrong or does not compile a workload.
"""

import argparse
import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path

from bench import report
from bench.engines import ENGINES, installed_engines
from bench.machine import describe_machine
from bench.programs import FAMILIES, SUITE_FOLDERS, Program, select
from bench.records import Row, Settings
from bench.runner import run_engine


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    try:
        programs = select(options.select, options.suite)
    except ValueError as error:
        parser.error(str(error))
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no folder {options.json.parent}")
    if options.startup and options.engines not in (None, ["tracejit"]):
        parser.error("--startup measures tracejit only")
    for program in programs:
        if program.missing:
            print(f"Skipping {program.name}, which needs {program.missing}", file=sys.stderr)
    programs = [program for program in programs if not program.missing]
    is_alone = options.quick or options.startup or all(each.is_application for each in programs)
    for_arrays = [engine for engine in installed_engines() if engine != "pypy"]
    engines = options.engines or (["tracejit"] if is_alone else for_arrays)
    repeats = options.repeats or (3 if options.startup else Settings.repeats)
    modes = options.quick, options.startup, options.cpu_time
    settings = Settings(options.scale, repeats, options.timeout, *modes)
    machine = describe_machine(engines)

    rows = _run_all(programs, engines, settings)
    print(f"\n{report.text_report(rows, machine, settings, markdown=options.markdown)}")
    if options.json:
        figures = report.json_report(rows, machine, settings)
        options.json.write_text(json.dumps(figures, indent=2) + "\n")
    if len(rows) < len(programs):
        return 130
    return 1 if any(report.tracejit_problems(rows)) else 0


def _run_all(programs: Sequence[Program], engines: Sequence[str], settings: Settings) -> list[Row]:
    """Return a row for each program or, after Ctrl-C, for those that had finished."""
    # A quick run has no table by program: its progress lines are the result.
    stream = sys.stdout if settings.quick else sys.stderr
    rows = []
    try:
        for number, program in enumerate(programs, 1):
            measurements = {}
            for engine in engines:
                measurements[engine] = run_engine(program, engine, settings)
                line = report.progress_line(program, engine, measurements[engine])
                print(f"[{number:>2}/{len(programs)}] {line}", file=stream, flush=True)
            rows.append(Row(program, measurements))
    except KeyboardInterrupt:
        print(f"\nInterrupted after {len(rows)} of {len(programs)} programs", file=sys.stderr)
    return rows


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "select", nargs="*", metavar="NAME", help=f"a program, or a family: {', '.join(FAMILIES)}"
    )
    parser.add_argument(
        "--suite",
        choices=[*SUITE_FOLDERS, "all"],
        default="workloads",
        help="which set of programs to run (default: %(default)s)",
    )
    parser.add_argument(
        "--engines",
        type=_engine_list,
        metavar="A,B",
        help=f"from {', '.join(ENGINES)}, or any module:decorator "
        "(default: all installed but pypy, and only tracejit for applications)",
    )
    parser.add_argument(
        "--scale",
        type=_positive_number,
        default=Settings.scale,
        help="the amount of work, from 0.01 to 10 (default: %(default)s)",
    )
    parser.add_argument(
        "--repeats",
        type=_positive_integer,
        help=f"timed calls behind each median (default: {Settings.repeats}, or 3 with --startup)",
    )
    parser.add_argument(
        "--timeout",
        type=_positive_number,
        default=Settings.timeout,
        metavar="SECONDS",
        help="the limit for one program under one engine (default: %(default)s)",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save every figure here")
    parser.add_argument("--markdown", action="store_true", help="print the tables as Markdown")
    parser.add_argument(
        "--quick",
        action="store_true",
        help="tracejit only, a line per program, with no memory or warm-cache runs",
    )
    parser.add_argument(
        "--startup",
        action="store_true",
        help="tracejit only: first calls, time to compile and to load, and the settled speed-up",
    )
    parser.add_argument(
        "--cpu-time",
        action="store_true",
        help="count CPU time, which is steadier on a busy machine but adds up all threads",
    )
    return parser


def _engine_list(text: str) -> list[str]:
    engines = list(dict.fromkeys(text.split(",")))
    installed = installed_engines()
    for engine in engines:
        if engine not in installed and ":" not in engine:
            raise argparse.ArgumentTypeError(
                f"{engine!r} is not one of the installed engines: {', '.join(installed)}"
            )
    return engines


def _positive_number(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return float(text)


def _positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text} is not a positive integer")
    return int(text)


if __name__ == "__main__":
    sys.exit(main())
