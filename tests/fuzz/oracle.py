"""Running a program plainly and under tracejit, and finding where they differ."""

from __future__ import annotations

import ast
import copy
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import verifying
from compiler_faults import logged_faults

import tracejit
from fuzz import places
from fuzz.generator import PRELUDE
from fuzz.programs import Call, Program, arguments
from tracejit.backend import compiler as llvm
from tracejit.backend.compiler import _machine_options
from tracejit.runtime.statistics import Stats

sys.path.append(str(Path(__file__).resolve().parents[1] / "semantics"))
from check import compare
from marks import Exact, Raised, attempt

# An illegal program raises, which is then logged as a fault of the compiler.
verifying.switch_on()

#: A call, with what the plain function did and the warnings that it gave.
Expected = tuple[Call, dict[str, Any], set[str]]
Observed = tuple[dict[str, Any], set[str]]

_KEEP = """\
from collections import deque
kept = deque(maxlen=64)
def keep(x):
    kept.append(x)
    return x
"""


class Verdict(NamedTuple):
    #: Empty if all is well. Shrinking keeps it the same.
    kind: str = ""
    text: str = ""
    #: Whether any call ran native code.
    compiled: bool = False
    #: Why calls fell back to Python, if they did.
    reasons: tuple[str, ...] = ()
    stats: Stats = Stats()


def load(program: Program) -> dict[str, Any]:
    namespace = {"__name__": "fuzzed"}
    exec(compile(PRELUDE + program.source, "<fuzzed>", "exec"), namespace)
    return namespace


def _observe(
    function: Callable[..., Any], namespace: dict[str, Any], program: Program, call: Call
) -> Observed:
    # NumPy's own `select` reads the first element of an empty array, so that must be readable.
    reads_past = "np.select" in program.source and not call.n * call.m
    values, memory = arguments(program.parameters, call, may_end_a_page=not reads_past)
    namespace["log"].clear()
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="warn", under="ignore"):
        warnings.simplefilter("always")
        result = attempt(function, *values.values(), call.n, call.m, call.k)
    seen = {"result": result}
    if isinstance(result, tuple):
        arrays = [x for x in (*values.values(), *result[0]) if isinstance(x, np.ndarray)]
        seen = {
            "result": (Exact(result[0]), result[1]),
            "identity": [[x is y for x in arrays] for y in arrays],
            "sharing": [[np.may_share_memory(x, y) for x in arrays] for y in arrays],
        }
    elif isinstance(result, Raised):
        seen |= {"identity": None, "sharing": None}
    seen |= {"memory": Exact(memory), "log": Exact(namespace["log"][:])}
    seen["places"] = Exact(copy.deepcopy(places.state(namespace)))
    normals = [namespace[name].standard_normal() for name in ("rng", "legacy")]
    seen["streams"] = Exact([*normals, namespace["dice"].random()])
    return seen | {"offset": namespace["offset"]}, {str(w.message) for w in caught}


def _kinds(messages: set[str]) -> set[str]:
    return {message.partition(" encountered")[0] for message in messages}


def _close(want: dict[str, Any], got: dict[str, Any], longest: int) -> bool:
    """Whether rounded results differ by no more than the error of NumPy's own long sums."""

    def tolerance(x: Any) -> float:
        # Down the rows, NumPy adds one term at a time.
        is_columns = np.ndim(x) > 0 and longest not in np.shape(x)
        return max(1024, longest * is_columns // 4) * np.finfo(np.result_type(x, 1.0)).eps

    return all(
        type(a) is type(b)
        and np.shape(a) == np.shape(b)
        and np.allclose(a, b, tolerance(a), 0, equal_nan=True)
        and np.result_type(a) == np.result_type(b)
        for a, b in zip(want["result"][1], got["result"][1], strict=True)
    )


def _plain_calls(program: Program) -> Iterator[Expected]:
    plain = load(program)
    for call in program.calls:
        want, warned = _observe(plain["f"], plain, program, call)
        if "invalid value encountered in cast" in warned:
            return  # The result of such a cast is not defined.
        if isinstance(want["result"], Raised) and want["result"].name.endswith("MemoryError"):
            return
        yield call, want, warned


def _keeping_temporaries(program: Program) -> Program:
    """NumPy writes a result over a large operand that nothing else holds, and so in its order."""
    tree = ast.parse(program.source)
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.BinOp):
            node.left, node.right = (
                ast.Call(ast.Name("keep"), [x], []) for x in (node.left, node.right)
            )
    return program._replace(source=_KEEP + ast.unparse(tree))


def _differences(calls: Iterable[Expected], observed: list[Observed]) -> Iterator[tuple]:
    for (call, want, expected), (got, warned) in zip(calls, observed, strict=False):
        is_large = max(call.n, 1) * max(call.m, 1) * call.k >= 4096
        for kind, text in compare(want, got, ""):
            # On large arrays, NumPy's reuse of temporaries changes the order of a result.
            is_close = text.startswith("result[1]") and _close(want, got, max(call.n, call.m))
            if not (is_large and (kind == "layout" or is_close)):
                yield kind, f"{call}: {text}"
        for kind in sorted(_kinds(warned) - _kinds(expected)):
            yield f"invented {kind}", f"{call}: {warned}, but NumPy gives {expected}"


def _run(program: Program, calls: list[Expected], cache: bool = True) -> Verdict:
    namespace = load(program)
    jitted = tracejit.jit(namespace["f"], hot=0, cache=cache)
    with logged_faults() as faults:
        observed = [_observe(jitted, namespace, program, call) for call, *_ in calls]
    difference = next(_differences(calls, observed), None)
    # The contract gives the order of small arrays, which decides whether `ravel` copies.
    if difference and not any(_differences(_plain_calls(_keeping_temporaries(program)), observed)):
        difference = None
    kind, text = difference or next(iter(faults), ("", ""))
    stats = jitted.stats()
    reasons = tuple(reason for row in stats.rows for reason in row.reasons)
    return Verdict(kind, text, stats.kernels > 0 and stats.trace_runs > 0, reasons, stats)


def _evaluate(program: Program, calls: list[Expected]) -> Verdict:
    with mock.patch.dict(os.environ, TRACEJIT_INTERPRET="1"):
        verdict = _run(program, calls)
    return verdict._replace(kind=verdict.kind and f"evaluated: {verdict.kind}")


def judge_trace(program: Program) -> Verdict:
    """Several times as quick as `judge`, and blind to the passes and the backend."""
    return _evaluate(program, list(_plain_calls(program)))


def _unoptimised(target: Any) -> dict[str, Any]:
    return _machine_options(target) | {"opt": 0}


def judge_kernels(program: Program) -> Verdict:
    """Three times as quick as `judge`, and blind to LLVM's optimiser and the disk cache.

    The process keeps its code generator, so it must judge in no other way.
    """
    with (
        mock.patch.multiple(llvm, _optimise=lambda *_: None, _machine_options=_unoptimised),
    ):
        return _run(program, list(_plain_calls(program)), cache=False)


def judge(program: Program) -> Verdict:
    """The evaluated trace goes first: a fault that shows there is not the compiler's.

    Last, a fresh copy of the function takes its traces from the disk cache.
    """
    calls = list(_plain_calls(program))
    if (evaluated := _evaluate(program, calls)).kind:
        return evaluated
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, TRACEJIT_CACHE_DIR=folder),
    ):
        compiled = _run(program, calls)
        if compiled.kind or not (stored := _run(program, calls)).kind:
            return compiled
    return stored._replace(kind=f"stored: {stored.kind}")
