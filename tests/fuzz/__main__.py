"""A long fuzzing run: `PYTHONPATH=.:tests python -m fuzz --seconds 600`."""

from __future__ import annotations

import argparse
import collections
import contextlib
import itertools
import random
import sys
import time

from fuzz import (
    arraylikes,
    generator,
    gradients,
    object_programs,
    objects,
    oracle,
    polls,
    regions,
    shortcuts,
    stencils,
)
from fuzz.programs import Program
from fuzz.shrink import shrink
from fuzz.worker import Worker

_MODES = {
    "--gradients": (gradients.judge, "against finite differences"),
    "--evaluated": (oracle.judge_trace, "compile nothing, which is quickest"),
    "--unoptimised": (oracle.judge_kernels, "only compile, and skip LLVM's optimiser"),
    "--polls": (polls.judge, "likewise, and exit at polls and come back"),
    "--regions": (regions.judge, "likewise, but compile loops and callees one by one"),
    "--shortcuts": (shortcuts.judge, "likewise, with kernels for scalars, and native drivers"),
    "--arraylikes": (arraylikes.judge, "masked arrays, pandas and xarray; mostly evaluated"),
    "--stencils": (stencils.judge, "likewise, but time loops of stencils, in tiny tiles"),
    "--objects": (objects.judge, "the object compiler, on lists, dicts, instances and generators"),
}


def _report(worker: Worker, program: Program, kind: str, seconds: float) -> None:
    if seconds and kind != "hang":
        program = shrink(program, lambda option: worker.judge(option).kind == kind, seconds)
    print(f"{program!r}\n{worker.judge(program).text}\n", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first program")
    parser.add_argument("--count", type=int, help="stop after this many programs")
    parser.add_argument("--seconds", type=float, default=600, help="stop after this long")
    parser.add_argument("--shrink", type=float, default=60, help="seconds for each failure")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each program")
    parser.add_argument("--first", action="store_true", help="stop at the first failure")
    parser.add_argument("--places", action="store_true", help="keep loop variables in objects")
    parser.add_argument("--dtypes", action="store_true", help="work on records and dates")
    mode = parser.add_mutually_exclusive_group()
    for flag, (other, text) in _MODES.items():
        mode.add_argument(flag, action="store_const", dest="judge", const=other, help=text)
    options = parser.parse_args()
    judge = options.judge or oracle.judge
    generate = gradients.generate if judge is gradients.judge else generator.generate
    generate = stencils.generate if judge is stencils.judge else generate
    generate = arraylikes.generate if judge is arraylikes.judge else generate
    generate = object_programs.generate if judge is objects.judge else generate
    generate = generator.generate_with_places if options.places else generate
    generate = generator.generate_with_dtypes if options.dtypes else generate
    deadline, ran, compiled = time.monotonic() + options.seconds, 0, 0
    failures, reasons = collections.Counter(), collections.Counter()
    with contextlib.closing(Worker(judge, options.timeout)) as worker:
        for seed in itertools.islice(itertools.count(options.seed), options.count):
            if time.monotonic() > deadline or (options.first and failures):
                break
            program = generate(random.Random(seed))
            verdict = worker.judge(program)
            ran, compiled = ran + 1, compiled + verdict.compiled
            reasons.update({reason.rpartition(": ")[2][:90] for reason in verdict.reasons})
            if not ran % 500:
                print(f"# {ran} programs so far, {compiled} compiled", file=sys.stderr, flush=True)
            if verdict.kind:
                failures[verdict.kind] += 1
                print(f"# seed {seed}: {verdict.kind}", flush=True)
                # A fault's kind names its place, so a second example adds little.
                if "fault" not in verdict.kind or failures[verdict.kind] == 1:
                    _report(worker, program, verdict.kind, options.shrink)
    print(f"{ran} programs, {compiled} compiled, {failures.total()} failed: {dict(failures)}")
    for reason, count in reasons.most_common(10):
        print(f"{count:6} left to Python: {reason}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
