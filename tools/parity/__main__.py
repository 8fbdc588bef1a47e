"""Run other projects' tests plainly and under `jit(hot=0)`, and report what differs.

The exit status is 1 for a difference outside the contract, a compiler fault or a suite that ran
nothing, and 2 if --budget ran out.
"""

from __future__ import annotations

import argparse
import collections
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tools.parity.comparison import Comparison, compare
from tools.parity.plugin import COUNTS
from tools.parity.records import Job
from tools.parity.runner import run
from tools.parity.suites import SUITES

_COLUMNS = "tests", "differ", "allowed", "faults", "timeouts", *COUNTS, "plain_cpu", "jit_cpu"
_CAUSES_SHOWN = 10


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m tools.parity", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", help=f"by default all: {', '.join(SUITES)}")
    add("--scale", type=float, default=1, help="multiplies the size of each sample")
    add("--seed", type=int, default=0, help="picks the sample")
    add("--only", default="", help="a pattern that a test's id must contain")
    add("--timeout", type=float, default=Job.timeout, help="CPU seconds for one test")
    add("--budget", type=float, default=float("inf"), help="seconds after which to stop")
    add("--work", type=Path, help="keeps the logs; the same command goes on from them")
    options = parser.parse_args(arguments)
    if unknown := set(options.suites) - SUITES.keys():
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    return options


def _table(comparisons: Mapping[str, Comparison]) -> str:
    """Times are in milliseconds."""
    rows = {name: comparison.counts for name, comparison in comparisons.items()}
    rows["total"] = sum(rows.values(), collections.Counter[str]())
    lines = [["suite", *_COLUMNS]]
    lines += [[name, *(str(row[column]) for column in _COLUMNS)] for name, row in rows.items()]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(" ".join(map(str.rjust, line, widths)) for line in lines)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    work = (options.work or Path(tempfile.mkdtemp(prefix="parity-"))).resolve()
    work.mkdir(parents=True, exist_ok=True)
    print(f"The logs are in {work}.", flush=True)
    limits = options.only, options.timeout, time.time() + options.budget
    comparisons = {}
    for name in options.suites or SUITES:
        suite, count = SUITES[name], round(SUITES[name].sample * options.scale)
        plain, jitted = (
            run(Job(suite, mode == "jit", f"{work}/{name}.{mode}", count, options.seed, *limits))
            for mode in ("plain", "jit")
        )
        if plain is None or jitted is None:
            print(f"Out of time in {name}. To go on, repeat the command with --work {work}.")
            return 2
        comparisons[name] = compare(plain, jitted)
        for finding in comparisons[name].findings:
            print(name, finding, flush=True)
    causes = sum((x.causes for x in comparisons.values()), collections.Counter[str]())
    for cause, count in causes.most_common(_CAUSES_SHOWN):
        print(f"{count:7} {cause}")
    print(table := _table(comparisons))
    (work / "results.txt").write_text(table + "\n")
    return int(not all(comparison.is_clean for comparison in comparisons.values()))


if __name__ == "__main__":
    sys.exit(main())
