"""Time the scripts in `bench/scripts` as whole processes: under `python`, and with `--auto`.

`--auto` runs twice, from an empty disk cache and then from the one that this filled. Exits with
status 1 if a script fails, or prints anything other than it does under `python`.

The programs in `bench/studies` mix arrays with objects, tables, solvers and threads. They are
shorter, and need SciPy, pandas and Dask.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from bench import formatting
from bench.machine import describe_machine

ROOT = Path(__file__).resolve().parent.parent
SCRIPTS = {path.stem: path for path in sorted((ROOT / "bench" / "scripts").glob("*.py"))}
STUDIES = {path.stem: path for path in sorted((ROOT / "bench" / "studies").glob("*.py"))}
AUTO = ("-m", "tracejit", "run", "--auto")


@dataclass(frozen=True)
class Timing:
    """One script's seconds under `python`, and under `--auto` with an empty and a filled cache."""

    name: str
    #: "same", "DIFFERS" or "FAILED"
    output: str
    plain: float
    cold: float
    warm: float

    def line(self) -> dict[str, str]:
        return {
            "Script": self.name,
            "Output": self.output,
            "python": formatting.duration(self.plain),
            "Empty cache": formatting.duration(self.cold),
            "Gain": formatting.ratio(self.plain / self.cold),
            "Filled cache": formatting.duration(self.warm),
            "Gain, filled": formatting.ratio(self.plain / self.warm),
        }


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m bench.whole_scripts", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"of {', '.join(SCRIPTS | STUDIES)}"
    )
    parser.add_argument("--studies", action="store_true", help="run those, unless names are given")
    parser.add_argument(
        "--decorated", action="store_true", help="use `jit` on a study's `main`, not `--auto`"
    )
    parser.add_argument("--scale", type=float, default=1.0, help="1 is about 10 s under python")
    parser.add_argument("--repeats", type=int, default=1, help="the best of these counts")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the figures here")
    parser.add_argument("--markdown", action="store_true")
    options = parser.parse_args(argv)
    if unknown := [name for name in options.names if name not in SCRIPTS | STUDIES]:
        parser.error(f"there is no script {unknown[0]}")
    names = options.names or list(STUDIES if options.studies else SCRIPTS)
    if options.decorated and not STUDIES.keys() >= set(names):
        parser.error("--decorated is only for the studies")
    if not options.scale > 0 or options.repeats < 1:
        parser.error("--scale and --repeats must be positive")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no folder {options.json.parent}")

    timings = []
    for name in names:
        timings.append(measure(name, options.scale, options.repeats, options.decorated))
        print(*timings[-1].line().values(), sep="  ", file=sys.stderr, flush=True)
    lines = [timing.line() for timing in timings]
    print(formatting.table(lines, labels=2, markdown=options.markdown), end="\n\n")
    machine = describe_machine([])
    for label, fact in machine.items():
        print(f"{label}: {fact}")
    if options.json:
        settings = {"scale": options.scale, "repeats": options.repeats}
        figures = {"machine": machine, "settings": settings, "scripts": [*map(asdict, timings)]}
        options.json.write_text(json.dumps(figures, indent=2) + "\n")
    return 0 if all(timing.output == "same" for timing in timings) else 1


def measure(name: str, scale: float, repeats: int, is_decorated: bool = False) -> Timing:
    script = (SCRIPTS | STUDIES)[name]
    rounds = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as folder:
            jitted = (_decorated(script, Path(folder)),) if is_decorated else (*AUTO, str(script))
            commands = (str(script),), jitted, jitted
            rounds.append([_run((*command, str(scale)), cache) for command in commands])
    plain, cold, warm = (min(seconds for seconds, _ in runs) for runs in zip(*rounds, strict=True))
    outcomes = {outcome for runs in rounds for _, outcome in runs}
    failed = any(status for status, _, _ in outcomes)
    output = "FAILED" if failed else "same" if len(outcomes) == 1 else "DIFFERS"
    return Timing(name, output, plain, cold, warm)


def _decorated(script: Path, folder: Path) -> str:
    """Write a copy whose `main` is jitted, and give its path."""
    text = script.read_text(encoding="utf-8").replace(
        "\ndef main(", "import tracejit\n@tracejit.jit\ndef main("
    )
    (copy := folder / script.name).write_text(text, encoding="utf-8")
    return str(copy)


def _run(arguments: Sequence[str], cache: str) -> tuple[float, tuple[int, bytes, bytes]]:
    environment = os.environ | {"TRACEJIT_CACHE_DIR": cache, "PYTHONPATH": str(ROOT)}
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, env=environment)
    return time.perf_counter() - start, (done.returncode, done.stdout, done.stderr)


if __name__ == "__main__":
    sys.exit(main())
